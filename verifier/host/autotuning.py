"""Stands in for TileLang's autotuner, which has nothing to time here."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tilelang.autotuner import tuner

_MOST_TRIES = 16


class NoSuchConfiguration(Exception):
    pass


class _Untimed(tuner.AutotuneResult):
    """Lowers for `libcode` only if that is read."""

    libcode = property(lambda self: self.kernel.get_kernel_source(), lambda self, value: None)


def first_configuration(autotuner: Any, wanted: Mapping[str, Any], chosen: Callable[[Any, int, Any], None]) -> Any:
    """Takes the first configuration that traces, of those that agree with `wanted`.

    `chosen` is told which it is, how many there are, and its kernel.
    """
    args, kwargs = autotuner._kernel_parameters or ((), ())
    configs = list(autotuner.configs(*args, **dict(kwargs)) if callable(autotuner.configs) else autotuner.configs)
    if not configs:
        raise ValueError("No configurations to tune, please check your `@autotune` decorator")
    build, _ = autotuner._ensure_jit_functions()
    given = {*list(autotuner._function_parameters or ())[: len(args)], *dict(kwargs)}
    if given & set(configs[0]):
        # The caller chose the tunable arguments, so TileLang would not tune either.
        kernel = build()
        return _Untimed(func=kernel.prim_func, kernel=kernel)
    tried = [each for each in configs if all(each.get(key, value) == value for key, value in wanted.items())]
    if not (tried := tried[:_MOST_TRIES]):
        raise NoSuchConfiguration(f"No configuration of the autotuner's has {wanted}. The first is {configs[0]}.")
    for config in tried:
        settings = {key: value for key, value in config.items() if key != "pass_configs"}
        try:
            kernel = build(**settings, **{tuner._PASS_CONFIGS_KEY: config.get("pass_configs")})
            break
        except Exception:
            if config is tried[-1]:
                raise
    chosen(config, len(configs), kernel)
    kernel.update_tuner_result(math.nan, dict(config), math.nan)
    return _Untimed(latency=math.nan, config=dict(config), ref_latency=math.nan, func=kernel.prim_func, kernel=kernel)
