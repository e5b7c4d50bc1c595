"""The parts of PyTorch's GPU interface that a running script meets. Times are NaN, since nothing was timed."""

import math
from typing import Any

import torch
from torch.autograd.profiler_util import EventList

from tilewright.emulation.session import Session
from tilewright.emulation.tensors import Redirect, on_host
from tilewright.verifier.host.queries import Finished, Patch, always, is_cuda, torch_answers

NOT_TIMED = (
    "Nothing was timed: benchmarks run their function once and give NaN. A clock in the script times the simulator."
)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_cuda(device) else device)


def torch_patches(session: Session, mode: Redirect) -> list[Patch]:
    run_backward, from_numpy = torch.autograd._engine_run_backward, torch.from_numpy

    class Event(Finished):
        def elapsed_time(self, end: Any) -> float:
            session.note(NOT_TIMED)
            return math.nan

    class Profile(Finished):
        """Records nothing."""

        start = stop = step = export_chrome_trace = always(None)

        def events(self, *args: Any, **kwargs: Any) -> EventList:
            session.note(NOT_TIMED)
            return EventList()

        key_averages = events

    def backward(*args: Any, **kwargs: Any) -> Any:
        # PyTorch leaves the mode on its way here, and a custom backward makes tensors too.
        with mode:
            return run_backward(*args, **kwargs)

    return [
        *torch_answers(session.target, session.gpu),
        (torch.cuda, "Event", Event),
        (torch.profiler, "profile", Profile),
        (torch, "Generator", _AnyGenerator("Generator", (torch._C.Generator,), {})),
        (torch, "from_numpy", lambda array: on_host(from_numpy(array))),
        (torch.autograd, "_engine_run_backward", backward),
    ]
