"""A run that stops as soon as it is plain that it would pass the budget of work."""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Launch, Place
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.launches import grid_of
from tilewright.verifier.simulator.state import Run

# Arithmetic on tiles is not counted, so the clock stands behind the count.
SECONDS_PER_UNIT, LEAST_SECONDS = 10, 60


def over_budget(what: str, cost: float, budget: float) -> str:
    return (
        f"{what} needs {cost:.3g} units of work or more, and the budget is {budget:g}. "
        "Use smaller sizes, or raise the budget."
    )


@dataclass
class BudgetedRun(Run):
    def within(self, budget: float, host: Frame) -> None:
        self._budget, self._host = budget, host
        self._launch: Launch | None = None
        self.choose_blocks = self._begin

    @property
    def cost(self) -> float:
        return self.work.cost

    def _begin(self, launch: Launch) -> np.ndarray:
        self._launch, self._blocks = launch, math.prod(grid_of(self._host, launch))
        self._cost_before, self._blocks_before = self.cost, self.work.blocks
        return np.arange(self._blocks)

    def check_time(self, place: Place | None) -> None:
        """The blocks that have not started are taken to cost what those that have did so far."""
        super().check_time(place)
        expected = self.cost
        if self._launch and (started := self.work.blocks - self._blocks_before):
            expected = self._cost_before + (expected - self._cost_before) * self._blocks / started
        if expected > self._budget:
            message = over_budget("This launch", expected, self._budget)
            raise Fault("timeout", message, self._launch.place if self._launch else place)
