"""What a contract asks for, in figures that a baseline can hold, so that asking for less shows as a regression.

A bound is code, and cannot be compared as text. So it is probed: the reference's results are moved by known amounts,
from a rounding's worth to their whole size, and the elements that the contract refuses are counted.
"""

import math
import threading
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.case import Case
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.model import Contract
from tilewright.contracts.ranges import Range

_SIZES = (19, 45, 70, 21, 29, 53)
# Each probe moves elements by up to 2 to this power, and by down to 8 halvings less.
_PROBES, _HALVINGS = (-14, -8, -2, 4), 8
_SAMPLES = 8
# Another machine's float64 may decide an element at the very edge of its bound the other way.
_SLACK_ELEMENTS, _SLACK_SHARE, _SAME_VALUE = 1, 0.002, 1e-6


class Probed(BaseModel, frozen=True):
    refused: int
    # A few of the reference's values.
    sample: list[float]


class Terms(BaseModel, frozen=True):
    name: str
    hash: str
    ranges: dict[str, Any] = {}
    constraints: list[str] = []
    values: list[str] = []
    # By case and result. None for a catalogue contract, which is probed only once another has taken its place.
    probes: dict[str, Probed] | None = None


_KNOWN: dict[str, Terms] = {}
# The cases of a suite ask from several threads, about the same contracts.
_ONE_AT_A_TIME = threading.Lock()


def terms_of(contract: Contract, probed: bool = False) -> Terms:
    if contract.origin == "catalogue" and not probed:
        return Terms(name=contract.name, hash=contract.hash)
    with _ONE_AT_A_TIME:
        return _probed_terms(contract)


def _probed_terms(contract: Contract) -> Terms:
    if contract.hash not in _KNOWN:
        domain = Domain(contract)
        ranges = domain.describe()
        _KNOWN[contract.hash] = Terms(
            name=contract.name,
            hash=contract.hash,
            constraints=ranges.pop("constraints"),
            ranges=ranges,
            values=[each.name for each in contract.values],
            probes={key: each for case in _cases(domain) for key, each in _probed(contract, case)},
        )
    return _KNOWN[contract.hash]


def _cases(domain: Domain) -> list[Case]:
    """Every kind of values at the first shape, and the first kind in each other dtype and setting."""
    contract = domain.contract
    tiled = dict(zip((dim.name for dim in contract.dims if dim.tiled), _SIZES, strict=False))
    wanted = {dim.name: dim.small for dim in contract.dims} | tiled
    first, *others = dict.fromkeys(domain.shape(wanted, turn) for turn in range(domain.turns))
    return [*(first.case(each.name) for each in contract.values), *(s.case(contract.values[0].name) for s in others)]


def _probed(contract: Contract, case: Case) -> Iterator[tuple[str, Probed]]:
    import torch

    from tilewright.contracts.inputs import make_inputs
    from tilewright.contracts.judging import as_tuple, exact, judge, stored

    inputs = [each.whole() for each in make_inputs(contract, case)]
    wanted = as_tuple(contract.call(contract.reference, case, *(exact(each).clone() for each in inputs)))
    right = stored(contract, case, wanted)
    for place, want in enumerate(each.double().nan_to_num(0, 0, 0) for each in wanted):
        spread = (torch.arange(want.numel()).double() * 0.618033988749895 % 1).view(want.shape)
        refused, size = 0, want.abs() + want.abs().mean() / 16
        for top in _PROBES:
            moved = want + size * (top - _HALVINGS * spread).exp2()
            moved = moved if right[place].is_floating_point() else moved.round().to(right[place].dtype)
            try:
                miss = judge(contract, case, inputs, [*right[:place], moved, *right[place + 1 :]])
                refused += miss.wrong if miss else 0
            except (IndexError, RuntimeError, AssertionError):
                # A user's judge may trip over an index that is out of range, and has then not passed it.
                refused += want.numel()
        sample = want.flatten()[:: -(-want.numel() // _SAMPLES)].tolist()
        yield f"result {place} at {case}", Probed(refused=refused, sample=[float(f"{each:.9g}") for each in sample])


def concessions(new: Terms, old: Terms) -> list[str]:
    """Each way in which a contract asks for less than it did, or for something else."""
    if new.hash == old.hash or (new.name == old.name and new.probes is None and old.probes is None):
        return []
    new, old = (each if each.probes is not None else terms_of(load_contract(each.name), True) for each in (new, old))
    found = [
        f"narrows {name} from {before} to {new.ranges.get(name, 'nothing')}"
        for name, before in old.ranges.items()
        if name not in new.ranges or not Range.model_validate(new.ranges[name]).covers(Range.model_validate(before))
    ]
    found += [f"has the new constraint {rule}" for rule in new.constraints if rule not in old.constraints]
    found += [f"no longer tries `{kind}` values" for kind in old.values if kind not in new.values]
    assert new.probes is not None and old.probes is not None
    pairs = [(key, new.probes[key], before) for key, before in old.probes.items() if key in new.probes]
    if not found and (gone := next((key for key in old.probes if key not in new.probes), None)):
        found.append(f"can no longer be compared on {gone}")
    for key, now, before in pairs:
        if not _alike(now.sample, before.sample):
            return [
                *found,
                f"has another reference, or other inputs: {key} was {before.sample[0]}, and is {now.sample[0]}",
            ]
        if now.refused < before.refused * (1 - _SLACK_SHARE) - _SLACK_ELEMENTS:
            return [
                *found,
                f"is looser: of the errors put into {key}, it refuses {now.refused} and not {before.refused}",
            ]
    return found


def _alike(ours: list[float], theirs: list[float]) -> bool:
    floor = _SAME_VALUE * max(map(abs, theirs))
    close = (math.isclose(a, b, rel_tol=_SAME_VALUE, abs_tol=floor) for a, b in zip(ours, theirs, strict=False))
    return len(ours) == len(theirs) and all(close)
