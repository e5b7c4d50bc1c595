"""Clues to the cause of a wrong value, from a few more cases. They add words to a finding, and decide nothing."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch

from tilewright.contracts.case import Case
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import as_tuple, exact, judge, stored, within
from tilewright.contracts.model import Contract
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.simulation import expected_cost, output_bits

# A kernel seldom makes a mistake exactly as the contract spells it. This share of the mistake's effect may differ.
_UNEXPLAINED = 0.05
# Fewer different values than this, such as all zeros or all NaN, have too many causes to name one from a single case.
_TELLING = 8
# In the units of `expected_cost`. A case that is dearer would be simulated only by windows.
_ONE_CASE, _ALL_CASES = 0.05, 0.1
# Of processor time, after which no further case is started: a kernel may be far slower than its sizes suggest.
_SECONDS = 2.0
# Just short of whole tiles, a mistake about padding gives the same values for any tile of 8 or more.
_SHORT_BY = 7


def add_clues(examination: Examination, fault: Fault) -> None:
    if fault.code == "wrong-value" and fault.case and examination.record.stage_of.get(fault) == "simulate":
        # The verdict is settled, and neither the kernel at another case nor a contract's mistake may unsettle it.
        with suppress(Exception):
            clues = _clues(examination, fault.case, padding_blamed="lies padding" in fault.message)
            fault.message = " ".join([fault.message, *clues])


def _clues(examination: Examination, first: Case, padding_blamed: bool) -> Iterator[str]:
    contract, plan = examination.contract, examination.plan
    filled, several = (
        first.model_copy(update={"dims": dims}) for dims in (plan.filled_up(first), plan.whole_tiles().dims)
    )
    passes: dict[Case, bool] = {}
    at_first: list[str] = []

    def cases() -> Iterator[Case]:
        yield from (first, filled) if padding_blamed else (first, filled, several)
        if contract.mistakes and passes.get(filled):
            cut = {name: size - _SHORT_BY for name, size in filled.dims.items() if plan.tile.get(name, 0) > _SHORT_BY}
            short = examination.domain.nearest(filled.dims | cut, None, first.attributes)
            yield first.model_copy(update={"dims": short or first.dims})
        if contract.mistakes and not padding_blamed:
            yield from (several.model_copy(update={"values": kind}) for kind in examination.kinds)

    for case in _affordable(examination, cases()):
        inputs = [each.whole() for each in make_inputs(contract, case)]
        if (outputs := _outputs(examination, case)) is None:
            passes[case] = False
            continue
        passes[case] = judge(contract, case, inputs, outputs) is None
        if case == first and passes[case]:
            return  # The fault showed only in the compiled code.
        alike = [] if passes[case] else list(_mistakes_like(contract, case, inputs, outputs))
        at_first = alike if case == first else at_first
        again = [each for each in alike if each in at_first and case != first and case.values == first.values]
        if named := again or alike * _is_telling(outputs):
            subject = "That is" if set(named) <= set(at_first) else f"At {case}, the output is"
            yield f"{subject} about what results from a classic mistake, which may be the cause: " + " Or: ".join(
                named[:2]
            )
            break
    on_several = [passed for case, passed in passes.items() if case.dims == several.dims]
    if passes.get(filled) and all(on_several) and not padding_blamed:
        sizes = ",".join(f"{name}={size}" for name, size in filled.dims.items())
        yield f"It passes on whole tiles, at {sizes}, so look at what a partial tile changes."


def _affordable(examination: Examination, cases: Iterator[Case]) -> Iterator[Case]:
    spent: dict[Case, float] = {}
    deadline = time.process_time() + _SECONDS
    for case in (each for each in cases if each not in spent):
        cost = expected_cost(examination.contract, case) if case in examination.domain else math.inf
        if cost <= min(_ONE_CASE, _ALL_CASES - sum(spent.values())) and time.process_time() < deadline:
            spent[case] = cost
            yield case


def _outputs(examination: Examination, case: Case) -> list[torch.Tensor] | None:
    try:
        results = output_bits(examination.program(case), examination.contract, case)
    except Fault:
        return None
    return [
        torch.frombuffer(bytearray(bits), dtype=getattr(torch, operand.dtype_at(case))).view(operand.sizes(case))
        for operand, bits in zip(examination.contract.results, results, strict=True)
    ]


def _is_telling(outputs: Sequence[torch.Tensor]) -> bool:
    return any(len(each.double().nan_to_num().unique()) >= _TELLING for each in outputs)


def _mistakes_like(
    contract: Contract, case: Case, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> Iterator[str]:
    """Those that the contract refuses at this case, and that give these outputs in every element."""
    right = contract.call(contract.reference, case, *map(exact, inputs))
    wanted = as_tuple(right)
    errors = as_tuple(contract.call(contract.error, case, right, *map(exact, inputs))) if contract.error else ()

    def is_near(at: int, made: torch.Tensor) -> bool:
        form, error = FORMATS[contract.results[at].dtype_at(case)], errors[at] if errors else None
        slack = (made - wanted[at]).abs().nan_to_num(posinf=0.0) * _UNEXPLAINED + (0.0 if error is None else error)
        return within("", outputs[at].double(), made, slack, form) is None

    for mistake in contract.mistakes:
        made = stored(contract, case, contract.call(mistake.call, case, *(exact(each).clone() for each in inputs)))
        if all(is_near(at, each.double()) for at, each in enumerate(made)) and judge(contract, case, inputs, made):
            yield mistake.what
