"""Findings, cards and targets as Markdown for an author."""

import json
from collections.abc import Sequence
from pathlib import Path

from tilewright.agent.job import Job
from tilewright.agent.record import without_folders
from tilewright.agent.reply import fenced
from tilewright.knowledge.card import Card
from tilewright.verifier.findings import CODES, Finding

_ABOUT_CARDS = "A `diff` in a card shows a mistake (-) and its fix (+), applied to the example above it."
# What a target holds for Tilewright's own use.
_NOT_LIMITS = {"name", "backend", "arch", "cards", "tilelang", "dialect", "torch_device", "kernel_folders", "dtypes"}
_NOT_LIMITS |= {"stand_in_dtype", "workload_elements", "peak", "simulator_checked_on", "sources"}
_NOT_LIMITS |= {"compile_options", "simulated", "adapter", "plug_in"}


def target_section(job: Job) -> str:
    target, needed = job.target, job.needed
    limits = target.model_dump(exclude=_NOT_LIMITS, exclude_none=True)
    lines = [
        f"`{target.name}`" + (f": {', '.join(target.cards)}" if target.cards else ""),
        f"Its dialect is `import {target.dialect} as T`",
        *(f"{name.replace('_', ' ')}: {value}" for name, value in limits.items() if value != {}),
        f"`dtype` is {' or '.join(needed.dtypes)}",
        f"The kernel's `DOMAIN` may be as narrow as `{json.dumps(needed.narrowed)}`, and no narrower."
        if needed.narrowed
        else "The kernel must cover the contract's whole domain, so it declares no `DOMAIN`.",
    ]
    if tuple(needed.workloads) != tuple(job.contract.workloads):
        lines += [f"A workload that replaces the contract's: {workload}" for workload in needed.workloads]
    return "# The target\n\n" + "\n".join(f"- {line}" for line in lines)


def finding_section(finding: Finding, kernel: Path, characters: int = 3000) -> str:
    lines = Path(finding.file or kernel).read_text(encoding="utf-8", errors="replace").split("\n")
    parts = [
        f"## {finding.code} ({finding.severity})",
        CODES[finding.code][1],
        fenced(without_folders(finding.message)[:characters], "text"),
    ]
    if finding.line and finding.line <= len(lines):
        parts += [
            f"{without_folders(finding.where).replace('at', 'At', 1)}:",
            fenced(lines[finding.line - 1].strip(), "text"),
        ]
    if example := finding.counterexample:
        element = example.model_dump(include={"tensor", "index", "got", "want", "bound"}, exclude_none=True)
        details = ", ".join(f"{name} {value}" for name, value in element.items())
        parts.append(f"Counterexample: `{example}`" + (f"; {details}." if details else "."))
    return "\n\n".join(parts)


def card_section(title: str, cards: Sequence[Card], above: Sequence[Card] = ()) -> str:
    shown = [f"## {card.title}\n\n{'See this card above.' if card in above else card.body.strip()}" for card in cards]
    return "\n\n".join([f"# {title}", _ABOUT_CARDS, *shown]) if shown else ""
