"""Finds formulas that fit observed sizes and costs, and chooses workloads from them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tilewright.contracts import formula
from tilewright.contracts.case import Shape
from tilewright.contracts.derived.declarations import Declared
from tilewright.contracts.domain import Domain

_FACTORS = (2, 3, 4, 6, 8, 16, 32, 64, 128, 256, 512, 1024)
_FLAT, _LONG, _HEAD, _COUNT, _FEW_ROWS = 1 << 20, 4096, 128, 8, 16
_MOST_ELEMENTS, _MOST_FLOPS = 3 << 25, 1 << 38
# Of any one tensor in the window that is analysed.
LARGEST_ANALYSED = 1 << 20


def size_formula(seen: Sequence[tuple[Shape, int]], declared: Sequence[str]) -> str | None:
    """The simplest formula that gives each size at its shape. `declared` are the inputs' sizes."""
    first, size = seen[0]
    counts = [name for name, value in first.attributes.items() if type(value) is int and value > 1]

    def guesses() -> Iterator[str]:
        terms = list(
            dict.fromkeys(
                [
                    *first.dims,
                    *(each if each.isidentifier() else f"({each})" for each in declared if not each.isdigit()),
                ]
            )
        )
        yield from (*first.dims, *declared, *counts, str(size))
        for term, other in itertools.product(terms, [*counts, *terms, *map(str, _FACTORS)]):
            yield from (f"{other}*{term}", f"{term}//{other}", f"ceildiv({term},{other})", f"{term}+{other}")
            yield from (f"{term}-{other}", f"{term}-{other}+1", f"{term}+{other}-1", f"min({term},{other})")
            yield f"ceildiv({term},{other})*{other}"
        for term, other, third in itertools.product(terms, [*counts, *terms], [*counts, *terms, *map(str, _FACTORS)]):
            yield from (f"{term}*{other}*{third}", f"{term}*{other}//{third}", f"{term}+{other}+{third}")
        for term, step in itertools.product(terms, range(1, 9)):
            for whole in (term if step == 1 else f"{term}//{step}", f"ceildiv({term},{step})", f"{step}*{term}"):
                yield shifted(whole)
        # A window that slides in steps.
        for term, step in itertools.product(terms, range(3, 33)):
            yield from (shifted(f"({term}+{rest})//{step}".replace(f"({term}+0)", term)) for rest in range(step))

    def shifted(whole: str) -> str:
        return f"{whole}{size - formula.evaluate(whole, first.fields()):+}".removesuffix("+0")

    def fits(text: str) -> bool:
        try:
            return all(formula.evaluate(text, shape.fields()) == size for shape, size in seen)
        except formula.NoValue:
            return False

    return next(filter(fits, guesses()), None)


def growth(
    base: Shape, amounts: Sequence[int], doubled: Mapping[str, tuple[Shape, Sequence[int]]]
) -> dict[str, list[float]]:
    """Each amount as a product of dimensions, such as `M*N*K`, with its factor: from how it grows with each of them."""
    found: dict[str, list[float]] = defaultdict(list)
    for place, amount in enumerate(amounts):
        names = []
        for name, (shape, others) in doubled.items():
            if amount and others[place] and shape.dims[name] != base.dims[name]:
                names += [name] * round(math.log(others[place] / amount, shape.dims[name] / base.dims[name]))
        if amount:
            found["*".join(names) or "1"].append(amount / math.prod(base.dims[name] for name in names))
    return found


def term(product: str, factor: float) -> str:
    return f"{round(factor)}*{product}".removeprefix("1*") if factor > 0.7 else f"{product}//{round(1 / factor)}"


def small_counts(inputs: Sequence[Declared], dims: Sequence[str]) -> tuple[str, ...]:
    """Dimensions such as heads or experts a token, so that no tensor has more than two long axes."""
    counts: list[str] = []
    for each in sorted(inputs, key=lambda each: each.is_float):
        # Each of an index's entries stands for a whole row of something else.
        indexes = bool(each.low) and not each.is_float
        axes = each.axes[::-1] if indexes else each.axes[:-1]
        long = [name for size in axes for name in formula.names(size) if name in dims and name not in counts]
        long.sort(key=lambda name: (name[0].upper() != "K" or not indexes, name[0].upper() not in "BHGE"))
        counts += long[:-1]
    kept = [name for name in dims if name in counts]
    return tuple(kept if len(kept) < len(dims) else kept[1:])


def built_in_workloads(domain: Domain, largest: str) -> dict[str, str]:
    """Sizes as in a model with 4096 features, as far as they can be checked. `largest` sizes the largest tensor."""
    contract = domain.contract
    inner = {name for each in contract.inputs for name in formula.names(each.shape[-1]) if len(each.shape) > 1}
    heads = {
        each.shape[-1]
        for each in contract.inputs
        if len(each.shape) > 3 or (len(each.shape) == 3 and each.shape[1][0] == "H")
    }
    full = {dim.name: _HEAD if dim.name in heads else _LONG if dim.tiled else _COUNT for dim in contract.dims}
    full = dict.fromkeys(full, _FLAT) if len(full) == 1 and len(contract.inputs[0].shape) == 1 else full
    tiled = [dim.name for dim in contract.dims if dim.tiled]
    windows = {dim.name: dim.window for dim in contract.dims if dim.window}

    def excess(shape: Shape) -> tuple[int, float]:
        seen = {name: min(size, windows.get(name, size)) for name, size in shape.dims.items()}
        analysed = formula.evaluate(largest, shape.fields() | seen) / LARGEST_ANALYSED
        ratios = analysed, contract.elements_at(shape) / _MOST_ELEMENTS, contract.flops_at(shape) / _MOST_FLOPS
        return max(ratios) > 1, sum(max(math.log2(max(each, 1)), 0) for each in ratios)

    def cut(wanted: dict[str, int], first: Sequence[str]) -> Shape:
        while (now := excess(shape := domain.shape(wanted)))[0]:
            halved = {
                name: wanted | {name: size // 2} for name, size in wanted.items() if size > (32 if name in tiled else 2)
            }
            helping = [name for name, sizes in halved.items() if excess(domain.shape(sizes)) < now] or list(halved)
            if not helping:
                break
            wanted = halved[max(helping, key=lambda name: (name in first and wanted[name] > 256, wanted[name]))]
        return shape

    rows = [name for name in tiled if name not in inner]
    shapes = {"wide": cut(full, rows), "tall": cut(full, [name for name in tiled if name in inner])}
    if shapes["wide"] == shapes["tall"]:
        shapes = {"large": shapes["wide"]}
    if few := next((name for name in rows if name in windows), None):
        shapes["few-rows"] = domain.shape(next(iter(shapes.values())).dims | {few: _FEW_ROWS}, keep=few)
    return {name: ",".join(f"{dim}={size}" for dim, size in shape.dims.items()) for name, shape in shapes.items()}
