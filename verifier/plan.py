"""Chooses the shapes to try, from the contract and from the kernel's own tiles and thresholds."""

import ast
import contextlib
import operator
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tilewright.contracts import formula
from tilewright.contracts.case import Shape
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.strategies import affordable
from tilewright.verifier.candidate import Candidate
from tilewright.verifier.ir.nodes import Const, Launch, Parallel
from tilewright.verifier.ir.walk import expanded, find
from tilewright.verifier.program import Program
from tilewright.verifier.simulator.run import facts_of

_USUAL_TILE = 32
_ODD = (5, 11, 19, 23, 29, 37, 13, 7)
_MANY_TILES = 10
_MOST_THRESHOLDS = 12
_MOST_ELEMENTS = 1 << 30


@dataclass(frozen=True)
class Trial:
    shape: Shape
    # Whether it stands for a class of shapes that TileLang compiles differently, and so is lowered too.
    lowered: bool = False
    # How many kinds of values it gets at the least.
    kinds: int = 1


def tile_sizes(program: Program, contract: Contract, shape: Shape) -> dict[str, set[int]]:
    """For each dimension, the steps in which the kernel walks along it."""
    tiles: dict[str, set[int]] = {dim.name: set() for dim in contract.dims}
    operands = program.axis_sizes(contract, shape)
    for launch in find(program.function, Launch):
        facts = facts_of(program.function, launch)
        lanes = {axis.var for axis in (*launch.threads, *(a for loop in find(launch, Parallel) for a in loop.axes))}
        for touch in (touch for touch in facts.touches if touch.buffer in operands):
            for size, start, extent in zip(operands[touch.buffer], touch.starts, touch.extents, strict=False):
                nodes = list(expanded(start, facts.defined))
                steps = [arg for node in nodes if getattr(node, "op", "") == "Mul" for arg in node.args]
                found = {each.value for each in (extent, *steps) if isinstance(each, Const)}
                found |= {facts.ranges[node][1] + 1 for node in nodes if node in lanes}
                for name in tiles.keys() & formula.names(size):  # A size may name attributes too.
                    # A step that is a large share of the dimension follows from the size, and is no fixed tile.
                    tiles[name] |= {int(each) for each in found if 1 < each <= min(shape.dims[name], 8192)}
    return tiles


