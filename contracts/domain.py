"""The shapes that a kernel answers for: the contract's, cut down by the target and by the kernel's own `DOMAIN`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.contracts import formula
from tilewright.contracts.case import LAYOUTS, Attribute, Case, Shape
from tilewright.contracts.dtypes import dtype_name
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.ranges import Range, matches
from tilewright.contracts.targets import Target
from tilewright.contracts.workloads import cut_down

Setting = dict[str, Attribute]
# How far from a wanted size to look for one that meets a constraint.
_SEARCH, _DOUBLINGS = 64, 20
# In a narrowing, the name under which further constraints are listed.
CONSTRAINTS = "constraints"


class Domain:
    def __init__(
        self,
        contract: Contract,
        target: Target | None = None,
        narrowing: Mapping[str, Range] | None = None,
        workloads: Sequence[Workload] | None = None,
    ) -> None:
        self.contract = contract
        offered = self.dtypes = _dtypes_on(contract, target)
        full = {dim.name: dim.range for dim in contract.dims} | {each.name: each.range for each in contract.attributes}
        full["dtype"] = Range(values=tuple(self.dtypes))
        self.ranges = dict(full)
        narrowing = dict(narrowing or {})
        rules = [str(rule) for rule in narrowing.pop(CONSTRAINTS, Range()).values or ()]
        self.constraints = [*contract.constraints, *rules]
        for name, allowed in narrowing.items():
            if name not in full:
                raise unknown(f"dimension or attribute of {contract.name} called", name, full)
            self.ranges[name] = full[name] & allowed
        self.narrowed: dict[str, Any] = {
            name: kept.model_dump() for name, kept in self.ranges.items() if kept != full[name]
        }
        self.narrowed |= {CONSTRAINTS: rules} if rules else {}
        self.dtypes = [dtype for dtype in self.dtypes if dtype in self.ranges["dtype"]]
        if offered and not self.dtypes and (wanted := narrowing["dtype"].values):
            if wanted[0] not in contract.dtypes:
                raise UsageError(other_dtype(contract, str(wanted[0])))
            raise UsageError(f"{contract.name} takes {' or '.join(offered)} on this target, and not {wanted[0]}.")
        self.options = {option.name: self._tried(option.name, option.tried) for option in contract.attributes}
        self.settings, covering = self._settings()
        # After this many turns, each dtype has met each value of each attribute.
        self.turns = max(2, len(self.dtypes)) * covering
        if not self.dtypes or not self.settings:
            raise UsageError(f"No shape of {contract.name} lies within {self.narrowed or 'what this target supports'}.")

        small = target and target.workload_elements
        own = cut_down(Domain(contract), small) if small else contract.workloads
        self.asked = workloads
        if stranger := next((w for w in workloads or () if w.dtype not in (*contract.dtypes, *offered)), None):
            raise UsageError(f"{contract.name} takes {' or '.join(offered)} on this target, and not {stranger.dtype}.")
        asked = own if workloads is None else workloads
        usual = target.stand_in_dtype if target and target.stand_in_dtype in self.dtypes else self.dtypes[0]
        retyped = [w if w.dtype in self.dtypes else w.model_copy(update={"dtype": usual}) for w in asked]
        self.workloads = [workload for workload in retyped if workload in self]
        largest = {d.name: max(w.dims[d.name] for w in (*own, *asked)) for d in contract.dims}
        self.reach = {name: self.ranges[name].snap(size) or size for name, size in largest.items()}

    def _tried(self, name: str, usual: tuple[Attribute, ...]) -> list[Attribute]:
        allowed = self.ranges[name]
        limits = [limit for limit in (allowed.min, allowed.max) if limit is not None]
        return [value for value in usual if value in allowed] or [v for v in allowed.values or limits if v in allowed]

    def _settings(self) -> tuple[list[Setting], int]:
        """The attributes' valid combinations, led by a few that hold every value; and how many those are."""
        every = [dict(zip(self.options, row, strict=True)) for row in itertools.product(*self.options.values())]
        rest = [setting for setting in every if self.nearest({}, attributes=setting) is not None]
        leading: list[Setting] = rest[:1]
        pairs = {pair for setting in rest for pair in setting.items()}
        while unseen := pairs.difference(*(setting.items() for setting in leading)):
            leading.append(max(rest, key=lambda setting: len(unseen & setting.items())))
        return leading + [setting for setting in rest if setting not in leading], len(leading)

    def shape(self, wanted: Mapping[str, int], turn: int = 0, keep: str | None = None) -> Shape:
        """A valid shape near the wanted sizes. `turn` rotates through the dtypes and the attributes."""
        attributes = self.settings[turn // max(2, len(self.dtypes)) % len(self.settings)]
        dims = self.nearest(wanted, keep, attributes) or self.nearest({}, None, attributes) or {}
        return Shape(dims=dims, attributes=attributes, dtype=self.dtypes[turn % len(self.dtypes)])

    def __contains__(self, shape: Shape) -> bool:
        zeros = [name for name in self.contract.empty if shape.dims.get(name) == 0]
        ranges = {name: allowed for name, allowed in self.ranges.items() if name not in zeros}
        try:
            return matches(ranges, shape) and not self._broken(shape.fields())
        except formula.NoValue:
            return False

    def _broken(self, fields: Mapping[str, Attribute]) -> list[str]:
        return [rule for rule in self.constraints if not formula.evaluate(rule, fields)]

    def nearest(
        self, wanted: Mapping[str, int], keep: str | None = None, attributes: Setting | None = None
    ) -> dict[str, int] | None:
        """Valid sizes close to the wanted ones (1 where not given), moving `keep` last."""
        setting, dims = self.settings[0] if attributes is None else attributes, {}
        for dim in self.contract.dims:
            size = self.ranges[dim.name].snap(wanted.get(dim.name, 1))
            if size is None:
                return None
            dims[dim.name] = size
        while broken := self._broken(dims | setting):
            moves = (moved for rule in broken for moved in self._moves(dims, setting, rule, keep))
            better = next((moved for moved in moves if len(self._broken(moved | setting)) < len(broken)), None)
            if better is None:
                return None
            dims = better
        return dims

    def _moves(self, dims: dict[str, int], setting: Setting, rule: str, keep: str | None) -> Iterator[dict[str, int]]:
        involved = formula.names(rule)
        others = [size for size in map((dims | setting).get, involved) if type(size) is int and size > 0]
        for name in sorted((name for name in involved if name in dims), key=lambda name: name == keep):
            now = dims[name]
            nearby = [now + sign * step for step in range(1, _SEARCH) for sign in (1, -1)]
            multiples = [-(-now // other) * other for other in others]
            scaled = [size for power in range(1, _DOUBLINGS) for size in (now >> power, now << power)]
            for wanted in nearby + sorted(others + multiples, key=lambda size: abs(size - now)) + scaled:
                if wanted > 0 and (size := self.ranges[name].snap(wanted)) is not None:
                    yield dims | {name: size}

    def describe(self) -> dict[str, Any]:
        """What a verdict covers. Sizes stop at the largest workload's, since nothing larger is tried."""
        tested = self.ranges | {name: self.ranges[name] & Range(max=size) for name, size in self.reach.items()}
        tested |= {name: Range(values=tuple(values)) for name, values in self.options.items()}
        return {name: kept.model_dump() for name, kept in tested.items()} | {CONSTRAINTS: self.constraints}


def other_dtype(contract: Contract, dtype: str) -> str:
    return (
        f"{contract.name} takes {' or '.join(contract.dtypes)}, and not {dtype}. For that, make a contract from a "
        f"PyTorch function: `tilewright contracts new FILE.py:FUNCTION --input ... --dtype {dtype} --out CONTRACT.py`."
    )


def _dtypes_on(contract: Contract, target: Target | None) -> list[str]:
    """A dtype that the target lacks is left out, or gives way to the target's stand-in."""
    kept = (dtype if target is None or dtype in target.dtypes else target.stand_in_dtype for dtype in contract.dtypes)
    return list(dict.fromkeys(filter(None, kept)))


def parse_case(text: str, contract: Contract) -> Case:
    """Reads `M=4,N=65,dtype=bf16,values=tiny,seed=3`. Only the dimensions are required."""
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    given = {name.strip(): value.strip() for name, _, value in pairs}
    dims, options = [dim.name for dim in contract.dims], {option.name: option for option in contract.attributes}
    known = [*dims, *options, "dtype", "values", "seed", *["layout"] * bool(contract.views)]
    if stranger := next((name for name in given if name not in known), None):
        raise unknown(f"field of a {contract.name} shape called", stranger, known)
    if missing := [name for name in dims if name not in given]:
        example = ",".join(f"{name}={size}" for name, size in contract.workloads[0].dims.items())
        raise UsageError(f"{text!r} gives no {' or '.join(missing)}. Write every dimension, as in {example}.")
    kinds = [values.name for values in contract.values]
    if given.get("values", kinds[0]) not in kinds:
        raise unknown("kind of values", given["values"], kinds)
    if (layout := given.get("layout") if contract.views else None) not in (None, *LAYOUTS):
        raise unknown("layout", str(layout), LAYOUTS)
    case = Case(
        layout=layout,
        dims={name: read_field(name, given[name], 1) for name in dims},
        attributes={name: read_field(name, given.get(name), option.tried[0]) for name, option in options.items()},
        dtype=dtype_name(given.get("dtype", Domain(contract).workloads[0].dtype)),
        values=given.get("values", kinds[0]),
        seed=abs(read_field("seed", given.get("seed"), 0)),
    )
    # Float32 may stand in for the contract's dtypes, which only the target can tell.
    usual = case.model_copy(update={"dtype": contract.dtypes[0]}) if case.dtype == "float32" else case
    if usual not in (domain := Domain(contract)):
        rules = {name: allowed.model_dump() for name, allowed in domain.ranges.items()}
        raise UsageError(
            f"{case.shape} is not valid for {contract.name}, which needs {[rules, *contract.constraints]}."
        )
    return case


def parse_workloads(texts: Sequence[str] | None, contract: Contract) -> list[Workload] | None:
    """Shapes that a user gives in place of the contract's workloads, or None if there are none."""
    parsed = [parse_case(text, contract).shape for text in texts or ()]
    return [Workload(name=str(shape), **shape.model_dump()) for shape in dict.fromkeys(parsed)] or None


def read_field(name: str, text: str | None, like: Any) -> Any:
    if text is None:
        return like
    try:
        if isinstance(like, bool):
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        return type(like)(text)
    except (KeyError, ValueError):
        raise UsageError(f"Cannot read {name}={text!r}. Give a value such as {name}={like}.") from None
