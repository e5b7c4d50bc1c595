"""Turns the mutation study's rows into its figures. What was not measured is counted as such, and nowhere else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from tilewright.evals.mutation.results import Row

USUAL_RULE = "one aligned shape, torch.rand in float16, five trials, allclose at rtol=atol=1e-2"


class Share(BaseModel):
    count: int
    of: int

    def __str__(self) -> str:
        return f"{self.count} of {self.of}" if self.of else "not measured"


class Survivor(BaseModel):
    row: Row
    # Empty if nothing speaks for it, or if the GPU did not accept it. Only identical code holds for every input.
    harmless_by: list[str]
    on_gpu: str | None


class Disagreement(BaseModel):
    without_gpu: Row
    on_gpu: Row


class Score(BaseModel):
    format: int = 1
    devices: list[str]
    mutants_that_trace: int
    mutants_that_do_not: int
    refused: int
    refused_by_code: dict[str, int]
    refused_by_operator: dict[str, Share]
    inconclusive: list[Row]
    survivors: list[Survivor]
    usual_rule: str = USUAL_RULE
    # Of the mutants that were refused with no GPU; and of those among them that the GPU ran and refused too.
    usual_passes_refused: Share
    usual_passes_wrong_on_gpu: Share
    right_accepted: dict[str, Share]
    right_not_accepted: list[Row]
    # By the verdict with no GPU, then by the GPU's.
    agreement: dict[str, dict[str, int]]
    agreeing: Share
    # Leaves out what the compiler refused, where the two verdicts have one source.
    agreeing_where_run: Share
    disagreements: list[Disagreement]
    errors: list[Row]


def _share(answers: Iterable[bool | None]) -> Share:
    measured = [each for each in answers if each is not None]
    return Share(count=sum(measured), of=len(measured))


def _survivor(row: Row, gpu: Row | None) -> Survivor:
    evidence: list[str] = [row.same] if row.same else []
    if gpu:
        evidence = [*evidence, "within-bound-on-gpu"] if gpu.status == "accepted" else []
    return Survivor(row=row, harmless_by=evidence, on_gpu=gpu.status if gpu else None)


def score(rows: Sequence[Row]) -> Score:
    judged = [row for row in rows if row.status not in ("error", "untraced")]
    simulated = [row for row in judged if row.phase == "simulate"]
    gpu = {row.id: row for row in judged if row.phase == "device"}
    mutants = [row for row in simulated if row.change]
    refused = [row for row in mutants if row.status == "rejected"]
    refused_on_gpu = [gpu[row.id] for row in refused if row.id in gpu]
    right = [row for row in judged if not row.change]
    pairs = [(row, gpu[row.id]) for row in simulated if row.id in gpu]
    by_operator, table = defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for row in mutants:
        by_operator[row.change.operator if row.change else ""].append(row.status == "rejected")
    for ours, theirs in pairs:
        table[ours.status][theirs.status] += 1
    return Score(
        devices=sorted({row.device for row in gpu.values() if row.device}),
        mutants_that_trace=len(mutants),
        mutants_that_do_not=sum(row.status == "untraced" for row in rows),
        refused=len(refused),
        refused_by_code=dict(Counter(str(row.code) for row in refused).most_common()),
        refused_by_operator={name: _share(answers) for name, answers in sorted(by_operator.items())},
        inconclusive=[row for row in mutants if row.status == "inconclusive"],
        survivors=[_survivor(row, gpu.get(row.id)) for row in mutants if row.status == "accepted"],
        usual_passes_refused=_share(row.usual_passes for row in refused_on_gpu),
        usual_passes_wrong_on_gpu=_share(
            row.usual_passes for row in refused_on_gpu if (row.status, row.stage) == ("rejected", "run")
        ),
        right_accepted={
            "with no GPU": _share(row.status == "accepted" for row in right if row.phase == "simulate"),
            "on the GPU": _share(row.status == "accepted" for row in right if row.phase == "device"),
            "by the usual rule": _share(row.usual_passes for row in right),
        },
        right_not_accepted=[row for row in right if row.status != "accepted"],
        agreement={ours: dict(theirs) for ours, theirs in table.items()},
        agreeing=_share(ours.status == theirs.status for ours, theirs in pairs),
        agreeing_where_run=_share(ours.status == theirs.status for ours, theirs in pairs if theirs.stage == "run"),
        disagreements=[Disagreement(without_gpu=a, on_gpu=b) for a, b in pairs if a.status != b.status],
        errors=[row for row in rows if row.status == "error"],
    )


def _named(row: Row) -> str:
    return f"{row.id} ({row.change})" if row.change else row.id


def _said(row: Row) -> str:
    # A traceback says most at its end.
    message = (row.message or "")[slice(-200, None) if row.status == "error" else slice(200)]
    words = [row.status, row.code, f"at {row.case}" if row.case else "", message and f"({message})"]
    return " ".join(" ".join(filter(None, words)).split())


def _listed(counts: dict[str, int] | dict[str, Share]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items()) or "none"


def as_text(score: Score) -> str:
    unexplained = sum(not each.harmless_by for each in score.survivors)
    tried_only = sum(bool(each.harmless_by) and "identical-code" not in each.harmless_by for each in score.survivors)
    lines = [
        f"Mutants that trace: {score.mutants_that_trace} ({score.mutants_that_do_not} more do not)",
        f"Refused with no GPU: {score.refused}",
        f"  by finding: {_listed(score.refused_by_code)}",
        f"  by operator: {_listed(score.refused_by_operator)}",
        f"Inconclusive: {len(score.inconclusive)}",
        f"Survivors: {len(score.survivors)}, of which {unexplained} not shown harmless",
        f"  harmless only on the values that were tried, and so to be read: {tried_only}",
        f"The usual rule ({score.usual_rule}) passes:",
        f"  of the refused mutants: {score.usual_passes_refused}",
        f"  of those that also ran wrong on the GPU: {score.usual_passes_wrong_on_gpu}",
        "Right kernels accepted: " + "; ".join(f"{how}: {share}" for how, share in score.right_accepted.items()),
        f"Agreement with the GPU ({', '.join(score.devices) or 'none'}): {score.agreeing}",
        f"  where a binary ran: {score.agreeing_where_run}",
        *(f"  {ours} with no GPU; on it: {_listed(theirs)}" for ours, theirs in score.agreement.items()),
    ]
    sections = {
        "Survivors": [
            f"{_named(each.row)}: {', '.join(each.harmless_by) or 'NOT SHOWN HARMLESS'}"
            for each in sorted(score.survivors, key=lambda each: each.harmless_by)
        ],
        "Inconclusive": [f"{_named(row)}: {_said(row)}" for row in score.inconclusive],
        "Right kernels not accepted": [f"{row.id}, {row.phase}: {_said(row)}" for row in score.right_not_accepted],
        "Disagreements": [
            f"{_named(each.on_gpu)}\n    no GPU: {_said(each.without_gpu)}\n    GPU: {_said(each.on_gpu)}"
            for each in score.disagreements
        ],
        "Could not be judged": [f"{_named(row)}, {row.phase}: {_said(row)}" for row in score.errors],
    }
    for title, entries in sections.items():
        lines += ["", f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
    return "\n".join(lines)
