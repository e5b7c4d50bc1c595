"""Writes a kernel and its verdict as a FlashInfer-Trace solution and its traces."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target
from tilewright.evals.formats.flashinfer import KIND
from tilewright.evals.formats.imported import identifier, origin_of
from tilewright.kernels.shipping import ship
from tilewright.verifier.report import as_text
from tilewright.verifier.verdict import Verdict

_REFERENCE = "eager"


class Exported(BaseModel, frozen=True):
    # None unless the kernel was accepted.
    solution: Path | None
    # None unless it was timed too: the format has no status for "right, but not timed".
    traces: Path | None
    verdict: Verdict


def export_solution(
    kernel: Path | str,
    contract: Contract | str | Path,
    target: Target | str,
    root: Path | str,
    *,
    author: str = "tilewright",
    progress: Callable[[str], None] | None = None,
) -> Exported:
    """Adds to the trace set at `root`. A solution's name holds its kernel's hash, so another is never replaced."""
    contract, target, root = load_contract(contract), load_target(target), Path(root).expanduser().resolve()
    origin, _ = origin_of(contract, KIND)
    if not author.strip():
        raise UsageError("A solution needs an author. Give --author NAME.")
    shipped = ship(Path(kernel).expanduser().resolve(), contract, target, progress=progress)
    assert shipped.verdict
    verdict = shipped.verdict
    if shipped.kernel is None:
        return Exported(solution=None, traces=None, verdict=verdict)
    name, place = f"{contract.name}_{verdict.kernel_hash[:8]}", Path(identifier(author), identifier(origin["op_type"]))
    solution = {
        "name": name,
        "definition": origin["definition"],
        "author": author,
        "description": f"Accepted by Tilewright for {target.name}, with evidence {verdict.evidence}.",
        "spec": {
            "language": "tilelang",
            "target_hardware": list(target.cards or [target.name]),
            "entry_point": "main.py::entry",
            "dependencies": [f"tilelang=={verdict.tilelang}"],
            "destination_passing_style": False,
        },
        "sources": [{"path": "main.py", "content": shipped.kernel.read_text("utf-8") + _entry(contract, origin)}],
    }
    file = root / "solutions" / place / contract.name / f"{name}.json"
    write_atomically(file, json.dumps(solution, indent=2) + "\n")
    traces = root / "traces" / place / f"{contract.name}.jsonl"
    if lines := [json.dumps(each) for each in traces_of(verdict, contract, origin, name)]:
        earlier = traces.read_text("utf-8").splitlines() if traces.is_file() else []
        write_atomically(traces, "".join(f"{line}\n" for line in [*earlier, *lines]))
    return Exported(solution=file, traces=traces if lines else None, verdict=verdict)


def _entry(contract: Contract, origin: dict[str, Any]) -> str:
    """Takes the definition's arguments in its order."""
    given = [f"{each.name}.reshape({each.name}.shape or 1)" for each in contract.inputs]
    given += [f"{each.name}={each.name}" for each in contract.attributes if each.name in origin["arguments"]]
    names = [each.name for each in contract.outputs]
    results = [name + ".view(())" * scalar for name, scalar in zip(names, origin["scalar_outputs"], strict=True)]
    return (
        f"\n\ndef entry({', '.join(origin['arguments'])}):\n"
        f"    {', '.join(names)} = {contract.name}({', '.join(given)})\n"
        f"    return {', '.join(results)}\n"
    )


def traces_of(verdict: Verdict, contract: Contract, origin: dict[str, Any], solution: str) -> Iterator[dict[str, Any]]:
    profile = verdict.profile
    for each in profile.workloads if profile else ():
        reference, workload = each.peers.get(_REFERENCE), origin["workloads"].get(each.workload)
        if not (profile and each.time and each.largest_errors and reference and workload):
            continue
        yield {
            "definition": origin["definition"],
            "workload": workload,
            "solution": solution,
            "evaluation": {
                "status": "PASSED",
                "environment": {"hardware": profile.device, "libs": {"tilelang": verdict.tilelang}},
                "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
                "log": as_text(verdict),
                "correctness": {
                    "max_absolute_error": each.largest_errors[0],
                    "max_relative_error": each.largest_errors[1],
                    "extra": {
                        "judged_by": f"Tilewright's contract {contract.hash}, per element, on inputs that it drew",
                        "errors_measured_on": "one window of the outputs, against float64",
                    },
                },
                "performance": {
                    "latency_ms": each.time.microseconds / 1e3,
                    "reference_latency_ms": reference.microseconds / 1e3,
                    "speedup_factor": reference.microseconds / each.time.microseconds,
                },
            },
        }
