"""A project's table of operators by targets, as `verify` and `forge --all` print it with --json."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from tilewright.agent.result import Forged
from tilewright.evals.suites.report import Measure, Outcome, Result
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import Evidence, Status

# The worst first.
STATUSES: dict[Outcome, Status] = {"failed": "rejected", "unknown": "inconclusive", "passed": "accepted"}


class Standing(BaseModel, frozen=True):
    """One operator on one target. From `evidence` on, the fields are those of `Judged`, if it was judged."""

    status: Status
    detail: str
    kernel: str | None
    contract: str | None
    evidence: Evidence = "none"
    narrowed: dict[str, Any] = {}
    also: dict[str, list[str]] | None = None
    findings: list[Finding] = []
    imported: bool | None = None
    reference: str | None = None
    measures: list[Measure] = []


class Summary(BaseModel, frozen=True):
    status: Status
    operators: dict[str, dict[str, Standing]]


class PortingSummary(Summary, frozen=True):
    runs: dict[str, dict[str, Forged]]


def summarise(results: Sequence[Result]) -> Summary:
    operators: dict[str, dict[Any, Standing]] = {}
    for each in results:
        fields = dict(each.judged[0] if each.judged else {}) | dict(each) | {"status": STATUSES[each.outcome]}
        operators.setdefault(each.name, {})[each.target] = Standing.model_validate(fields)
    worst = next(status for outcome, status in STATUSES.items() if any(each.outcome == outcome for each in results))
    return Summary(status=worst, operators=operators)
