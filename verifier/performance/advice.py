"""What holds a launch back, and what its author can do about it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.verifier.findings import CODES
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Buffer, Launch, Place
from tilewright.verifier.ir.walk import calls
from tilewright.verifier.performance.analysis import Analysis
from tilewright.verifier.performance.estimate import LaunchEstimate, traffic_by_buffer
from tilewright.verifier.performance.registers import array_bytes
from tilewright.verifier.performance.remarks import REMARKS
from tilewright.verifier.performance.work import Traffic
from tilewright.verifier.verdict import Advice, Resources

# Less than this share of a launch's traffic is not worth a remark, nor is a limit below this share of the worst.
_NOTABLE, _NEAR_THE_LIMIT = 0.1, 0.5
_LEAST_TILE, _FEW_WARPS, _FEW_ROWS = 32, 8, 16
_FEW_SPILLED_BYTES = 16
# These rest on how often loops run.
_NEED_COUNTS = ("idle-last-wave", "low-occupancy", "exposed-latency", "repeated-traffic", "arithmetic")

# A code, where it applies, and the facts for its words.
Remark = tuple[str, Place | None, Mapping[str, object]]


@dataclass
class Subject:
    contract: Contract
    shape: Shape
    target: Target
    launch: Launch
    resources: Resources
    estimate: LaunchEstimate
    # Of the whole program.
    uses_matrix_units: bool

    @property
    def cores(self) -> int:
        return (self.target.peak and self.target.peak.cores) or 0

    def limited_by(self, *names: str) -> bool:
        """With no estimate, anything may be the limit."""
        limits = self.estimate.limits
        return not limits or max(limits[name] for name in names) >= _NEAR_THE_LIMIT * max(limits.values())

    @cached_property
    def sites(self) -> list[Traffic]:
        """The traffic of each source line, the dearest first. Unrolling and pipelining make several of one."""
        merged: dict[tuple[object, ...], Traffic] = {}
        for each in self.estimate.work.traffic:
            place = self.place_of(each)
            site = merged.setdefault(
                (each.memory.name, each.writes, place, each.width, each.guessed),
                replace(each, place=place, requests=0, needed=0, cost=0),
            )
            site.requests, site.needed, site.cost = (
                site.requests + each.requests,
                site.needed + each.needed,
                site.cost + each.cost,
            )
        return sorted((each for each in merged.values() if each.needed), key=lambda each: -each.cost)

    def streams(self, site: Traffic) -> bool:
        """Whether many of a warp's lanes have elements of their own. A broadcast can be neither wider nor denser."""
        return site.needed >= site.requests * site.width * self.target.warp / 4

    def notable(self, scope: str) -> list[Traffic]:
        least = _NOTABLE * self.estimate.work.cost(scope)
        return [each for each in self.sites if each.memory.scope == scope and each.cost >= least and not each.guessed]

    @cached_property
    def places(self) -> dict[tuple[str, bool, bool], list[Place]]:
        """By name, whether that is global, and whether it is written. A tile may be named like an operand."""
        found = defaultdict(list)
        for touch in touches(self.launch):
            for writes in (False,) * touch.reads + (True,) * touch.writes if touch.statement.place else ():
                found[touch.buffer.name, touch.buffer.scope == "global", writes].append(touch.statement.place)
        return found  # type: ignore[return-value]

    def place_of(self, traffic: Traffic) -> Place | None:
        """Lowering loses some statements' lines, so this is the next line of the source that makes such an access."""
        if not (known := self.places.get((traffic.memory.name, traffic.memory.scope == "global", traffic.writes))):
            return traffic.place
        line = traffic.place.line if traffic.place else 0
        return min(known, key=lambda place: (place.line < line, abs(place.line - line)))

    @cached_property
    def fragments(self) -> list[Buffer]:
        tiles = (each for each in self.launch.buffers if each.scope == "fragment")
        return sorted(tiles, key=array_bytes, reverse=True)

    def first_write(self, buffer: Buffer) -> Place | None:
        return next(iter(self.places.get((buffer.name, buffer.scope == "global", True), ())), buffer.place)


def _access(site: Traffic) -> str:
    return f"{'writes' if site.writes else 'reads'} `{site.memory.name}`"


def _tiles(it: Subject) -> Iterator[Remark]:
    work = it.estimate.work
    for tile in it.fragments:
        size, holders = math.prod(tile.static_shape or ()), work.holders.get(tile.name, 0)
        facts = {"size": size, "tile": tile.name, "threads": work.threads}
        if size >= _LEAST_TILE and holders == 1 and work.threads > 1:
            yield "one-thread-tile", it.first_write(tile), facts
        elif work.elements.get(tile.name, 0) >= size >= 2 * _LEAST_TILE and holders > 1:
            yield "replicated-tile", it.first_write(tile), facts


def _spills(it: Subject) -> Iterator[Remark]:
    spilled, largest = it.resources.spill_bytes, it.fragments[:1]
    # Without the compiler's report, only an excess well beyond the guess's error counts.
    if (spilled or 0) > _FEW_SPILLED_BYTES or (spilled is None and it.estimate.spilled_registers > 64):
        guess = f"has {it.estimate.work.live_bytes} bytes of arrays, more than its registers hold"
        what = f"spills {spilled} bytes to memory" if spilled else guess
        which = f", starting with `{largest[0].name}`" if largest else ""
        yield "spills", it.first_write(largest[0]) if largest else it.launch.place, {"what": what, "which": which}


