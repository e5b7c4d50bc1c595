"""The shapes that only a wrapper is tried at."""

from contextlib import suppress
from itertools import product
from typing import Any

from tilewright.contracts.case import LAYOUTS, Shape
from tilewright.verifier.plan import Plan, Trial, comparisons

_MOST_THRESHOLDS = 24


class WrapperPlan(Plan):
    def edges(self) -> list[Trial]:
        """Each layout at sizes that are ragged, and at sizes that are aligned, where accesses are vectors."""
        shapes = [self._shape(self._tiles(1, 1)), self._shape(self._tiles(1, 8), 1)]
        views = len(self.contract.views)
        pairs = [*product(LAYOUTS[:3] if views else (), shapes), *product(LAYOUTS[3:] if views > 1 else (), shapes[1:])]
        return [*(Trial(shape.model_copy(update={"layout": each}), True) for each, shape in pairs), *super().edges()]

    def _thresholds(self) -> list[tuple[str, int]]:
        """A wrapper has names of its own for the dimensions, so any number that it compares may be about any."""
        file, numbers = self.candidate.file, list[int]()
        for path in sorted(file.sources, key=lambda path: path != file.path):
            with suppress(OSError, SyntaxError, ValueError, RecursionError):
                numbers += (number for _, number in comparisons(path.read_text(encoding="utf-8")) if number > 2)
        found = dict.fromkeys(
            (name, size)
            for number, (name, reach) in product(numbers, self.domain.reach.items())
            for wanted in (number, number + 1)
            if (size := self.domain.ranges[name].snap(wanted)) and size <= reach
        )
        return list(found)[:_MOST_THRESHOLDS]

    def empties(self) -> list[Shape]:
        shapes = [self._shape(self._tiles(1, 8), turn) for turn in range(len(self.domain.dtypes))]
        emptied = (s.model_copy(update={"dims": s.dims | {name: 0}}) for s in shapes for name in self.contract.empty)
        return [shape for shape in emptied if shape in self.domain]

    def neighbours(self, shape: Shape) -> list[Shape]:
        """Shapes that each differ from it in one dimension, one attribute or the dtype, where that is valid."""
        domain, changes = self.domain, list[dict[str, Any]]()
        for name, size in shape.dims.items():
            sizes = (domain.nearest(shape.dims | {name: other}, name, shape.attributes) for other in (2 * size, 1))
            changes += [{"dims": dims} for dims in sizes if dims and dims != shape.dims][:1]
        for name, values in domain.options.items():
            others = (value for value in values if value != shape.attributes[name])
            changes += [{"attributes": shape.attributes | {name: value}} for value in others][:1]
        changes += [{"dtype": dtype} for dtype in domain.dtypes if dtype != shape.dtype][:1]
        return [other for change in changes if (other := shape.model_copy(update=change)) in domain]
