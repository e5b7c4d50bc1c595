import ast
from collections import Counter
from pathlib import Path

import pytest

from tilewright.evals.mutation.mutants import Subject, choose, mutants_of, right_kernels
from tilewright.evals.mutation.operators import OPERATORS

SOURCE = """\
import tilelang.language as T

@T.macro
def start(top):
    top[0] = T.cast(-T.infinity("float32"), "float32")

def build(N, dtype):
    outside = N - 7

    @T.prim_func
    def kernel(x: T.Tensor((N, 9), dtype)):
        acc = T.alloc_fragment((9,), "float32")
        for i in T.serial(T.ceildiv(N, 4)):
            if i < N:
                é = T.exp(x[i, j] - 2.0)
            T.gemm(a, b, acc, transpose_B=True)
            T.atomic_add(y[i], é)
            y[i] = T.if_then_else(
                keep, é, other
            )
            T.copy(x[i:j], acc)
"""
MUTANTS = mutants_of(Subject("toy", "gemm", Path("toy.py"), SOURCE))
EXPECTED = [
    ("drop-statement", 16, "pass"),
    ("shift-index", 15, "é = T.exp(x[i, j + 1] - 2.0)"),
    ("shift-index", 21, "T.copy(x[i + 1:j + 1], acc)"),
    ("swap-operands", 15, "é = T.exp(x[j, i] - 2.0)"),
    ("swap-operands", 15, "é = T.exp((2.0 - x[i, j]))"),
    ("swap-operands", 16, "T.gemm(b, a, acc, transpose_B=True)"),
    ("change-constant", 15, "é = T.exp(x[i, j] - 2.1)"),
    ("change-constant", 13, "for i in T.serial(T.ceildiv(N, 3)):"),
    ("finite-infinity", 5, 'top[0] = T.cast((-10000.0), "float32")'),
    ("narrow-dtype", 12, "acc = T.alloc_fragment((9,), dtype)"),
    ("narrow-dtype", 5, "top[0] = T.cast(-T.infinity(\"float32\"), 'float16')"),
    ("remove-mask", 14, "if True:"),
    ("remove-mask", 18, "y[i] = (é )"),
    ("move-comparison", 14, "if (i <= N):"),
    ("remove-atomic", 17, "y[i] += é"),
    ("round-down", 13, "for i in T.serial((N // 4)):"),
    ("swap-operator", 15, "é = T.exp((x[i, j] + 2.0))"),
    ("swap-function", 15, "é = T.exp2(x[i, j] - 2.0)"),
    ("flip-flag", 16, "T.gemm(a, b, acc, transpose_B=False)"),
    ("flip-flag", 16, "T.gemm(a, b, acc, transpose_B=True, clear_accum=True)"),
]


@pytest.mark.parametrize(("operator", "line", "after"), EXPECTED)
def test_an_operator_makes_what_it_says(operator, line, after):
    (mutant,) = [m for m in MUTANTS if (m.change.operator, m.change.line, m.change.after) == (operator, line, after)]
    assert after in " ".join(mutant.source.split())
    assert mutant.change.before in " ".join(SOURCE.split())


def test_every_operator_has_an_example():
    assert {operator for operator, _, _ in EXPECTED} == set(OPERATORS)


def test_mutants_parse_keep_their_lines_and_leave_the_host_code_alone():
    assert len({mutant.id for mutant in MUTANTS}) == len(MUTANTS)
    for mutant in MUTANTS:
        assert ast.dump(ast.parse(mutant.source)) != ast.dump(ast.parse(SOURCE))
        pairs = enumerate(zip(SOURCE.split("\n"), mutant.source.split("\n"), strict=True), 1)
        changed = [number for number, (old, new) in pairs if old != new]
        assert changed[0] == mutant.change.line
        assert changed[-1] <= mutant.change.line + 2
        assert mutant.change.line not in (8, 11)


def test_the_choice_is_seeded_and_spread():
    kernels = right_kernels()
    every = [mutant for kernel in kernels for mutant in mutants_of(kernel)]
    chosen = choose(every, 330, seed=0)
    assert choose(every[::-1], 40, seed=0) == chosen[:40] != choose(every, 40, seed=1)
    assert len({mutant.id for mutant in chosen}) == 330
    assert {mutant.change.operator for mutant in chosen} == set(OPERATORS)
    uses = Counter(mutant.kernel for mutant in chosen)
    assert len(uses) == len(kernels) >= 40
    assert max(uses.values()) <= 2 * min(uses.values())
    assert len(choose(MUTANTS, 10_000, seed=0)) == len(MUTANTS)
