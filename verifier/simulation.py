"""Simulates one case and judges the outputs: whole where that is cheap, and by windows at real sizes."""

import math
from dataclasses import dataclass, field

from tilewright.contracts.case import Case
from tilewright.contracts.model import Contract
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function
from tilewright.verifier.program import Program
from tilewright.verifier.simulator.state import OverBudget, Work
from tilewright.verifier.trial import TooMuchWork, Trial, expected_cost
from tilewright.verifier.wrappers.program import Wrapped
from tilewright.verifier.wrappers.simulation import WrapperTrial

__all__ = ["Simulated", "TooMuchWork", "expected_cost", "output_bits", "simulate"]


@dataclass
class Simulated:
    whole: bool
    work: Work
    # The share of all blocks that ran.
    share: float
    suspicions: list[Fault] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return self.work.cost


def _trial(program: Program) -> type[Trial]:
    return WrapperTrial if isinstance(program, Wrapped) else Trial


def simulate(
    program: Program,
    contract: Contract,
    case: Case,
    compiled: Function | None = None,
    windows: int = 1,
    budget: float = math.inf,
) -> Simulated:
    """Raises the first fault. With `compiled`, that function runs in place of the program's own."""
    try:
        trial = _trial(program)(program, contract, case, compiled or program.function, windows)
        run = trial.execute(explain=False, budget=budget)
        trial.judge(run)
    except OverBudget:
        raise TooMuchWork from None
    except (Fault, TooMuchWork):
        raise
    except MemoryError:
        raise Fault("timeout", "The simulation ran out of memory.") from None
    except Exception as error:
        raise Fault(
            "unsupported", f"The simulator cannot follow this kernel ({type(error).__name__}: {error})."
        ) from error
    return Simulated(not trial.sampled, run.work, trial.share, run.suspicions)


def output_bits(program: Program, contract: Contract, case: Case) -> list[bytes]:
    """What the outputs of a small case hold after the simulation, unjudged."""
    trial = _trial(program)(program, contract, case, program.function, windows=1)
    trial.execute(explain=False)
    return [each.data[: each.bits // 8].tobytes() for _, each in trial.results()]
