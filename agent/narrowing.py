"""How much of a contract's domain the user lets a kernel leave out."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tilewright.contracts.domain import CONSTRAINTS, Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.ranges import Range, matches
from tilewright.contracts.spellings import Conditions
from tilewright.contracts.targets import Target

_RANGES = TypeAdapter[dict[str, Range]](Conditions)


def needed_domain(
    contract: Contract, target: Target, allowed: Mapping[str, Any] | None, workloads: Sequence[Workload] | None
) -> Domain:
    """The least that a kernel must cover. `allowed` is written like a kernel's `DOMAIN`."""
    try:
        ranges = _RANGES.validate_python(allowed or {})
    except ValidationError as error:
        raise UsageError(
            f"Cannot read the allowed narrowing {allowed!r}: {error.errors()[0]['msg']}. "
            'Write it like a DOMAIN: {"K": {"multiple_of": 8}, "dtype": ["bfloat16"]}.'
        ) from None
    # A project's operator may have constraints, but no kernel file can declare them, so it has to do without.
    ranges.pop(CONSTRAINTS, None)
    domain = Domain(contract, target, ranges, workloads)
    if outside := [workload for workload in workloads or () if not matches(ranges, workload)]:
        raise UsageError(f"The allowed narrowing leaves out the workload {outside[0]}. Change one of the two.")
    return domain


def objection_to(narrowed: Mapping[str, Any], needed: Domain) -> str | None:
    """Why a verdict's `narrowed` is refused, if it is."""
    sizes = {dim.name for dim in needed.contract.dims}
    excess = {
        name: kept
        for name, kept in narrowed.items()
        if not Range.model_validate(kept).covers(needed.ranges[name], whole_numbers=name in sizes)
    }
    if not excess:
        return None
    allowed = f"only {json.dumps(needed.narrowed)} is" if needed.narrowed else "no narrowing is"
    return f"The kernel's DOMAIN narrows the contract to {json.dumps(excess)}, and {allowed} allowed."
