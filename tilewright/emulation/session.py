"""The settings of a simulated run, and the account of what it did and did not simulate."""

import linecache
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import DEFAULT_TARGET, Target, load_target
from tilewright.verifier.findings import Fault

DEFAULT_BUDGET = 60.0


class SimulationError(Exception):
    """The simulator found a fault in a kernel. `code` is one of the verifier's findings."""

    def __init__(self, fault: Fault) -> None:
        self.code = fault.code
        self.file = fault.place.file if fault.place else None
        self.line = fault.place.line if fault.place else None
        super().__init__(described(fault))


class NotSimulated(Exception):
    """A launch is over the budget of work, or uses something that is not modelled. Nothing is known about it."""


def described(fault: Fault) -> str:
    index = fault.element.get("index")
    text = f"{fault.code}: {fault.message}" + (f" The first such element is {list(index)}." if index else "")
    if fault.place is None:
        return text
    source = linecache.getline(*fault.place).strip()
    return f"{fault.place.file}:{fault.place.line}: {text}" + (f"\n    {source}" if source else "")


@dataclass(frozen=True)
class Inspect:
    """Asks for a tile as one block holds it, each time that the statement on `line` has run."""

    tile: str
    line: int
    block: tuple[int, ...] = ()

    @staticmethod
    def parse(text: str) -> "Inspect":
        if not (parts := re.fullmatch(r"(\w+):(\d+)(?:@(\d+(?:,\d+){0,2}))?", text)):
            raise UsageError(f"Cannot read {text!r} as TILE:LINE or TILE:LINE@X,Y,Z. An example is C_local:31@1,0.")
        return Inspect(parts[1], int(parts[2]), tuple(map(int, parts[3].split(","))) if parts[3] else ())


@dataclass
class Session:
    target: Target = field(default_factory=lambda: load_target(DEFAULT_TARGET))
    budget: float = DEFAULT_BUDGET
    compiled: bool = False
    inspect: tuple[Inspect, ...] = ()
    # Whether inspected tiles are printed, or kept in `inspected`.
    prints_tiles: bool = True
    inspected: dict[Inspect, list[Any]] = field(default_factory=dict)
    launches: Counter[str] = field(default_factory=Counter)
    as_compiled: Counter[str] = field(default_factory=Counter)
    # The storages whose address the script has asked for, since it may hand that to a kernel as a number.
    addresses: WeakValueDictionary[int, Any] = field(default_factory=WeakValueDictionary)
    # These outlast their exceptions, which the code under test may catch.
    stops: list[SimulationError | NotSimulated] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.budget > 0:
            raise UsageError(f"The budget must be above 0, not {self.budget}. The default is {DEFAULT_BUDGET:g}.")

    @property
    def on_npu(self) -> bool:
        return self.target.torch_device == "npu"

    @property
    def gpu(self) -> Target:
        """What questions about the GPU are answered from. An NPU's tensors pass for those of the default one."""
        return load_target(DEFAULT_TARGET) if self.on_npu else self.target

    @property
    def tilelang_target(self) -> Any:
        return self.target.tilelang if self.on_npu else "cuda"

    def stop(self, fault: Fault) -> SimulationError | NotSimulated:
        """Records a fault, and returns the exception to raise for it."""
        self.stops.append(NotSimulated(described(fault)) if fault.severity == "gap" else SimulationError(fault))
        return self.stops[-1]

    def note(self, text: str) -> None:
        self.notes[text] = None

    def summary(self) -> list[str]:
        total = self.launches.total()
        lines = [f"{total} kernel call{'s' * (total != 1)} simulated without a fault, for {self.target.name}"]
        for name, count in self.launches.items():
            checked = f"{self.as_compiled[name]} also as compiled" if self.as_compiled[name] else "source only"
            lines.append(f"simulated: {name}, {count} call{'s' * (count != 1)}, {checked}")
        stops = (f"{'not simulated' if isinstance(each, NotSimulated) else 'fault'}: {each}" for each in self.stops)
        unseen = (f"`{each.tile}` at line {each.line}" for each in self.inspect if each not in self.inspected)
        lines += [f"note: No kernel had {each} in the block asked for." for each in unseen]
        return [*lines, *(f"note: {each}" for each in self.notes), *dict.fromkeys(stops)]
