"""`tilewright.verify`, `forge` and `ask`. They take what the commands take: names, paths, and shapes as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case, parse_workloads
from tilewright.contracts.errors import UsageError
from tilewright.verifier import pipeline
from tilewright.verifier.devices import target_or_default
from tilewright.verifier.entry import read_entry, split_address

if TYPE_CHECKING:
    from tilewright.agent.result import Forged
    from tilewright.contracts.model import Contract
    from tilewright.knowledge.search import Answer
    from tilewright.verifier.findings import Counterexample
    from tilewright.verifier.verdict import Evidence, Verdict


def verify(
    kernel: str | Path,
    contract: str | Path | Contract,
    target: str | None = None,
    *,
    shapes: Sequence[str] = (),
    effort: str = "default",
    require: Evidence | None = None,
    schedule: dict[str, Any] | None = None,
    case: str | Counterexample | None = None,
    domain: str | Mapping[str, Any] | None = None,
    bind: str | Mapping[str, Any] | None = None,
    views: Sequence[str] = (),
    empty: Sequence[str] = (),
    device: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Verdict:
    """Judges a kernel file, or existing code named as FILE.py:function, on `target`: by default this machine's GPU.

    `shapes`, each as "M=64,N=4096", replace the contract's workloads, and `domain` narrows the contract's domain.
    With less evidence than `require`, the verdict is inconclusive. `schedule` overrides build's schedule parameters.
    `case` replays a finding's counterexample, and can refuse but never accept. For existing code, `bind` says what
    its parameters get, `views` which inputs may be strided or offset, and `empty` which dimensions may be 0.
    With `device` off, a GPU that is there is left alone. `progress` is called with the name of each step.
    """
    if not isinstance(kernel, str | Path):
        raise UsageError('A kernel is traced in a sandbox, from its file. Name it as "FILE.py:function".')
    operator, entry = load_contract(contract), read_entry(split_address(kernel)[1], bind, views, empty)
    return pipeline.verify(
        kernel,
        operator,
        target_or_default(target),
        workloads=parse_workloads(listed(shapes), operator),
        effort=effort,
        require=require,
        schedule=schedule,
        case=parse_case(str(case), entry.widened(operator) if entry else operator) if case else None,
        domain=domain,
        bind=bind,
        views=views,
        empty=empty,
        device=device,
        progress=progress,
    )


def forge(
    contract: str | Path | Contract,
    target: str | None = None,
    *,
    shapes: Sequence[str] = (),
    fresh: bool = False,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Forged:
    """Gets a kernel from `model`, or with none from the library, and writes it to `out` if the verifier accepts it.

    `options` are named after the flags of `tilewright forge`, with `start` for --from and `start_target` for
    --from-target. If the same call was cut short, it goes on from there, unless `fresh` is set.
    """
    from tilewright.agent.forge import forge

    if "workloads" in options:
        raise UsageError('Give workloads as `shapes`, as in shapes=["M=64,N=4096"].')
    workloads = parse_workloads(listed(shapes), operator := load_contract(contract))
    return forge(operator, target_or_default(target), workloads=workloads, fresh=fresh, progress=progress, **options)


def ask(text: str, *, limit: int = 3, backend: str | None = None, kind: str | None = None) -> Answer:
    """The best cards for a question, an API name or a pasted error, as `cards`. `notes` says what limits them."""
    from tilewright.knowledge.search import ask

    return ask(text, limit=limit, backend=backend, kind=kind)


def listed(texts: Sequence[str]) -> Sequence[str]:
    """One text alone is a list of one, and not of its letters."""
    return [texts] if isinstance(texts, str) else texts