def _grid(it: Subject) -> Iterator[Remark]:
    cores, blocks = it.cores, it.estimate.work.blocks
    if not cores or it.estimate.limited_by == "launching":
        return
    at_once = cores * it.estimate.resident
    used = blocks / (math.ceil(blocks / at_once) * at_once)
    if blocks < 0.75 * cores:
        yield "few-blocks", it.launch.place, {"blocks": blocks, "cores": cores}
    elif blocks > at_once and used < 0.7 and it.estimate.limited_by != "memory":
        yield "idle-last-wave", it.launch.place, {"blocks": blocks, "at_once": at_once, "used": used}


def _waiting(it: Subject) -> Iterator[Remark]:
    estimate, work = it.estimate, it.estimate.work
    scarce, warps = min(estimate.room, key=estimate.room.__getitem__), -(-work.threads // it.target.warp)
    # Asynchronous copies hide their own latency.
    waits = work.round_trips > work.asynchronous_trips and it.limited_by("latency")
    if waits and estimate.resident * warps <= _FEW_WARPS and work.blocks > it.cores * estimate.resident:
        remedy = {
            "threads": "Give a block more threads.",
            "shared memory": f"A block takes {it.resources.shared_bytes >> 10} KiB: use smaller tiles or more threads.",
            "registers": f"A thread takes about {estimate.registers}: give each thread less of the tile.",
        }[scarce]
        held = {"warps": estimate.resident * warps, "most": it.target.threads_per_core // it.target.warp}
        yield "low-occupancy", it.launch.place, held | {"scarce": scarce, "remedy": remedy}
    reads = [each for each in it.sites if each.memory.scope == "global" and not each.writes and not each.ahead]
    if reads and work.round_trips >= 8 and estimate.limited_by == "latency":
        yield "exposed-latency", reads[0].place, {"trips": work.round_trips, "access": _access(reads[0])}


def _accesses(it: Subject) -> Iterator[Remark]:
    for site in filter(it.streams, it.notable("global")):
        facts = {"access": _access(site), "used": site.needed / site.cost, "width": site.width}
        if site.cost > 2.5 * site.needed:
            if it.limited_by("memory", "latency", "L2", "shared memory and L1"):
                yield "uncoalesced-access", site.place, facts
        elif site.width <= 4 and it.limited_by("memory", "latency", "instructions", "shared memory and L1"):
            yield "narrow-access", site.place, facts
    for site in it.notable("shared"):
        if site.cost >= 1.9 * site.needed and it.limited_by("shared memory and L1", "latency"):
            yield "bank-conflicts", site.place, {"access": _access(site), "times": site.cost / site.needed}


def _repeated_traffic(it: Subject) -> Iterator[Remark]:
    asked, products = traffic_by_buffer(it.estimate.work), it.contract.matrix_units
    # Every matrix product reads its operands many times, which matters only once the cache cannot keep up.
    matters = it.estimate.limited_by == "L2" if products else it.limited_by("L2", "memory")
    for (memory, writes), size in asked.most_common(2):
        if matters and size >= max(1.8 * memory.bytes, asked.total() / 4) and not memory.stays_cached:
            site = next(each for each in it.sites if (each.memory, each.writes) == (memory, writes))
            facts = {"access": _access(site), "times": size / memory.bytes, "mebibytes": size / 2**20}
            remedy = "Use larger tiles." if products else "Keep it in a fragment or a shared tile."
            yield "repeated-traffic", site.place, facts | {"remedy": remedy}


def _arithmetic(it: Subject) -> Iterator[Remark]:
    work, contract = it.estimate.work, it.contract
    busiest, count = (work.instructions_by_place.most_common(1) or [(it.launch.place, 0)])[0]
    dense = contract.matrix_units and contract.flops_at(it.shape) >= _FEW_ROWS * contract.bytes_at(it.shape)
    if dense and not it.uses_matrix_units and it.limited_by("instructions", "latency", "shared memory and L1"):
        yield "no-tensor-cores", busiest, {}
    elif it.estimate.limited_by in ("instructions", "special functions"):
        yield "arithmetic", busiest, {"share": count / work.instructions}
    older = it.target.arch == "sm_90a" and work.warp_matrix_flops > work.warpgroup_matrix_flops
    if older and it.limited_by("tensor cores"):
        products = (statement.place for statement, call in calls(it.launch) if "gemm" in call.op)
        yield "no-wgmma", next(products, it.launch.place), {}


_RULES = (_tiles, _spills, _grid, _waiting, _accesses, _repeated_traffic, _arithmetic)


def advise(contract: Contract, shape: Shape, analysis: Analysis, path: str | None) -> list[Advice]:
    """The longest launch's first, in the order of `REMARKS`. A line is given only if it is in the file at `path`."""
    estimates, found = analysis.estimates(), []
    whole = 0 if analysis.guessed else analysis.microseconds() or 0
    matrix = any(each.work.warp_matrix_flops + each.work.warpgroup_matrix_flops for each in estimates)
    for number, estimate in sorted(enumerate(estimates), key=lambda entry: -(entry[1].microseconds or 0)):
        launch, resources, _ = analysis.launches[number]
        subject = Subject(contract, shape, analysis.program.target, launch, resources, estimate, matrix)
        remarks = [remark for rule in _RULES for remark in rule(subject)]
        remarks = [remark for remark in remarks if not (estimate.work.guessed and remark[0] in _NEED_COUNTS)]
        for code, place, facts in sorted(remarks, key=lambda remark: list(REMARKS).index(remark[0])):
            if code in CODES or (estimate.microseconds or 0) >= _NOTABLE * whole:
                (words, card), line = REMARKS[code], place.line if place and place.file == path else None
                found.append(Advice(code=code, message=words.format(**facts), launch=number, line=line, card=card))
    return found
