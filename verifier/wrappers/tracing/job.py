"""Imports a wrapper's package and calls it on fake tensors."""

import importlib
import inspect
import sys
import traceback
from contextlib import ExitStack, suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from tilewright.verifier.host.autotuning import NoSuchConfiguration
from tilewright.verifier.host.npu import npu_present
from tilewright.verifier.host.queries import Finished, tilelang_answers, torch_answers
from tilewright.verifier.jobs import load_file, prepare_import
from tilewright.verifier.wrappers.tracing.calling import Calling, Unbound
from tilewright.verifier.wrappers.tracing.launches import compiler_patches
from tilewright.verifier.wrappers.tracing.operations import Operations, is_fake
from tilewright.verifier.wrappers.tracing.placement import Placement
from tilewright.verifier.wrappers.tracing.recording import Data, Recording, Stopped


def trace(payload: Data) -> Data:
    recording, calls = Recording(payload["sources"]), list[Calling]()
    try:
        with ExitStack() as stack:
            operations = _take_over(stack, recording, payload)
            function = _find(_imported(payload["path"], payload["source"]), payload["function"])
            recording.home = _definition(function)
            for earlier in payload.get("before", ()):
                # What goes wrong at those shapes is found when they are traced for themselves.
                with suppress(Exception, Stopped):
                    _twice(operations, function, earlier, [])
                recording.gap, recording.kernels, recording.home = None, [], _definition(function)
            reply = _twice(operations, function, payload, calls)
    except MemoryError:
        raise
    except (Unbound, NoSuchConfiguration) as error:
        reply = {"usage": str(error)}
    except BaseException as error:
        place = recording.place_in(reversed(list(traceback.walk_tb(error.__traceback__))))
        reply = {
            "raised": type(error).__name__,
            "text": str(error),
            "place": (error.filename, error.lineno) if isinstance(error, SyntaxError) else place,
            "calls": calls[-1].calls if calls else [],
        }
    return recording.gap or reply


def _take_over(stack: ExitStack, recording: Recording, payload: Data) -> Operations:
    """The process ends with the job, so nothing is put back."""
    target, gpu = (SimpleNamespace(**payload[name]) for name in ("target", "gpu"))
    operations, kind = Operations(recording), target.torch_device or "cpu"
    patches = [
        *compiler_patches(operations, target.tilelang, payload["schedule"]),
        *torch_answers(target, gpu),  # type: ignore[arg-type]
        *tilelang_answers(target, gpu),  # type: ignore[arg-type]
        (torch.cuda, "Event", Finished),
        (torch.version, "hip", "6.4.0" if target.backend == "hip" else None),
        (torch.version, "cuda", "12.8" if kind == "cuda" and target.backend != "hip" else None),
    ]
    if kind == "npu":
        stack.enter_context(npu_present())
        patches += [(torch.Tensor, "npu", lambda tensor, *args, **kwargs: tensor.to("npu"))]
        patches += [(torch.Tensor, "is_npu", property(lambda tensor: tensor.device.type == "npu"))]
    for owner, name, value in patches:
        setattr(owner, name, value)
    stack.enter_context(operations)
    stack.enter_context(Placement(operations, kind))
    return operations


def _imported(path: str, source: str) -> ModuleType:
    """Under its own name if it is in a package, whose other modules may import it too."""
    file = Path(path)
    if not (file.parent / "__init__.py").is_file():
        return load_file(path, source)
    package = prepare_import(path, source)
    # The package's own folder would let a module such as `ops/random.py` hide one of Python's.
    sys.path.remove(str(file.parent))
    sys.path.insert(0, sys.path.pop())
    return importlib.import_module(package if file.stem == "__init__" else f"{package}.{file.stem}")


def _find(module: ModuleType, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, each in vars(module).items() if (_definition(each) or [""])[0] == module.__file__]
        raise Unbound(f"The file defines no `{name}`. It has: {', '.join(own) or 'no function'}.") from None


def _definition(function: Any) -> tuple[str, int] | None:
    with suppress(Exception):
        inner = getattr(function, "jit_impl", getattr(function, "__self__", function))
        inner = getattr(inner, "forward", getattr(inner, "_init_fn", getattr(inner, "func", inner)))
        code = inspect.unwrap(inner).__code__
        return code.co_filename, code.co_firstlineno
    return None


def _twice(operations: Operations, function: Any, payload: Data, calls: list[Calling]) -> Data:
    """The second call shows whether what the first one did is what every call does."""
    recording, traces = operations.recording, []

    def new(sizes: list[int], dtype: str) -> torch.Tensor:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return operations.new(sizes, dtype=getattr(torch, dtype))

    outputs = {each["name"]: partial(new, each["sizes"], each["dtype"]) for each in payload["outputs"]}
    for _ in range(2):
        memories = [new([each["elements"]], each["dtype"]) for each in payload["inputs"]]
        recording.begin(memories)
        inputs = {
            each["name"]: memory.as_strided(each["sizes"], each["strides"], each["offset"])
            for each, memory in zip(payload["inputs"], memories, strict=True)
        }
        calls.append(calling := Calling(payload["bind"], payload["fixed"], payload["fields"], inputs, outputs))
        layouts = [(each.shape, each.stride(), each.storage_offset()) for each in inputs.values()]
        results = calling.results(function)
        if layouts != [(each.shape, each.stride(), each.storage_offset()) for each in inputs.values()]:
            recording.stop("The wrapper changes the sizes or strides of its caller's tensor, as `unsqueeze_` does.")
        with torch._C.DisableTorchFunction():
            views = [recording.view(each) if is_fake(each) else None for each in results]
        sizes = [each.storage.nbytes() for each in recording.memories]
        traces.append({"steps": recording.steps, "outputs": views, "memories": sizes})
    _refuse_state(recording, *traces)
    if recording.kernels and (strangers := payload["schedule"].keys() - recording.tuned):
        raise Unbound(f"--schedule picks an autotuner's configuration, and none has `{min(strangers)}`. Use --bind.")
    said: Data = {"notes": list(recording.notes), "calls": calling.calls, "mentioned": sorted(calling.mentioned)}
    said |= {"given": calling.given, "spare": calling.spare}
    return {"trace": traces[0] | said | {"kernels": recording.kernels, "place": recording.home}}


def _refuse_state(recording: Recording, first: Data, second: Data) -> None:
    """A workspace that is kept is harmless if it may hold garbage, which is what the verifier then puts in it."""
    kept = recording.kept()
    returned = [recording.memories[each["memory"]] for each in second["outputs"] if each]
    if first != second or any(each.filled_on_import or each in returned for each in kept):
        differing = (one for one, other in zip(first["steps"], [*second["steps"], None], strict=False) if one != other)
        recording.home = next((each["place"] for each in differing), recording.home)
        recording.stop(
            "The wrapper keeps something from its import or from an earlier call, such as a tensor that is filled "
            "once, so one call does not show what the next does."
        )
