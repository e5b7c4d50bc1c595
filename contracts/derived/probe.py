"""Runs a function on made-up inputs, under a recipe that is still being filled in."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from tilewright.contracts import formula
from tilewright.contracts.case import Shape
from tilewright.contracts.derived.analysis import Unfit
from tilewright.contracts.derived.assembly import Subject, assemble
from tilewright.contracts.derived.function import Function, Outcome
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import exact

_RAGGED = (37, 45, 70, 21, 29, 53)


class Probe:
    def __init__(self, subject: Subject, recipe: Recipe) -> None:
        self.subject, self.recipe, self.function = subject, recipe, Function(subject.function, recipe)
        # Until the outputs are known, one stands in for them, since a contract must have a result.
        has_result = recipe.outputs or any(each.in_place for each in self.function.inputs)
        self.contract = assemble(subject, recipe if has_result else recipe.model_copy(update={"outputs": ("_[]",)}))
        self.domain = Domain(self.contract)
        tiled = [dim.name for dim in self.contract.dims if dim.tiled]
        self.small = {dim.name: dim.small for dim in self.contract.dims} | dict(zip(tiled, _RAGGED, strict=False))

    def having(self, **changes: Any) -> Probe:
        other = Probe(self.subject, self.recipe.model_copy(update=changes))
        other.small |= self.small
        return other

    def keep_near(self, reach: Mapping[str, int]) -> None:
        """Where the workloads are smaller than the usual probes, as in a 3D convolution. The sizes stay unequal."""
        for place, name in enumerate(self.small):
            self.small[name] = min(self.small[name], reach[name] + place)

    def shape(self, sizes: Mapping[str, int] | None = None, turn: int = 0) -> Shape:
        """Small and ragged, but for these sizes."""
        return self.domain.shape(self.small | dict(sizes or {}), turn, keep=next(iter(sizes or ()), None))

    def each_setting(self, sizes: Mapping[str, int] | None = None) -> list[Shape]:
        step = max(2, len(self.domain.dtypes))
        return [self.shape(sizes, turn) for turn in range(0, self.domain.turns, step)]

    def longest(self, name: str, largest: str, most: int) -> int:
        """A ragged size near 4096, or less if the formula `largest` would then be over `most`."""
        size = 4099
        while size > 2 * self.small[name] and formula.evaluate(largest, self.shape({name: size}).fields()) > most:
            size = size // 2 | 1
        return size

    def inputs(self, shape: Shape, kind: str | None = None) -> list[Tensor]:
        return [each.whole() for each in make_inputs(self.contract, shape.case(kind or self.contract.values[0].name))]

    def plain(self, shape: Shape) -> list[Tensor]:
        """As PyTorch runs it. It may raise anything."""
        return self.function.results(self.inputs(shape), shape.fields())

    def run(self, shape: Shape, kind: str | None = None, **how: Any) -> Outcome:
        with self.explaining(shape):
            return self.function.run([*map(exact, self.inputs(shape, kind))], shape.fields(), **how)

    @contextmanager
    def explaining(self, shape: Shape, advice: str = "") -> Iterator[None]:
        try:
            yield
        except Unfit as unfit:
            raise UsageError(f"`{self.subject.name}` {unfit}") from unfit
        except Exception as error:
            advice = advice or "Check the inputs' shapes, dtypes and ranges, or rule such sizes out with a constraint."
            raise UsageError(f"`{self.subject.name}` fails at {shape}: {self.described(error)} {advice}") from error

    def described(self, error: BaseException) -> str:
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename) in self.subject.files
        ]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}{place}."
