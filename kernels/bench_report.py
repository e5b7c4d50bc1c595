"""What a benchmark found: each kernel's profile, the means over them, and the table."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Literal

from pydantic import BaseModel, computed_field

from tilewright.kernels.export import Row
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import Evidence, Profile, Status, WorkloadProfile

HEADER = ("operator", "workload", "µs", "best peer", "its µs", "ratio", "of the roofline", "of a copy")


class Benched(BaseModel, frozen=True):
    """One verdict. Its times, its peers' times and its ceilings come from one process."""

    contract: str
    kernel: str
    # Covers the kernel, its tuned rows, the contract, the workloads and TileLang's version.
    key: str
    status: Status
    evidence: Evidence
    findings: list[Finding]
    tuned: list[Row]
    peer_kinds: dict[str, str]
    profile: Profile | None
    seconds: float

    def kind_of(self, peer: str) -> str:
        """On the processor, peers are plain PyTorch under other names."""
        return self.peer_kinds.get(peer, "eager")


class Mean(BaseModel, frozen=True):
    """Of the best peer's time over the kernel's."""

    geometric_mean: float
    lowest: float
    workloads: int


class Bench(BaseModel, frozen=True):
    """With `kind` estimate nothing ran: the profiles hold resources and a data sheet's roofline, and no times."""

    format: Literal[1] = 1
    target: str
    device: str | None
    kernels: list[Benched]
    # The contracts that the run has not reached.
    pending: list[str]

    def timed(self) -> Iterator[tuple[Benched, WorkloadProfile]]:
        profiles = ((each, each.profile) for each in self.kernels if each.profile)
        return ((each, workload) for each, profile in profiles for workload in profile.workloads if workload.time)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> Literal["estimate", "measured"]:
        return "measured" if any(self.timed()) else "estimate"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def means(self) -> dict[str, Mean]:
        """Against the best of any kind, and against the best of each kind over the workloads that have one."""
        ratios: dict[str, list[float]] = {"any": [], "vendor": [], "compiled": [], "eager": []}
        for each, workload in self.timed():
            for kind, found in ratios.items():
                peers = [time for name, time in workload.peers.items() if kind in ("any", each.kind_of(name))]
                if peers and workload.time:
                    found.append(min(time.microseconds for time in peers) / workload.time.microseconds)
        return {
            kind: Mean(
                geometric_mean=round(geometric_mean(found), 3), lowest=round(min(found), 3), workloads=len(found)
            )
            for kind, found in ratios.items()
            if found
        }


def rows(report: Bench) -> Iterator[tuple[str, ...]]:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    for each in report.kernels:
        if not each.profile:
            yield each.contract, f"{each.status}: no figures", *[""] * (len(HEADER) - 2)
        for workload in each.profile.workloads if each.profile else ():
            peer, time = workload.peers.get(workload.best_peer or ""), workload.time
            yield (
                each.contract,
                workload.workload,
                f"{time.microseconds:.1f}" if time else cell(workload.roofline_microseconds, "at best {:.1f}"),
                f"{workload.best_peer} (waits for the host)"
                if peer and peer.waits_for_host
                else workload.best_peer or "",
                cell(peer.microseconds if peer else None, "{:.1f}"),
                cell(workload.speedup, "{:.2f}×"),
                cell(workload.roofline_share, "{:.0%}"),
                cell(workload.copy_share, "{:.0%}"),
            )


def summary(report: Bench) -> list[str]:
    lines = [f"Measured on {report.device}." if report.kind == "measured" else "An estimate: nothing was timed."]
    lines += [
        f"Against the best peer{f' of the {kind} kind' * (kind != 'any')}: geometric mean {mean.geometric_mean:.2f}×, "
        f"lowest {mean.lowest:.2f}×, over {mean.workloads} workloads."
        for kind, mean in report.means.items()
    ]
    absent = {(each.contract, name): why for each, w in report.timed() for name, why in w.absent_peers.items()}
    lines += [f"{contract}: the peer {name} did not always run. {why}" for (contract, name), why in absent.items()]
    for each in report.kernels:
        lines += [f"{each.contract}: {found.message}" for found in each.findings if found.severity != "warning"]
    return lines + [f"Not reached: {', '.join(report.pending)}. Run it again to go on."] * bool(report.pending)


def markdown(report: Bench) -> str:
    def plain(text: str) -> str:
        return "".join(f"\\{sign}" if sign in "\\`*<[|" else sign for sign in " ".join(text.split()))

    table = [f"| {' | '.join(map(plain, row))} |" for row in (HEADER, ("---",) * len(HEADER), *rows(report))]
    return "\n".join([*(f"- {plain(line)}" for line in summary(report)), "", *table, ""])
