"""A kernel file, seen only through the sandbox."""

import ast
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tilewright.contracts.case import Shape
from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import parsed
from tilewright.contracts.model import Contract
from tilewright.contracts.ranges import Range, matches
from tilewright.contracts.spellings import Conditions
from tilewright.contracts.targets import TARGETS, Target
from tilewright.verifier import sandbox
from tilewright.verifier.backends import backend_for
from tilewright.verifier.compiler_text import shortened, warnings_in
from tilewright.verifier.dialects import check_dialect
from tilewright.verifier.entry import read_entry, require_build, split_address
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Place
from tilewright.verifier.ir.reader import read
from tilewright.verifier.program import Program
from tilewright.verifier.source import kernel_hash, read_source
from tilewright.verifier.static import checks

TRACE_SECONDS = 20.0
_MOST_ROWS = 64
_JOBS = "tilewright.verifier.jobs"
# What `build` may ask about the target, and the field of `Target` that answers.
_TARGET_FACTS = {"target": "name", "target_shared_bytes": "shared_bytes_per_block", "target_warp": "warp"}


def target_facts(target: Target) -> dict[str, Any]:
    return {name: getattr(target, field) for name, field in _TARGET_FACTS.items()}


class Declarations(BaseModel, frozen=True, extra="forbid"):
    """What a kernel file says about itself."""

    parameters: list[str]
    defaults: dict[str, Any]
    space: dict[str, list[Any]] = {}
    dynamic: list[str] = []
    domain: Conditions = {}
    pass_configs: dict[str, Any] = {}
    schedules: list[tuple[Conditions, dict[str, Any]]] = []

    def rows_on(self, target: Target) -> list[tuple[dict[str, Range], dict[str, Any]]]:
        """The rows of `SCHEDULES` that apply on a target, each with its conditions on the shape."""
        return [
            ({name: allowed for name, allowed in when.items() if name != "target"}, schedule)
            for when, schedule in self.schedules
            if "target" not in when or target.name in when["target"]
        ]

    def schedule_at(self, shape: Shape, target: Target) -> dict[str, Any]:
        return next((schedule for when, schedule in self.rows_on(target) if matches(when, shape)), {})

    def default_schedule(self, contract: Contract) -> dict[str, Any]:
        given = {*contract.workloads[0].fields(), *_TARGET_FACTS}
        return {name: value for name, value in self.defaults.items() if name not in given}


class KernelFile:
    """A file that defines `build`; or, as FILE.py:function, a kernel or a wrapper in existing code."""

    def __init__(
        self,
        path: str | Path,
        bind: str | Mapping[str, Any] | None = None,
        views: Sequence[str] = (),
        empty: Sequence[str] = (),
    ) -> None:
        path, function = split_address(path)
        self.path, self.entry = path.expanduser().resolve(), read_entry(function, bind, views, empty)
        if function and not self.path.is_file():
            raise UsageError(f"There is no file at {self.path}. Give the path of the one that defines `{function}`.")
        self.source = read_source(self.path)
        self.warnings: list[str] = []
        # What tracing a wrapper left untried, and the contract's attributes that it was not given.
        self.notes: dict[str, None] = {}
        self.unbound: list[str] = []

    @property
    def address(self) -> str:
        return f"{self.path}:{self.entry.function}" if self.entry else str(self.path)

    @cached_property
    def hash(self) -> str:
        return kernel_hash(self.path, self.source + (self.entry.model_dump_json() if self.entry else ""))

    def held_to(self, contract: Contract) -> Contract:
        """`build` describes its own tensors, which are whole and contiguous."""
        return self.entry.widened(contract) if self.entry else contract.model_copy(update={"views": (), "empty": ()})

    def place(self, line: Any) -> Place | None:
        return Place(str(self.path), line) if type(line) is int and 0 < line <= self.source.count("\n") + 1 else None

    def place_in_package(self, place: Any) -> Place | None:
        """A file and a line that the candidate's process reported, if that is one of its own files."""
        match place:
            case (str(file), int(line)) if Path(file) in self.sources and line > 0:
                return Place(file, line)
        return None

    @cached_property
    def sources(self) -> tuple[Path, ...]:
        return sandbox.readable_sources(self.path)

    def ask(self, job: str, **payload: Any) -> dict[str, Any]:
        """The reply comes from a process that ran the candidate's code, so it may be anything at all."""
        payload |= {"path": str(self.path), "source": self.source}
        # A package may take as long again to import.
        seconds, what = (2 * TRACE_SECONDS, "A wrapper") if self.entry else (TRACE_SECONDS, "`build`")
        request = sandbox.Job(job, payload, seconds, readable=self.sources, urgent=True)
        result = sandbox.submit(request).result()
        if result.end in ("timeout", "memory"):
            limit = f"{seconds:g} s" if result.end == "timeout" else "its memory"
            raise Fault("timeout", f"Tracing ran past {limit}. {what} should only describe the kernel.")
        if result.end != "returned" or not isinstance(result.value, dict):
            raise Fault("python-error", f"The tracing process ended without a kernel: {shortened(result.error)}")
        if "error" in result.value:
            raise Fault("python-error", shortened(str(result.value["error"])), self.place(result.value.get("line")))
        self.warnings += [each for each in warnings_in(result.log) if each not in self.warnings]
        return result.value

    @cached_property
    def declarations(self) -> Declarations:
        require_build(self.address)
        if (declared := self.ask(f"{_JOBS}:declarations").get("declared")) is None:
            message = "The file defines no function `build`. It must return a `T.prim_func`. "
            message += "To verify a jit kernel or a wrapper, name it as FILE.py:function."
            if addresses := ", ".join(f"{self.path.name}:{name}" for name in self._functions()):
                message += f" It has: {shortened(addresses, 400)}."
            raise Fault("bad-kernel-file", message)
        try:
            found = Declarations.model_validate(declared)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            name = where.partition(".")[0].upper()
            raise Fault(
                "bad-kernel-file", f"{name} is malformed at {where}: {problem['msg']}.", self.line_of(name)
            ) from None
        for named in (when["target"] for when, _ in found.schedules if "target" in when):
            if not named.values or not set(named.values) <= set(TARGETS):
                message = f"SCHEDULES names the target {named.model_dump()}, and may name only: {', '.join(TARGETS)}."
                raise Fault("bad-kernel-file", message, self.line_of("SCHEDULES"))
        return found

    def _functions(self) -> list[str]:
        """Those that it defines at its top level, the public ones first."""
        names = [each.name for each in parsed(self.path).body if isinstance(each, ast.FunctionDef)]
        return sorted(dict.fromkeys(names), key=lambda name: name.startswith("_"))

    def line_of(self, start: str) -> Place | None:
        lines = enumerate(self.source.splitlines(), 1)
        return self.place(next((number for number, line in lines if line.startswith(start)), None))


