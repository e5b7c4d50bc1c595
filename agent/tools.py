"""What an author can look up. Each tool is a model of its arguments, whose docstring the author reads."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, Field, ValidationError

from tilewright.agent.authors.author import ToolSchema
from tilewright.agent.explaining import card_section, finding_section
from tilewright.agent.job import Job
from tilewright.agent.material import Material
from tilewright.agent.record import without_folders
from tilewright.agent.reply import Call, NoKernel, Reply, fenced
from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.domain import parse_case
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.files import write_atomically
from tilewright.contracts.page import page, primitive_page
from tilewright.contracts.primitives import load_primitive, primitives
from tilewright.verifier import workers
from tilewright.verifier.findings import Fault
from tilewright.verifier.pipeline import verify

MOST_CALLS = 6
_PAGE_CHARACTERS = 12_000
_KERNEL = "The whole text of a kernel file."


class Tool(BaseModel, extra="forbid"):
    called: ClassVar[str]

    def result(self, job: Job, material: Material) -> str:
        raise NotImplementedError


class SearchCards(Tool):
    """Searches the knowledge base on TileLang, and gives the three best cards."""

    called = "search_cards"
    question: str = Field(description="A question, an API name or an error's text.")

    def result(self, job: Job, material: Material) -> str:
        return card_section("Cards", material.search(self.question, 3)) or "No card matches."


class ReadContract(Tool):
    """Gives the contract of a TileLang primitive (operands, scopes, constraints, targets), or of an operator."""

    called = "read_contract"
    name: str = Field("", description="Such as T.gemm. Leave it out to list the target's primitives.")

    def result(self, job: Job, material: Material) -> str:
        # Only the catalogue's names: any other would be a file to run.
        if self.name in names():
            return page(load_contract(self.name))
        if self.name:
            return primitive_page(load_primitive(self.name if "." in self.name else f"T.{self.name}"))
        usable = (each for each in primitives().values() if job.target.name in each.targets and not each.compiled_only)
        return ", ".join(each.name for each in usable)


class LibraryKernel(Tool):
    """Gives the library's verified kernel for an operator on this target."""

    called = "library_kernel"
    name: str = Field("", description="The operator. Leave it out to list them.")

    def result(self, job: Job, material: Material) -> str:
        offered = {entry.contract: entry.path for entry in material.kernels}
        if not self.name:
            return "\n".join(f"- {name}: {load_contract(name).summary}" for name in offered)
        if self.name in material.withheld:
            raise UsageError(f"The library's {self.name} is withheld in this run.")
        if self.name not in offered:
            raise unknown("library kernel", self.name, offered)
        return fenced(offered[self.name].read_text(encoding="utf-8"), "python")


class GeneratedSource(Tool):
    """Gives the device source that TileLang generates from a kernel file."""

    called = "generated_source"
    kernel: str = Field(description=_KERNEL)
    shape: str = Field("", description="Every dimension, as in M=8,N=96. By default, the first workload.")
    offset: int = Field(0, ge=0, description="The character to go on from, in a long source.")

    def result(self, job: Job, material: Material) -> str:
        from tilewright.verifier.generated import generated_source

        wanted = parse_case(self.shape, job.contract).shape if self.shape else None
        wanted = wanted or next((each.shape for each in job.needed.workloads), None)
        with _as_file(self.kernel, material) as file:
            try:
                shape, source = generated_source(file, job.contract, job.target, wanted)
            except Fault as fault:
                return finding_section(fault.finding(), file)
        end = self.offset + _PAGE_CHARACTERS
        more = f"\n\nIt has {len(source)} characters. Go on with offset {end}." if end < len(source) else ""
        return f"At {shape}:\n\n{fenced(source[self.offset : end], 'cpp')}{more}"


class CheckKernel(Tool):
    """Has the verifier compile and simulate a kernel file at one case. That can refuse it, but never accept it."""

    called = "check_kernel"
    kernel: str = Field(description=_KERNEL)
    case: str = Field(description="Every dimension, as in M=3,N=65; attributes, dtype and values may follow.")

    def result(self, job: Job, material: Material) -> str:
        case = parse_case(self.case, job.contract)
        with _as_file(self.kernel, material) as file:
            verdict = workers.call(verify, file, job.contract, job.target, case=case, device=False, progress=job.step)
            finding = verdict.findings[0]
            if finding.code == "not-shown":
                return f"{finding.message.partition(' Verify it')[0]} Only your answer gets a verdict."
            cards = card_section("Cards for this finding", material.on_findings([finding], file))
            return f"{finding_section(finding, file)}\n\n{cards}".rstrip()


@contextmanager
def _as_file(kernel: str, material: Material) -> Iterator[Path]:
    if objection := material.objection_to(kernel):
        raise UsageError(objection)
    with tempfile.TemporaryDirectory() as folder:
        write_atomically(file := Path(folder, "kernel.py"), kernel.encode(errors="replace").decode())
        yield file


class Tools:
    def __init__(self, job: Job, material: Material) -> None:
        self._job, self._material = job, material
        offered = [SearchCards] * bool(material.cards) + [ReadContract] + [LibraryKernel] * bool(material.kernels)
        self._tools: dict[str, type[Tool]] = {tool.called: tool for tool in (*offered, GeneratedSource, CheckKernel)}
        self.schemas = [_schema(tool) for tool in self._tools.values()]

    def results(self, reply: Reply) -> list[str]:
        """One for each call. A call that cannot be served gets the reason."""
        return [
            self._result(call, reply) if place < MOST_CALLS else f"A reply may make {MOST_CALLS} look-ups at most."
            for place, call in enumerate(reply.calls())
        ]

    def _result(self, call: Call, reply: Reply) -> str:
        if call.arguments is None:
            return 'This look-up cannot be read. It must be a JSON object, as in {"tool": "read_contract"}.'
        if call.tool not in self._tools:
            return str(unknown("tool", call.tool, self._tools))
        tool, arguments = self._tools[call.tool], {k: v for k, v in call.arguments.items() if v is not None}
        if "kernel" in tool.model_fields and "kernel" not in arguments:
            with suppress(NoKernel):
                arguments["kernel"] = reply.kernel()
        self._job.step(f"Looking up: {call.tool}")
        try:
            return tool.model_validate(arguments).result(self._job, self._material)
        except ValidationError as error:
            return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        except UsageError as error:
            return without_folders(str(error))


def _schema(tool: type[Tool]) -> ToolSchema:
    parameters = tool.model_json_schema()
    return {"name": tool.called, "description": parameters.pop("description"), "parameters": parameters}
