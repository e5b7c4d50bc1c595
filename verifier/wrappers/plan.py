"""The shapes that only a wrapper is tried at."""

from itertools import product

from tilewright.contracts.case import LAYOUTS, Shape
from tilewright.verifier.plan import Plan, Trial, comparisons

_MOST_SCOUTS = 24
_MOST_ELEMENTS = 1 << 28


class WrapperPlan(Plan):
    def edges(self) -> list[Trial]:
        """Each layout at sizes that are ragged, and at sizes that are aligned, where accesses are vectors."""
        shapes = [self._shape(self._tiles(1, 1)), self._shape(self._tiles(1, 8), 1)]
        pairs = product(LAYOUTS if self.contract.views else (), shapes)
        return [*(Trial(shape.model_copy(update={"layout": each}), True) for each, shape in pairs), *super().edges()]

    def empties(self) -> list[Shape]:
        shapes = [self._shape(self._tiles(1, 8), turn) for turn in range(len(self.domain.dtypes))]
        emptied = (s.model_copy(update={"dims": s.dims | {name: 0}}) for s in shapes for name in self.contract.empty)
        return [shape for shape in emptied if shape in self.domain]

    def scouts(self, count: int) -> list[Shape]:
        """A wrapper has names of its own for the dimensions, so any number that it compares may be about any."""
        numbers = dict.fromkeys(number for _, number in comparisons(self.candidate.file.source) if number > 2)
        small, found = self._tiles(0, 8), []
        for number, (name, reach) in product(numbers, self.domain.reach.items()):
            for size in (size for size in (number, number + 1) if size <= reach):
                found.append(self._cheap(self._shape(small | {name: size}, keep=name), name))
        found = [shape for shape in dict.fromkeys(found) if self.contract.elements_at(shape) < _MOST_ELEMENTS]
        return [*super().scouts(count), *found[:_MOST_SCOUTS]]