class Plan:
    def __init__(self, candidate: Candidate, domain: Domain, probe: Shape, program: Program) -> None:
        self.candidate, self.domain, self.contract = candidate, domain, domain.contract
        self.tiled = [dim.name for dim in self.contract.dims if dim.tiled]
        found = tile_sizes(program, self.contract, probe)
        self.tiles = {_USUAL_TILE, *(size for name in self.tiled for size in found[name] if size < probe.dims[name])}
        # Tiles shrink until a shape of a few of them is cheap; the long shapes and the workloads cover the large ones.
        self.tile = {name: max(min(max(found[name], default=8), self._widest(name)), 1) for name in self.tiled}

    def _widest(self, name: str) -> int:
        separable = next(dim.window for dim in self.contract.dims if dim.name == name)
        return min(
            self.domain.reach[name] // 2,
            256 if separable or len(self.tiled) > 2 or self.contract.matrix_units else 2048,
        )

    def _shape(
        self, sizes: Mapping[str, int], turn: int = 0, domain: Domain | None = None, keep: str | None = None
    ) -> Shape:
        """`turn` rotates through the dtypes and the attributes."""
        domain = domain or self.domain
        wanted = {dim.name: dim.small for dim in self.contract.dims} | dict(sizes)
        return domain.shape(wanted, turn, keep)

    def _tiles(self, count: int, unit: int) -> dict[str, int]:
        """So many whole tiles and a tail that differs by dimension. Dimensions that are summed over get more."""
        summed = {dim.name for dim in self.contract.dims if not dim.window}
        sizes = {}
        for name, odd in zip(self.tiled, _ODD, strict=False):
            tile = self.tile[name]
            whole = count + (2 if name in summed and tile <= 128 else 0) - (tile > 128 and name not in summed)
            sizes[name] = min(max(whole, 1) * tile + unit * (odd if unit == 1 else odd % 4), self.domain.reach[name])
        return sizes

    def quick(self) -> list[Trial]:
        """Where most wrong kernels fail."""
        few = dict(zip(self.tiled, _ODD, strict=False))
        turns = range(self.domain.turns)
        every = len(self.contract.values)
        # The last stands for sizes below one tile, at which loops run once or not at all.
        small = [Trial(self._shape(few, turn), turn == turns[-1], every) for turn in turns]
        return [*small, Trial(self._shape(self._tiles(2, 1)), True, every)]

    def classes(self) -> list[Trial]:
        """Ragged and aligned to 16, 8 or 4 bytes, whole tiles, size 1, one row of odd length, and each listed size."""
        odd = {name: size % 64 + 32 | 1 for name, size in self._tiles(2, 1).items()}
        # Simulating compiled code is dear, and the ragged shape has already shown how counts such as heads are mapped.
        single = {dim.name: 1 for dim in self.contract.dims}
        shapes = [
            self._shape(single | self._tiles(2, 8), 1),
            self._shape(single | self._tiles(2, 0), 2),
            self._shape(single | self._tiles(1, 4)),
            self._shape(single | self._tiles(1, 2), 1),
            self._shape(single),
            self._shape(odd | {self.tiled[0]: 1}, 3) if self.tiled else self._shape({}),
        ]
        listed = [(dim.name, self.domain.ranges[dim.name].values or ()) for dim in self.contract.dims]
        for turn, (name, size) in enumerate((name, int(size)) for name, sizes in listed for size in sizes[1:8]):
            shapes.append(self._shape(single | self._tiles(1, 1) | {name: size}, turn))
        return [Trial(shape, lowered=True, kinds=2) for shape in shapes]

    def whole_tiles(self) -> Shape:
        return self._shape(self._tiles(2, 0))

    def filled_up(self, shape: Shape) -> dict[str, int]:
        """The sizes with every partial tile made whole."""
        whole = {name: -(-shape.dims[name] // tile) * tile for name, tile in self.tile.items()}
        return self.domain.nearest(shape.dims | whole, None, shape.attributes) or self.whole_tiles().dims

    def _cheap(self, shape: Shape, keep: str, domain: Domain | None = None) -> Shape:
        dims = affordable(domain or self.domain, shape, shape.dims, keep)
        return shape.model_copy(update={"dims": dims})

    def edges(self) -> list[Trial]:
        """Each dimension at 1, at its longest and at the source's thresholds; and each row of schedules."""
        ragged, few = self._tiles(1, 1), dict(zip(self.tiled, _ODD, strict=False))
        trials = [Trial(self._shape(self._tiles(2, 1), turn), kinds=3) for turn in (1, 2)]
        for turn, name in enumerate(self.tiled):
            trials.append(Trial(self._cheap(self._shape(ragged | {name: 1}, turn, keep=name), name), lowered=turn > 0))
        for name in self.tiled:
            # Eleven tiles, the last one ragged, leave a partial group wherever blocks are ordered in groups.
            size = min(_MANY_TILES * self.tile[name] + _ODD[0], self.domain.reach[name])
            counts = dict.fromkeys(self.domain.reach, 1)
            trials.append(Trial(self._shape(counts | ragged | {name: size}, keep=name)))
        summed = [dim.name for dim in self.contract.dims if dim.tiled and not dim.window]
        for name, reach in self.domain.reach.items():
            longest = reach - (name in self.tiled and reach - 1 in self.domain.ranges[name])
            kinds = len(self.contract.values) if name in summed else 1
            trials.append(Trial(self._cheap(self._shape(few | {name: longest}, keep=name), name), kinds=kinds))
        for name, size in self._thresholds():
            trials.append(Trial(self._cheap(self._shape(few | {name: size}, keep=name), name)))
        rows = self.candidate.declared.rows_on(self.candidate.target)
        for when, _ in rows if self.candidate.schedule is None else ():
            with contextlib.suppress(UsageError):
                within = Domain(
                    self.contract, self.candidate.target, {n: self.domain.ranges[n] & r for n, r in when.items()}
                )
                least = within.nearest({}) or {}
                sizes = {
                    name: max(size, least[name] + (least[name] > 1) * 3) for name, size in self._tiles(2, 8).items()
                }
                if (shape := self._shape(sizes, 0, within)) in self.domain:
                    trials.append(Trial(shape, lowered=True, kinds=2))
        return trials

    def workloads(self) -> list[Trial]:
        """The first gets every kind of values, for what a kernel decides at run time when all its sizes are large."""
        every = len(self.contract.values)
        return [Trial(each.shape, True, 1 if place else every) for place, each in enumerate(self.domain.workloads)]

    def scouts(self, count: int) -> list[Shape]:
        """The workloads in the other dtypes and attributes, and large shapes at random: where `build` may differ."""
        turns = range(self.domain.turns)
        shapes = [self._shape(each.dims, turn) for each in self.domain.workloads for turn in turns]
        # Seeded by the source, so that a verdict repeats and yet no kernel can be written to avoid the draw.
        draw = random.Random(self.candidate.file.hash)
        for turn in range(count):
            sizes = {name: round(reach ** draw.uniform(0.6, 1)) for name, reach in self.domain.reach.items()}
            shapes.append(self._shape(sizes, turn))
        return [shape for shape in dict.fromkeys(shapes) if self.contract.elements_at(shape) < _MOST_ELEMENTS]

    def _thresholds(self) -> list[tuple[str, int]]:
        found = dict.fromkeys(
            (name, size)
            for name, constant in comparisons(self.candidate.file.source)
            if name in self.domain.reach
            for size in (constant, constant + 1)
            if 1 < size <= self.domain.reach[name] and size in self.domain.ranges[name]
        )
        return list(found)[:_MOST_THRESHOLDS]

    def stand_ins(self, shape: Shape, alike: Callable[[Shape], bool] = lambda _: True) -> Iterator[Shape]:
        """Ever smaller shapes that are `alike`, for one too large to simulate. Inner sizes are given up last."""

        def fitted(sizes: dict[str, int]) -> Shape | None:
            dims = self.domain.nearest(sizes, None, shape.attributes)
            return shape.model_copy(update={"dims": dims}) if dims else None

        def may_take(sizes: dict[str, int]) -> bool:
            return self._same_schedule(shape, sizes) and ((smaller := fitted(sizes)) is None or alike(smaller))

        rows = {dim.name: 3 * dim.window + 1 for dim in self.contract.dims if dim.window and dim.tiled}
        # With a dynamic dimension cut down, it is still the very same program.
        dynamic = [name for name in self.candidate.declared.dynamic if name in shape.dims]
        least = {dim.name: self.tile.get(dim.name, 0) + dim.small for dim in self.contract.dims} | rows
        wanted = dict(shape.dims)
        for names in (dynamic, rows, [name for name in wanted if not self.domain.ranges[name].values]):
            while large := [name for name in names if wanted[name] > least[name]]:
                name = max(large, key=lambda name: wanted[name] / least[name])
                cuts = [least[name]] * (name in rows) + [max(wanted[name] // 2, least[name])]
                if (cut := next((size for size in cuts if may_take(wanted | {name: size})), None)) is None:
                    least[name] = wanted[name]
                    continue
                wanted[name] = cut
                if smaller := fitted(wanted):
                    yield smaller

    def _same_schedule(self, shape: Shape, dims: dict[str, int]) -> bool:
        """Under another row of `SCHEDULES` it would be another kernel, and could not stand in."""
        return self.candidate.schedule_at(shape.model_copy(update={"dims": dims})) == self.candidate.schedule_at(shape)


def comparisons(source: str) -> Iterator[tuple[str, int]]:
    """Each name that is compared with a number, and the number: where `build` may change its mind."""
    tree = ast.parse(source)
    assigned = {
        target.id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        names = [node.id for node in ast.walk(comparison) if isinstance(node, ast.Name)]
        parts = [*ast.walk(comparison), *(assigned[name] for name in names if name in assigned)]
        numbers = [number for node in parts if (number := _constant(node, assigned)) is not None]
        yield from ((name, number) for name in names for number in numbers)


_FOLDED = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_POWERS = {ast.Pow: operator.pow, ast.LShift: operator.lshift}


def _constant(node: ast.AST, assigned: Mapping[str, ast.AST], depth: int = 0) -> int | None:
    """The value of an expression such as `5 * 1024` or `1 << LOG`."""
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int and abs(node.value) < 2**32 else None
    if isinstance(node, ast.Name) and node.id in assigned and depth < 4:
        return _constant(assigned[node.id], assigned, depth + 1)
    if not isinstance(node, ast.BinOp) or depth >= 4:
        return None
    left, right = (_constant(side, assigned, depth + 1) for side in (node.left, node.right))
    if left is None or right is None:
        return None
    combine = _FOLDED.get(type(node.op)) or (_POWERS.get(type(node.op)) if 0 <= right < 32 else None)
    return combine(left, right) if combine else None
