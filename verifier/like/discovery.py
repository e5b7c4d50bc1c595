"""`contracts new --like`: finds a trusted kernel's limits, outputs, windows and kinds of values, by trial."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tilewright.contracts.case import Attribute, Case, Shape
from tilewright.contracts.derived import declarations, sizes
from tilewright.contracts.derived.api import NewContract, as_recipe, described
from tilewright.contracts.derived.discovery import Discovered
from tilewright.contracts.derived.file import check_place
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.derived.values import KINDS
from tilewright.contracts.domain import Domain
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import as_tuple, exact
from tilewright.contracts.model import Contract
from tilewright.contracts.selftest import self_test, trial_cases
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.contracts.threads import one_thread
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.findings import Fault
from tilewright.verifier.like.contract import LikeContract, like, render, subject_of
from tilewright.verifier.like.reference import Reference
from tilewright.verifier.simulation import TooMuchWork, simulate

_MOST_OUTPUTS = 6
_USUAL_SIZES, _USUAL_COUNT = (128, 256, 64), 8
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_ROWS, _TILE, _COLUMNS = 8, 32, 256


def new_like(
    kernel: str,
    inputs: Sequence[str],
    out: str | Path,
    *,
    target: str = DEFAULT_TARGET,
    bind: str | Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
    in_place: Sequence[str] = (),
    attributes: Mapping[str, Attribute | Sequence[Attribute]] | None = None,
    constraints: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    workloads: Sequence[str] = (),
    name: str | None = None,
    force: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> NewContract:
    """Writes to `out` the contract of a wrapper, a jit kernel or a kernel file. The rest is as for `new_contract`."""
    file, out = KernelFile(kernel, bind), Path(out).expanduser().resolve()
    check_place(out, [file.path], force)
    name = name or (file.entry.function.partition(".")[0] if file.entry else file.path.stem)
    asked = as_recipe(inputs, in_place, attributes, dtypes, workloads, name, outputs=outputs, constraints=constraints)
    finder = _Finder(file, target, out, asked, progress)
    try:
        with one_thread():
            finder.fill_in(chosen_dtypes=bool(dtypes))
            progress("testing the contract")
            checks = self_test(finder.contract, handled=(Fault,))
    except Fault as fault:
        raise UsageError(finder.unfit(fault)) from None
    write_atomically(out, render(finder.reference, finder.subject, finder.recipe))
    return described(out, finder.contract, Discovered(finder.recipe, finder.notes), checks)


class _Finder:
    def __init__(self, file: KernelFile, target: str, out: Path, asked: Recipe, say: Callable[[str], None]) -> None:
        self.file, self.target, self.subject, self.asked, self.say = (
            file,
            load_target(target),
            subject_of(file, out),
            asked,
            say,
        )
        self.declared = [*map(declarations.operand, asked.inputs)]
        if not (dims := declarations.dimensions(self.declared, asked.attributes)):
            raise UsageError("No input has a dimension. Declare each tensor with named sizes, as in --input 'x[M,N]'.")
        if not file.entry and not asked.outputs and not any(each.in_place for each in self.declared):
            raise UsageError("A kernel file is given its outputs. Declare each, as in --output 'y[M,N]'.")
        self.recipe, self.notes, self._traces = asked, list[str](), dict[str, Any]()
        unknown = tuple(f"result_{place}[1]" for place in range(_MOST_OUTPUTS)) if file.entry else ()
        self.having(outputs=asked.outputs or unknown, counts=sizes.small_counts(self.declared, dims))

    def having(self, **changes: Any) -> None:
        self.recipe, earlier = self.recipe.model_copy(update=changes), getattr(self, "reference", None)
        self.reference = Reference(self.file, self.target)
        self.contract = like(self.reference, self.subject, self.recipe, "derived")
        if earlier and "outputs" not in changes:
            # What it has traced still holds.
            self.reference.candidate = earlier.candidate
        self.domain = Domain(self.contract)

    def unfit(self, fault: Fault) -> str:
        if fault.code == "not-shown":
            return fault.message
        where = f" at line {fault.place.line} of {Path(fault.place.file).name}" if fault.place else ""
        at = f" With {fault.case.shape}:" if fault.case else ""
        message = fault.message.partition(" If it is not meant")[0]
        advice = "Mend it, or say what it is meant for with --input, --output, --constraint, --dtype and --bind."
        return f"{self.reference.title} cannot be a reference: {fault.code}{where}.{at} {message} {advice}"

    def fill_in(self, chosen_dtypes: bool) -> None:
        self.say("tracing")
        base = self._first_shape(chosen_dtypes)
        self._find_limits(base)
        if not self.asked.outputs and self.file.entry:
            self.having(outputs=self._outputs(base))
        if not self.contract.has_dtype:
            self.having(dtypes=self.recipe.dtypes[:1])
        self.say("simulating")
        self.having(
            workloads=self.asked.workloads or {"first": ",".join(f"{n}={size}" for n, size in base.dims.items())}
        )
        self._as_written(self.domain.shape(base.dims).case("signed"))
        self._find_costs(base)
        self.having(windows=dict(self._windows()))
        largest = "1"
        for operand in self.contract.operands:
            largest = f"max({largest}, {'*'.join(f'({size})' for size in operand.shape)})"
        self.having(workloads=self.asked.workloads or sizes.built_in_workloads(self.domain, largest))
        self.having(values=tuple(KINDS))
        self.having(values=self._kinds())
        if not self.recipe.windows:
            self.notes.append(
                "No dimension parts all the results, so workloads are checked whole, and built-in ones are small."
            )

    def _trace(self, shape: Shape) -> Any:
        if str(shape) not in self._traces:
            try:
                self._traces[str(shape)] = json.loads(self.reference.candidate.retraced(shape))
            except Fault as fault:
                raise fault.at(shape.case("signed")) from None
        return self._traces[str(shape)]

    def _takes(self, shape: Shape) -> bool:
        try:
            return shape in self.domain and bool(self._trace(shape))
        except Fault as fault:
            if fault.code != "python-error":
                raise
            return False

    def _first_shape(self, chosen_dtypes: bool) -> Shape:
        """One that it takes. The dtypes that it refuses there are dropped."""
        wanted = [
            {dim.name: size if dim.tiled else _USUAL_COUNT for dim in self.contract.dims} for size in _USUAL_SIZES
        ]
        if self.asked.workloads:
            given = self.contract.workloads[0].dims
            wanted = [{name: min(size, wanted[0][name]) for name, size in given.items()}, given]
        for dtypes in [self.recipe.dtypes] + [("float32",)] * (not chosen_dtypes):
            self.having(dtypes=dtypes, workloads={})
            for shape in map(self.domain.shape, wanted):
                taken = [each for each in dtypes if self._takes(shape.model_copy(update={"dtype": each}))]
                if taken and (not chosen_dtypes or len(taken) == len(dtypes)):
                    self.notes += [f"It is for {' and '.join(taken)} alone."] * (taken != list(self.asked.dtypes))
                    self.having(dtypes=tuple(taken))
                    return self.domain.shape(shape.dims)
        self.having(dtypes=self.asked.dtypes)
        for turn in range(len(self.domain.dtypes)):
            self._trace(self.domain.shape(wanted[0], turn))
        raise UsageError(f"{self.reference.title} takes no shape that was tried. Give one with --shape.")

    def _find_limits(self, base: Shape) -> None:
        """What the code itself refuses is outside the contract. What it takes and gets wrong is a fault."""

        def takes(name: str, size: int) -> bool:
            shape = self.domain.shape(base.dims | {name: size}, keep=name)
            return self._takes(shape)

        for name, size in base.dims.items():
            step = next((each for each in _STEPS if each <= size and takes(name, size + each)), None)
            if step is None:
                rules = [
                    f"{name} in {tuple(each for each in (size // 2, size, 2 * size) if each and takes(name, each))}"
                ]
            else:
                least = next((each for each in _STEPS if step <= each < size and takes(name, each)), size)
                rules = [f"{name} % {step} == 0"] * (step > 1) + [f"{name} >= {least}"] * (least > step)
            self.notes += [f"`{self.reference.title}` fails unless {rule}, so that is a constraint." for rule in rules]
            self.having(constraints=(*self.recipe.constraints, *rules))

    def _outputs(self, base: Shape) -> tuple[str, ...]:
        shapes = [
            self.domain.shape(
                {
                    name: size * (1 + (place + turn) % 3) + 7 * turn * (place + 1)
                    for place, (name, size) in enumerate(base.dims.items())
                },
                turn,
            )
            for turn in range(max(3, self.domain.turns))
        ]
        seen = [
            (shape, [each for each in self._trace(shape)["outputs"] if each and each["memory"] >= len(self.declared)])
            for shape in shapes
        ]
        counts, known = {len(views) for _, views in seen}, [size for each in self.declared for size in each.shape]
        if len(counts) > 1 or not (max(counts) or any(each.in_place for each in self.declared)):
            raise UsageError(
                f"{self.reference.title} does not return the same new tensors on every call. Declare those that it is "
                "given to write with --output 'y[M,N]', and an input that it changes with --in-place."
            )
        found = []
        for place in range(count := counts.pop()):
            views = [(shape, each[place]) for shape, each in seen]
            axes = [
                sizes.size_formula([(shape, view["sizes"][axis]) for shape, view in views], known)
                for axis in range(len(views[0][1]["sizes"]))
            ]
            if None in axes or not axes:
                raise UsageError(
                    f"No formula fits the sizes of result {place}. Declare the outputs, as in --output 'y[M,N]'."
                )
            own = all(view["dtype"] == shape.dtype for shape, view in views) and any(
                not each.dtype for each in self.declared
            )
            title = "result" + str(place) * (count > 1)
            found.append(f"{title}{'' if own else ':' + views[0][1]['dtype']}[{','.join(map(str, axes))}]")
        return tuple(found)

    def _as_written(self, case: Case) -> None:
        """With every check of the simulator's, and held to the bound that comes from its own widened form."""
        try:
            self.reference.candidate.check(case.shape)
            simulate(self.reference.candidate.program(case), self.contract, case)
        except TooMuchWork:
            raise Fault("not-shown", f"{self.reference.title} is too much to simulate at {case.shape}.") from None
        except Fault as fault:
            raise fault.at(case) from None

    def _find_costs(self, base: Shape) -> None:
        def products(shape: Shape) -> list[int]:
            arrays = [each.numpy() for each in _inputs(self.contract, shape.case("signed"))]
            return [self.reference.program(shape).run(arrays, 0)[1].work.matrix_flops]

        if (first := products(base := self.domain.shape(base.dims)))[0]:
            doubled = {
                name: self.domain.shape(base.dims | {name: 2 * size}, keep=name) for name, size in base.dims.items()
            }
            ((product, factors),) = sizes.growth(base, first, {n: (s, products(s)) for n, s in doubled.items()}).items()
            self.having(flops=sizes.term(product, factors[0]), matrix_units=True)
        else:
            largest = max(self.contract.operands, key=lambda each: each.bytes(base))
            self.having(flops="*".join(each if each.isalnum() else f"({each})" for each in largest.shape))

    def _windows(self) -> Iterator[tuple[str, int]]:
        contract, flat = self.contract, len(self.contract.dims) == 1
        for dim in [dim for dim in contract.dims if any(dim.name in each.shape for each in contract.results)]:
            innermost = any(each.shape[-1] == dim.name and len(each.shape) > 1 for each in contract.results)
            usual = 1 if not dim.tiled else _TILE if contract.matrix_units else _COLUMNS if innermost or flat else _ROWS
            self.having(windows={dim.name: (size := dim.range.snap(usual) or usual)})
            if _is_separable(self.contract, dim.name):
                yield dim.name, size

    def _kinds(self) -> tuple[str, ...]:
        cases, kept, covered = trial_cases(self.contract), list[str](), set[str]()
        for name, kind in KINDS.items():
            self.say(f"trying {name} values")
            if kind.stands_in_for in covered or self._suits([case for case in cases if case.values == name]):
                kept += [name] * (kind.stands_in_for not in covered)
                covered.add(name)
        if not {"signed", "small"} & set(kept):
            raise UsageError(
                f"On ordinary inputs {self.reference.title} gives NaN, or results that float32 cannot bound. "
                "Give each input its range, as in 'p[M,N] in 0..1'."
            )
        return tuple(kept if any(each.is_float for each in self.declared) else kept[:1])

    def _suits(self, cases: list[Case]) -> bool:
        """Whether the results are defined, fit their dtypes and are bounded, and the kernel itself gets them."""
        contract = self.contract
        for case in cases:
            inputs = _inputs(contract, case)
            results = (side(inputs, case.fields()) for side in (self.reference.exact, self.reference.errors))
            for operand, want, error in zip(contract.results, *results, strict=True):
                if not (want.double().abs() <= FORMATS[operand.dtype_at(case)].largest).all() or error.isinf().any():
                    return False
            try:
                self._as_written(case)
            except Fault as fault:
                if fault.code != "wrong-value" or case.values == "signed":
                    raise
                self.notes.append(
                    f"On `{case.values}` values the kernel strays from its own exact result, so they are left out."
                )
                return False
        return True


