"""Sets a kernel against the roofline: measured where there is a device, and otherwise only as an estimate."""

from typing import Any

from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target
from tilewright.verifier.device.messages import Ceilings, Outcome
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import CODES, Fault
from tilewright.verifier.performance.advice import advise
from tilewright.verifier.performance.analysis import Analysis, analyse
from tilewright.verifier.simulation import Simulated
from tilewright.verifier.simulator import numbers
from tilewright.verifier.verdict import Estimate, Profile, Resources, WorkloadProfile

# Measured ceilings are what good library code reaches. Data sheets lie up to about 1.5 times higher.
_HEADROOM = 1.6
# So close to the roofline, there is nothing left to advise.
_AT_THE_LIMIT = 0.9


def _matrix_rate(contract: Contract, workload: Workload) -> int:
    """Ceilings are for 16 bits. Matrix units take factors stored in bytes, the first two inputs, twice as fast."""
    return 2 if all(numbers.bits(each.dtype_at(workload)) <= 8 for each in contract.inputs[:2]) else 1


def _roofline(
    contract: Contract, workload: Workload, bandwidth: float, tflops: float, spared: int = 0
) -> dict[str, float]:
    """Microseconds that each limit demands."""
    tflops *= _matrix_rate(contract, workload)
    compute = contract.flops_at(workload) / tflops / 1e6 if contract.matrix_units else 0.0
    return {"memory": (contract.bytes_at(workload) - spared) / bandwidth / 1e3, "compute": compute}


def _bound(limits: dict[str, float]) -> dict[str, Any]:
    return {"bound_by": max(limits, key=limits.__getitem__), "roofline_microseconds": round(max(limits.values()), 2)}


def _modelled(analysis: Analysis) -> Estimate | None:
    if (microseconds := analysis.microseconds()) is None:
        return None
    limits: dict[str, float] = {}
    for launch in analysis.estimates():
        limits |= {name: round(limits.get(name, 0) + time, 2) for name, time in launch.limits.items()}
    worst = max(limits, key=limits.__getitem__)
    return Estimate(microseconds=round(microseconds, 2), limited_by=worst, limits=limits, guessed=analysis.guessed)


def explained(static: WorkloadProfile, examination: Examination) -> WorkloadProfile:
    """With the model's time and the advice, where the lowered code can be followed."""
    contract, shape = examination.contract, static.shape
    if not (analysis := analyse(contract, shape, examination.program(shape), examination.artifact(shape))):
        return static
    advice = advise(contract, shape, analysis, str(examination.candidate.file.path))
    return static.model_copy(update={"estimate": _modelled(analysis), "advice": advice})


def estimate(
    contract: Contract, target: Target, workload: Workload, launches: list[Resources], simulated: Simulated | None
) -> WorkloadProfile:
    fields: dict[str, Any] = {}
    if target.peak:
        fields |= _bound(_roofline(contract, workload, target.peak.gigabytes_per_second, target.peak.matrix_tflops))
    if simulated and simulated.share:
        fields["counted_bytes"] = round(simulated.work.global_bytes / simulated.share)
        fields["counted_matrix_flops"] = round(simulated.work.matrix_flops / simulated.share)
    flops, traffic = contract.flops_at(workload), contract.bytes_at(workload)
    return WorkloadProfile(
        workload=workload.name, shape=workload.shape, flops=flops, bytes=traffic, launches=launches, **fields
    )


def measured(
    contract: Contract, workload: Workload, static: WorkloadProfile, outcome: Outcome, ceilings: Ceilings
) -> WorkloadProfile:
    time, rates = outcome.times[0], (ceilings.gigabytes_per_second, ceilings.tflops)
    # Outputs may still be in the cache when the clock stops.
    unwritten = min(sum(operand.bytes(workload) for operand in contract.results), ceilings.cache_bytes)
    limits = _roofline(contract, workload, *rates, unwritten)
    floor = max(limits.values()) / _HEADROOM
    if time.microseconds < floor:
        message = f"{time.microseconds} µs was measured, and this device needs at least {floor:.1f} µs for the work."
        raise Fault("impossible-time", message).at(workload.case(contract.values[0].name))
    bound = _bound(limits)
    best = min(outcome.peers, key=lambda name: outcome.peers[name].microseconds, default=None)
    figures: dict[str, Any] = {
        "time": time,
        "peers": outcome.peers,
        "absent_peers": outcome.absent_peers,
        "largest_errors": outcome.largest_errors,
        "best_peer": best,
        "speedup": best and round(outcome.peers[best].microseconds / time.microseconds, 3),
        "roofline_share": round(bound["roofline_microseconds"] / time.microseconds, 3),
        "copy_share": outcome.plain_copy and round(outcome.plain_copy.microseconds / time.microseconds, 3),
        "tflops": round(static.flops / time.microseconds / 1e6, 2),
        "gigabytes_per_second": round(static.bytes / time.microseconds / 1e3, 1),
    }
    if figures["roofline_share"] >= _AT_THE_LIMIT:
        figures["advice"] = [each for each in static.advice if each.code in CODES]
    return static.model_copy(update=bound | figures)


def measure(examination: Examination) -> None:
    """Makes the estimated profile a measured one, if the workloads were timed. They are the last that were run."""
    record, workloads = examination.record, examination.domain.workloads
    if (reply := record.timed) is None or reply.ceilings is None or record.profile is None or not workloads:
        return
    with record.stage("profile"):
        results = zip(workloads, record.profile.workloads, reply.outcomes[-len(workloads) :], strict=True)
        profiles = [measured(examination.contract, *result, reply.ceilings) for result in results]
    record.profile = Profile(
        kind="measured",
        device=reply.device,
        ceiling_gigabytes_per_second=reply.ceilings.gigabytes_per_second,
        ceiling_tflops=reply.ceilings.tflops,
        workloads=profiles,
    )
    record.outcomes["profile"] = "passed"
