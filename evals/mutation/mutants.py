"""The right kernels, every mutant of each, and a seeded choice among those."""

import ast
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from pydantic import BaseModel

from tilewright.contracts.files import digest
from tilewright.evals.mutation.operators import OPERATORS, called

_EVALS = Path(__file__).parents[1]


class Change(BaseModel, frozen=True):
    operator: str
    line: int
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.operator}, line {self.line}: `{self.before}` -> `{self.after}`"


@dataclass(frozen=True)
class Subject:
    """A right kernel, or with `change` a mutant of the one in `original`."""

    kernel: str
    contract: str
    original: Path
    source: str
    change: Change | None = None

    @cached_property
    def id(self) -> str:
        """Follows from the content, so it is the same on every machine, and new when the kernel is edited."""
        return f"{self.kernel}:{self.change.operator if self.change else 'right'}:{digest(self.source, 10)}"


def right_kernels() -> list[Subject]:
    corpus = [
        (f"{file.parent.name}/{file.stem}", file.parent.name, file) for file in _EVALS.glob("corpus/right/*/*.py")
    ]
    shipped = [(f"{file.stem}/library", file.stem, file) for file in _EVALS.parent.glob("kernels/cuda/[!_]*.py")]
    return [Subject(name, contract, file, file.read_text("utf-8")) for name, contract, file in sorted(corpus + shipped)]


def mutants_of(kernel: Subject) -> list[Subject]:
    """Each differs from the kernel in one place, and has every other line where it was."""
    text = kernel.source.encode()
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    found: dict[str, Subject] = {}
    for site, has_dtype in _sites(ast.parse(text)):
        for name, operator in OPERATORS.items():
            for rewrite in operator(site):
                old, new = site, rewrite
                if isinstance(old, ast.If) and isinstance(new, ast.If):
                    old, new = old.test, new.test
                if name == "narrow-dtype" and not has_dtype:
                    new = ast.Constant("float16")
                if ast.dump(old) == ast.dump(new):
                    continue
                top, bottom = old.lineno - 1, (old.end_lineno or old.lineno) - 1
                start, end = starts[top] + old.col_offset, starts[bottom] + (old.end_col_offset or 0)
                lines = text[starts[top] : start] + _spelt(new, bottom - top) + text[end : starts[bottom + 1]]
                before, after = (" ".join(x.decode().split()) for x in (text[starts[top] : starts[bottom + 1]], lines))
                source = (text[: starts[top]] + lines + text[starts[bottom + 1] :]).decode()
                change = Change(operator=name, line=old.lineno, before=before, after=after)
                found.setdefault(source, Subject(kernel.kernel, kernel.contract, kernel.original, source, change))
    return list(found.values())


def _spelt(node: ast.AST, line_breaks: int) -> bytes:
    text = ast.unparse(node) + "\n" * line_breaks
    whole = isinstance(node, ast.Call | ast.Subscript | ast.Name | ast.Constant) and not line_breaks
    return (text if whole or isinstance(node, ast.stmt) else f"({text})").encode()


def _sites(node: ast.AST, inside: bool = False, has_dtype: bool = False) -> Iterator[tuple[ast.stmt | ast.expr, bool]]:
    """The nodes of kernel bodies and macros, each with whether the name `dtype` is in scope there."""
    if isinstance(node, ast.FunctionDef):
        inside |= any(getattr(each, "attr", "") in ("prim_func", "macro") for each in node.decorator_list)
        has_dtype |= any(each.arg == "dtype" for each in node.args.args)
    if inside and isinstance(node, ast.stmt | ast.expr):
        yield node, has_dtype
    # A declared shape is left alone, since a wrong one seldom traces. So is the dtype of an infinity.
    declares = called(node) in ("Tensor", "alloc_shared", "alloc_fragment", "alloc_local", "infinity")
    spared = node.args[:1] if isinstance(node, ast.Call) and declares else []
    for child in ast.iter_child_nodes(node):
        if child not in spared:
            yield from _sites(child, inside, has_dtype)


def choose(mutants: Sequence[Subject], count: int, seed: int) -> list[Subject]:
    """The operators take turns, each on the kernel that has had the fewest. A smaller choice starts a larger one."""
    shuffled = sorted(mutants, key=lambda each: random.Random(f"{seed} {each.id}").random())
    pools: dict[str, list[Subject]] = defaultdict(list)
    for mutant in shuffled:
        pools[mutant.change.operator if mutant.change else ""].append(mutant)
    chosen, uses = list[Subject](), Counter[str]()
    while len(chosen) < min(count, len(mutants)):
        for pool in filter(None, pools.values()):
            chosen.append(pool.pop(min(range(len(pool)), key=lambda place: uses[pool[place].kernel])))
            uses[chosen[-1].kernel] += 1
    return chosen[:count]
