"""A verdict as plain text, for a person or a model."""

import linecache
import math
import re
import textwrap

from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import Advice, Profile, Verdict, WorkloadProfile

_MUCH_TRAFFIC = 1.8
_ALSO = {"views": "as strided and offset views", "empty": "0"}


def as_text(verdict: Verdict) -> str:
    subject = f"{verdict.address} as {verdict.contract.name} on {verdict.target}"
    head = f"{verdict.status}: {subject}, evidence {verdict.evidence}" + " (imported)" * bool(
        verdict.imported and verdict.stages["run"] == "passed"
    )
    parts = [head, *(_finding(finding, verdict.kernel) for finding in verdict.findings)]
    parts.append("\n".join(coverage_lines(verdict)))
    return "\n\n".join(
        parts + ([profile_text(verdict.profile)] if verdict.profile and verdict.profile.workloads else [])
    )


def _finding(finding: Finding, kernel: str) -> str:
    lines, kernel = [finding.message], finding.file or kernel
    if finding.line:
        linecache.checkcache(kernel)
        lines.append(f"{finding.line} | {shortened(linecache.getline(kernel, finding.line), 200)}")
    if example := finding.counterexample:
        element = f", at {example.tensor}{list(example.index)}" if example.index is not None else ""
        lines += [f"counterexample: {example}{element}", *[f"replay: {example.replay}"] * bool(example.replay)]
    title = f"{finding.severity} {finding.code} {finding.where}".rstrip()
    return f"{title}\n" + textwrap.indent("\n".join(lines), "  ")


def coverage_lines(verdict: Verdict) -> list[str]:
    """The stages and, for an accepted kernel, the shapes and last the domain."""
    by_outcome = {o: [stage for stage, each in verdict.stages.items() if each == o] for o in ("passed", "failed")}
    lines = [f"{outcome}: {', '.join(stages)}" for outcome, stages in by_outcome.items() if stages]
    if there := verdict.imported:
        lines.append(f"imported: what a bundle showed on {there.device}, on {there.date}, with PyTorch {there.torch}")
    for reason in dict.fromkeys(verdict.skipped.values()):
        stages = ", ".join(stage for stage, each in verdict.skipped.items() if each == reason)
        lines.append(f"skipped: {stages} ({shortened(reason, 160)})")
    if verdict.status == "accepted":
        counts = {
            "simulated whole": sum(shape.simulated == "whole" for shape in verdict.shapes),
            "sampled": sum(shape.simulated == "sampled" for shape in verdict.shapes),
            "lowered": sum(shape.lowered for shape in verdict.shapes),
            "simulated as compiled": sum(shape.simulated_as_compiled for shape in verdict.shapes),
            "compiled": sum(shape.compiled for shape in verdict.shapes),
            "run": sum(shape.run for shape in verdict.shapes),
        }
        if verdict.simulator_checked_on is None and verdict.stages["run"] != "passed":
            lines.append(f"the simulator has never been held against real {verdict.target} hardware")
        lines.append(f"{verdict.cases} cases; shapes: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n))
        lines.append("domain: " + "; ".join(_range(name, each) for name, each in verdict.domain.items() if each))
    return lines


def _range(name: str, allowed: dict[str, int] | list[object]) -> str:
    if name in _ALSO and isinstance(allowed, list):
        return f"{' and '.join(map(str, allowed))} also {_ALSO[name]}"
    if isinstance(allowed, list):
        return ", ".join(map(str, allowed)) if name == "constraints" else f"{name} {' or '.join(map(str, allowed))}"
    step = f" in steps of {allowed['multiple_of']}" if "multiple_of" in allowed else ""
    return f"{name} {allowed.get('min', 1)} to {allowed.get('max')}{step}"


def profile_text(profile: Profile) -> str:
    title = "estimate, from the data sheet; nothing was timed"
    if profile.kind == "measured":
        title = f"measured on {profile.device}, where a copy reaches {profile.ceiling_gigabytes_per_second:.0f} GB/s "
        title += f"and a large matrix product {profile.ceiling_tflops:.0f} TFLOP/s" + "; imported" * profile.imported
    lines = [f"profile ({title})", *(f"  {each.workload}: {_workload(each)}" for each in profile.workloads)]
    absent = {name: why for each in profile.workloads for name, why in each.absent_peers.items()}
    lines += [f"  the peer {name} did not run: {shortened(why, 160)}" for name, why in absent.items()]
    return "\n".join(lines + _advice(profile))


def _advice(profile: Profile) -> list[str]:
    """Each remark once, with the figures of the first workload that it holds for."""
    remarks: dict[tuple[object, ...], tuple[Advice, dict[str, None]]] = {}
    for workload in profile.workloads:
        for each in workload.advice:
            key = each.code, each.line, *re.findall(r"(?:reads|writes) `\w+`", each.message)
            remarks.setdefault(key, (each, {}))[1][workload.workload] = None
    lines = [
        f"  {each.code}{f' at line {each.line}' if each.line else ''} ({'; '.join(workloads)}): {each.message}"
        for each, workloads in remarks.values()
    ]
    return ["what to try next", *lines] if lines else []


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def _workload(each: WorkloadProfile) -> str:
    facts = []
    if each.time:
        facts.append(f"{each.time.microseconds:.1f} µs ±{each.time.spread:.1%}")
        if peer := each.peers.get(each.best_peer or ""):
            facts.append(f"{each.speedup:.2f}× {each.best_peer}" + ", which waits for the host" * peer.waits_for_host)
        facts += [f"{_share(each.copy_share)} of a copy's bandwidth"] if each.copy_share else []
        facts.append(f"{_share(each.roofline_share or 0)} of the {each.bound_by} roofline")
    elif each.roofline_microseconds:
        least = f"{each.roofline_microseconds:.1f}" if each.roofline_microseconds >= 0.1 else "under 0.1"
        facts.append(f"at best {least} µs, bound by {each.bound_by}")
    if (model := each.estimate) and not model.guessed:
        if each.roofline_microseconds and not each.time:
            share = min(each.roofline_microseconds / model.microseconds, 1)
            facts.append(f"modelled at {model.microseconds:.1f} µs, {_share(share)} of that speed")
        facts.append(f"the model's main limit is {model.limited_by}")
    if each.counted_bytes and each.bound_by == "memory" and each.counted_bytes > _MUCH_TRAFFIC * each.bytes:
        facts.append(f"asks for {each.counted_bytes / each.bytes:.1f}× the least bytes")
    for launch in each.launches:
        blocks = f"{_counted(math.prod(launch.grid), 'block')} of " if launch.grid else ""
        used = f"{blocks}{_counted(launch.threads, 'thread')}, {launch.shared_bytes / 1024:.0f} KiB shared"
        if launch.registers:
            used += f", {launch.registers} registers, {launch.occupancy:.0%} occupancy"
        facts.append(used + (f", {launch.spill_bytes} bytes spilled" if launch.spill_bytes else ""))
    return "; ".join(facts)