def _inputs(contract: Contract, case: Case) -> list[torch.Tensor]:
    return [exact(each.whole()) for each in make_inputs(contract, case)]


def _is_separable(contract: Contract, name: str) -> bool:
    """Whether a window of the inputs, wherever it starts, gives that window of the results."""
    domain, window = Domain(contract), next(dim.window for dim in contract.dims if dim.name == name) or 1
    small = {dim.name: 24 if dim.tiled else dim.small for dim in contract.dims}
    for turn in range(0, domain.turns, max(2, len(domain.dtypes))):
        case = domain.shape(small | {name: 2 * window + 67}, turn, keep=name).case(contract.values[0].name)
        if (size := case.dims[name]) <= window:
            return False
        inputs = _inputs(contract, case)
        whole = as_tuple(contract.call(contract.reference, case, *inputs))
        for start in {min(3, size - window), size - window}:
            span = {name: range(start, start + window)}
            parts = [each[operand.slices(span)] for each, operand in zip(inputs, contract.inputs, strict=True)]
            try:
                found = as_tuple(contract.call(contract.reference, case, *parts))
            except (Fault, ValueError):
                return False
            for got, want, operand in zip(found, whole, contract.results, strict=True):
                want = want[operand.slices(span)].double()
                noise = 1e-12 * float(want.nan_to_num(0, 0, 0).abs().max())
                if got.shape != want.shape or not torch.allclose(got.double(), want, 1e-9, noise, True):
                    return False
    return True


def confirm_windows(contract: LikeContract) -> None:
    """After an edit to the file or the kernel: that nothing in the file would get a right port refused."""
    for dim in contract.dims:
        if dim.window and not _is_separable(contract, dim.name):
            message = f"The results of {contract.kernel.title} are no longer independent along {dim.name}. "
            raise Fault("not-shown", message + "Run `tilewright contracts new --like` again.")