class Candidate:
    """A kernel file held to one contract on one target. It traces each distinct set of arguments once."""

    def __init__(self, file: KernelFile, contract: Contract, target: Target, schedule: dict[str, Any] | None) -> None:
        self.file, self.contract, self.target, self.schedule = file, contract, target, schedule
        check_dialect(file.path, file.source, target)
        self.declared = file.declarations
        self._programs: dict[str, Program] = {}
        self._check_declarations()

    def _check_declarations(self) -> None:
        declared, dims = self.declared, [dim.name for dim in self.contract.dims]
        fields = [*dims, *(option.name for option in self.contract.attributes), "dtype"]
        tunable, given = set(declared.default_schedule(self.contract)), [*fields, *_TARGET_FACTS]
        if len(declared.rows_on(self.target)) > _MOST_ROWS:
            message = f"SCHEDULES may have at most {_MOST_ROWS} rows for one target."
            raise Fault("bad-kernel-file", message, self.file.line_of("SCHEDULES"))
        if missing := [name for name in declared.parameters if name not in (*given, *tunable)]:
            message = f"`build` needs {', '.join(missing)}, which {self.contract.name} does not give. It may name "
            raise Fault(
                "wrong-signature",
                f"{message}{', '.join(given)}; the rest need defaults.",
                self.file.line_of("def build"),
            )
        allowed = {
            "DYNAMIC": (declared.dynamic, dims),
            "DOMAIN": (declared.domain, fields),
            "SPACE": (declared.space, tunable),
            "SCHEDULES": ([name for when, _ in declared.schedules for name in when], [*fields, "target"]),
            "SCHEDULES ": ([name for _, schedule in declared.schedules for name in schedule], tunable),
        }
        for title, (names, known) in allowed.items():
            if strangers := [name for name in names if name not in known]:
                message = f"{title.strip()} names `{strangers[0]}`, and may name only: {', '.join(sorted(known))}."
                raise Fault("bad-kernel-file", message, self.file.line_of(title.strip()))
        if strangers := [name for name in self.schedule or {} if name not in tunable]:
            raise UsageError(
                f"`build` has no schedule parameter `{strangers[0]}`. It has: {', '.join(sorted(tunable))}."
            )

    def schedule_at(self, shape: Shape) -> dict[str, Any]:
        return self.declared.schedule_at(shape, self.target) if self.schedule is None else self.schedule

    def _request(self, shape: Shape) -> dict[str, Any]:
        given = shape.shape.fields() | target_facts(self.target)
        dynamic = [name for name in self.declared.dynamic if name in self.declared.parameters]
        named = {name: given[name] for name in self.declared.parameters if name in given and name not in dynamic}
        return {"arguments": named | self.schedule_at(shape), "dynamic": dynamic}

    def retraced(self, shape: Shape) -> str:
        """The IR from a fresh process."""
        reply = self.file.ask(f"{_JOBS}:trace", **self._request(shape))
        if not isinstance(reply.get("ir"), str):
            returned = shortened(str(reply.get("returned")), 80)
            raise Fault(
                "wrong-signature",
                f"`build` returned a {returned}, and not a `T.prim_func`.",
                self.file.line_of("def build"),
            )
        return self.rewritten(reply["ir"])

    @staticmethod
    def rewritten(ir: str) -> str:
        """Written out again, so that no two readers can take it differently."""
        try:
            return json.dumps(json.loads(ir))
        except (ValueError, RecursionError):
            raise Fault("python-error", "The tracing process sent something that is not IR.") from None

    def program(self, shape: Shape) -> Program:
        key = json.dumps(self._request(shape), sort_keys=True)
        if key not in self._programs:
            text = self.retraced(shape)
            options, schedule = self.declared.pass_configs, self.schedule_at(shape)
            function = backend_for(self.target).as_traced(read(text))
            self._programs[key] = Program(function, text, options, schedule, self.target)
        return self._programs[key]

    def check(self, shape: Shape) -> None:
        """The static stage."""
        checks.check(self.program(shape), self.contract, self.target, shape)
