"""What a trusted kernel gives in float64, and how far from that a right port may be."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tilewright.contracts.bounds import FEW_OPERATIONS
from tilewright.contracts.case import Shape
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.verifier.findings import Fault, Finding
from tilewright.verifier.ir.nodes import Function
from tilewright.verifier.like.execution import Widened, widened_at
from tilewright.verifier.like.noise import DRAWS
from tilewright.verifier.like.widening import widened
from tilewright.verifier.program import Program

if TYPE_CHECKING:
    from tilewright.verifier.candidate import Candidate, KernelFile

# The largest of a few draws falls short of the largest that there can be.
_MARGIN = 2.0
# With the margin, about six standard deviations of a sum of many roundings.
_POOLED = 1.5
_KEPT_BYTES = 128 << 20
# By everything that they depend on, so that the verdicts on several targets share them.
_ANSWERS: OrderedDict[Any, list[torch.Tensor]] = OrderedDict()


class Reference:
    """`contract` is set by whoever assembles it, since its functions are this object's."""

    contract: Contract

    def __init__(self, file: "KernelFile", target: Target) -> None:
        self.file, self.target = file, target
        # By shape. A process that cannot trace is handed those that it will need.
        self.programs: dict[str, Widened] = {}
        # Run once, before the kernel is first relied on.
        self.confirm: Callable[[], None] | None = None
        self._functions: dict[Program, Function] = {}

    @property
    def title(self) -> str:
        return Path(self.file.address).name

    def caveat(self, judged: "KernelFile") -> Finding:
        message = f"The reference is a kernel: {self.title} for {self.target.name}, run on the simulator. "
        if judged.address == self.file.address:
            message += "That is this very kernel, so its formula is taken on trust, and only the rest is checked."
        else:
            message += "A mistake in that kernel counts as right."
        return Finding(code="kernel-reference", message=message)

    @cached_property
    def candidate(self) -> "Candidate":
        from tilewright.verifier.wrappers.candidate import candidate_for

        return candidate_for(self.file, self.contract, self.target, None)

    def program(self, shape: Shape) -> Widened:
        if str(shape) not in self.programs:
            if confirm := self.confirm:
                self.confirm = None
                confirm()
            with self._blamed(shape):
                program = self.candidate.program(shape)
                self.programs[str(shape)] = widened_at(program, self.contract, shape, self._widened)
        return self.programs[str(shape)]

    def forget_analyses(self) -> None:
        """They cannot be pickled, and are made again when they are needed."""
        for function in self._functions.values():
            function.analyses.clear()

    def _widened(self, kernel: Program) -> Function:
        if kernel not in self._functions:
            self._functions[kernel] = widened(kernel.function)
        return self._functions[kernel]

    @contextmanager
    def _blamed(self, shape: Shape) -> Iterator[None]:
        """What goes wrong here is never the fault of the kernel that is being judged."""
        try:
            yield
        except Fault as fault:
            where = f" (line {fault.place.line} of {Path(fault.place.file).name})" if fault.place else ""
            raise Fault("not-shown", f"The reference {self.title} fails at {shape}{where}. {fault.message}") from None

    def shape_of(self, sizes: Sequence[Sequence[int]], fields: Mapping[str, Any]) -> Shape:
        """The inputs may be a window, which the kernel is run on as a problem of its own."""
        contract = self.contract
        pairs = (
            pair
            for each, given in zip(contract.inputs, sizes, strict=True)
            for pair in zip(each.shape, given, strict=True)
        )
        seen = dict(pairs)
        dims = {
            dim.name: seen.get(dim.name, fields[dim.name]) if dim.window else fields[dim.name] for dim in contract.dims
        }
        return Shape(
            dims=dims, attributes={each.name: fields[each.name] for each in contract.attributes}, dtype=fields["dtype"]
        )

    def exact(self, inputs: Sequence[torch.Tensor], fields: Mapping[str, Any]) -> list[torch.Tensor]:
        return self._remembered("exact", inputs, fields, lambda shape, arrays: self._run(shape, arrays, 0)[0])

    def errors(self, inputs: Sequence[torch.Tensor], fields: Mapping[str, Any]) -> list[torch.Tensor]:
        def spread(shape: Shape, arrays: list[np.ndarray]) -> list[torch.Tensor]:
            wanted = [each.cpu().double() for each in self.exact(inputs, fields)]
            most = [torch.zeros_like(each) for each in wanted]
            for draw in range(1, DRAWS + 1):
                results, used_rounded = self._run(shape, arrays, draw)
                for largest, want, got in zip(most, wanted, results, strict=True):
                    distance = (got - want).abs().nan_to_num(torch.inf, torch.inf).masked_fill(got == want, 0)
                    torch.maximum(largest, distance, out=largest)
            pairs = zip(self.contract.results, most, wanted, strict=True)
            return [
                _bound(each, want, used_rounded) if FORMATS[one.dtype_at(shape)].is_float else each
                for one, each, want in pairs
            ]

        return self._remembered("errors", inputs, fields, spread)

    def _remembered(
        self,
        what: str,
        inputs: Sequence[torch.Tensor],
        fields: Mapping[str, Any],
        work: Callable[[Shape, list[np.ndarray]], list[torch.Tensor]],
    ) -> list[torch.Tensor]:
        shape = self.shape_of([each.shape for each in inputs], fields)
        arrays = [np.ascontiguousarray(each.cpu().numpy()) for each in inputs]
        digests = [hashlib.sha1(each.data, usedforsecurity=False).digest() for each in arrays]
        key = (
            what,
            self.file.hash,
            self.target.name,
            self.program(shape).terms,
            str(shape),
            len(self.contract.results),
            *digests,
        )
        if key not in _ANSWERS:
            _ANSWERS[key] = work(shape, arrays)
            while len(_ANSWERS) > 1 and sum(one.nbytes for each in _ANSWERS.values() for one in each) > _KEPT_BYTES:
                _ANSWERS.popitem(last=False)
        return [each.to(inputs[0].device, copy=True) for each in _ANSWERS[key]]

    def _run(self, shape: Shape, arrays: list[np.ndarray], draw: int) -> tuple[list[torch.Tensor], bool]:
        program = self.program(shape)
        with self._blamed(shape):
            try:
                results, run = program.run(arrays, draw)
            except (ValueError, TypeError, IndexError, KeyError, UsageError) as error:
                raise Fault("unsupported", f"It cannot be run in float64 ({type(error).__name__}: {error}).") from error
        forms = [FORMATS[each.dtype_at(shape)] for each in self.contract.results]
        # A conversion to 8 bits saturates.
        limits = [form.largest if form.is_float and form.bytes == 1 else None for form in forms]
        return [
            torch.from_numpy(each.clip(-most, most) if most else each)
            for each, most in zip(results, limits, strict=True)
        ], run.used_rounded


def _bound(spread: torch.Tensor, want: torch.Tensor, used_rounded: bool) -> torch.Tensor:
    """Forms that are equal in algebra cancel at different places, so an element may also err as its row's others do."""
    size = want.abs().nan_to_num(0, 0)
    typical = size.where(size < FORMATS["float16"].largest, 0.0).mean(-1, keepdim=True)
    if used_rounded:
        spread = spread.maximum(_POOLED * _pooled(spread, size))
    return _MARGIN * spread + (spread > 0) * FEW_OPERATIONS * (size + typical / 2)


def _pooled(spread: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """The usual spread of an element's row, or of elements of its size.

    The noise for float32 is several times the real rounding, but that for 16 bits is not. So among millions of
    elements, some would have drawn less in every draw than the trusted kernel itself loses.
    """
    moved = spread.where(spread > 0, torch.nan)
    usual = moved.nanmedian(-1, keepdim=True).values.nan_to_num(0)
    return (spread > 0) * usual.maximum((moved / size).nanmedian().nan_to_num(0, 0) * size)
