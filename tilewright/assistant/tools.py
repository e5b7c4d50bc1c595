"""The tools. Their docstrings and their parameters' descriptions are what an assistant reads."""

import asyncio
import itertools
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context
from pydantic import Field

from tilewright.assistant import lookups, replies
from tilewright.assistant.jobs import Job, Jobs, Worker
from tilewright.assistant.project import Project, names_a_file
from tilewright.assistant.replies import JobReply
from tilewright.contracts.case import Attribute
from tilewright.contracts.errors import UsageError
from tilewright.contracts.listing import listing
from tilewright.verifier.devices import target_or_default

TOOLS = (
    *("list_contracts", "get_contract", "search_cards", "get_card", "nearest_kernels"),
    *("new_contract", "verify_kernel", "generated_source", "tune_kernel", "export_kernel", "job_result", "cancel_job"),
)
CHANGE_THINGS = ("new_contract", "tune_kernel", "export_kernel", "cancel_job")
# Clients commonly give up on a call after 60 s.
WAIT_SECONDS = 45

ContractName = Annotated[str, Field(description="A catalogue name, or the path of a contract file in the project.")]
TargetName = Annotated[
    str | None, Field(description="Such as cuda:sm_90a or H100. By default this machine's GPU, or cuda:sm_90a.")
]
Source = Annotated[str | None, Field(description="A whole kernel file, which defines `build`. Or give `path`.")]
KernelPath = Annotated[str | None, Field(description="A kernel file in the project, or a path that a tool gave.")]
Shapes = Annotated[list[str] | None, Field(description="Workloads in place of the contract's, each as M=64,N=4096.")]
Wait = Annotated[float, Field(ge=0, le=600, description="After this long the reply is `running`, and the job goes on.")]


class Tools:
    def __init__(self, project: Project) -> None:
        self._project, self._jobs = project, Jobs()
        # Two workers, so that reading a contract file never queues behind a verdict.
        self._quick, self._slow = Worker(project.root), Worker(project.root)

    def list_contracts(
        self, family: Annotated[str | None, Field(description="One family; `primitive` gives TileLang's own.")] = None
    ) -> replies.Catalogue:
        """Lists the operators that have a contract."""
        return replies.Catalogue(contracts=listing(family))

    async def get_contract(
        self, name: Annotated[str, Field(description="An operator, a primitive such as T.gemm, or a contract file.")]
    ) -> replies.ContractPage:
        """What an operator must compute, on which inputs and how closely; or the rules of a TileLang primitive.

        A misspelt name, or a description, gets the nearest operators.
        """
        return replies.ContractPage.model_validate(await self._look_up(lookups.contract_page, name))

    def search_cards(
        self,
        text: Annotated[str, Field(description="A question, a symptom, an API name, or a pasted error.")],
        backend: Annotated[str | None, Field(description="cuda, hip, cutedsl, metal, ascend, pto, webgpu, cpu")] = None,
        kind: Annotated[
            str | None, Field(description="api, pattern, pitfall, error, hardware, case-study, note")
        ] = None,
        limit: Annotated[int, Field(ge=1, le=8)] = 3,
    ) -> replies.Cards:
        """Searches sourced cards on TileLang, whose examples are run as tests, and the team's notes."""
        return lookups.search(text, limit, backend, kind)

    def get_card(self, id: str) -> replies.CardText:
        """One whole card, by the id that a search or a verdict gave."""
        return lookups.card(id)

    async def nearest_kernels(
        self, contract: ContractName, target: TargetName = None, limit: Annotated[int, Field(ge=1, le=4)] = 2
    ) -> replies.LibraryKernels:
        """The verified library kernels that are most like a contract's, with their source, to start from."""
        found = await self._look_up(lookups.library_kernels, contract, target=_target(target), limit=limit)
        return replies.LibraryKernels.model_validate(found)

    async def new_contract(
        self,
        context: Context,
        function: Annotated[str, Field(description="A PyTorch function in the project, as ops.py:my_norm.")],
        inputs: Annotated[
            list[str], Field(description="Its tensors in order, as x[M,N], scale:f32[M] or 'pos:i32[T,K] in -1..R'.")
        ],
        out: Annotated[str, Field(description="The contract file to write, in the project.")],
        attributes: Annotated[
            dict[str, list[Attribute]] | None, Field(description="Its other parameters, each with the values to try.")
        ] = None,
        constraints: Annotated[list[str] | None, Field(description="Such as N % 128 == 0.")] = None,
        in_place: Annotated[list[str] | None, Field(description="The inputs that it changes.")] = None,
        dtypes: Annotated[list[str] | None, Field(description="By default float16 and bfloat16.")] = None,
        shapes: Shapes = None,
        backward: Annotated[bool, Field(description="Make the contract of its gradients.")] = False,
        judge: Annotated[str | None, Field(description="FILE.py:FUNCTION, where several answers are right.")] = None,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> JobReply[replies.NewContract]:
        """Makes a contract from a PyTorch function. Output shapes are inferred, and the error bound is derived.

        The function is trusted and runs unconfined, so it is named by its file, and never given as text.
        """
        arguments = {
            "function": self._project.function(function),
            "judge": judge and self._project.function(judge),
            "out": str(self._project.new_module(out)),
            "inputs": inputs,
            "attributes": attributes,
            "constraints": constraints or [],
            "in_place": in_place or [],
            "dtypes": dtypes or [],
            "workloads": shapes or [],
            "backward": backward,
        }
        job = self._jobs.start(self._slow, "tilewright.assistant.work:new_contract", arguments)
        return await _reply(job, context, wait_seconds)

    async def verify_kernel(
        self,
        context: Context,
        contract: ContractName,
        source: Source = None,
        path: KernelPath = None,
        target: TargetName = None,
        effort: Literal["default", "full"] = "default",
        shapes: Shapes = None,
        case: Annotated[
            str | None, Field(description="A counterexample to replay. It can refuse, never accept.")
        ] = None,
        bind: Annotated[str | None, Field(description="For FILE.py:function, its parameters: w=b.T,block=64")] = None,
        domain: Annotated[str | None, Field(description="What the user says it is for: N%8==0,dtype=float16")] = None,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> JobReply[replies.Judged]:
        """Judges a kernel against a contract: traces it in a sandbox, compiles it and simulates it. Needs no GPU.

        `path` may be FILE.py:function, for a `@tilelang.jit` kernel or a Python wrapper as it stands.
        A refusal gives the line, the smallest counterexample and the cards that explain the fault.
        """
        kernel = str(self._project.kernel(source, path))
        how = {"effort": effort, "shapes": shapes or [], "case": case, "bind": bind, "domain": domain}
        job = self._start("verify", contract, target, kernel=kernel, **how)
        return await _reply(job, context, wait_seconds)

    async def generated_source(
        self,
        context: Context,
        contract: ContractName,
        source: Source = None,
        path: KernelPath = None,
        target: TargetName = None,
        shape: Annotated[str | None, Field(description="As M=64,N=4096. By default the first workload.")] = None,
        offset: Annotated[int, Field(ge=0, description="An earlier reply's `next_offset`.")] = 0,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> JobReply[replies.Generated]:
        """The source that TileLang generates for a kernel at one shape; with no kernel given, for the library's."""
        kernel = self._kernel_or_none(source, path)
        job = self._start("generated", contract, target, kernel=kernel, shape=shape, offset=offset)
        return await _reply(job, context, wait_seconds)

    async def tune_kernel(
        self,
        context: Context,
        contract: ContractName,
        source: Source = None,
        path: KernelPath = None,
        target: TargetName = None,
        shapes: Shapes = None,
        budget: Annotated[float, Field(gt=0, description="No schedule is started after this many seconds.")] = 300,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> JobReply[replies.Tuned]:
        """Times a kernel's SPACE on this machine's GPU, and stores the fastest verified schedules for `export_kernel`.

        With no kernel given, it is the library's. With no GPU nothing is timed, and the reply says so.
        """
        kernel = self._kernel_or_none(source, path)
        job = self._start("tune", contract, target, kernel=kernel, shapes=shapes or [], budget_seconds=budget)
        return await _reply(job, context, wait_seconds)

    async def export_kernel(
        self,
        context: Context,
        contract: ContractName,
        out: Annotated[
            str, Field(description="A new .py file in the project, or an earlier export, which is then kept as a .bak.")
        ],
        source: Source = None,
        path: KernelPath = None,
        target: TargetName = None,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> JobReply[replies.Exported]:
        """Writes an accepted kernel as one file with a PyTorch operator, needing only TileLang and PyTorch.

        With no kernel given, it is the library's. The file is verified, and its header gives the evidence.
        """
        kernel, place = self._kernel_or_none(source, path), str(self._project.export_place(out))
        return await _reply(self._start("export", contract, target, kernel=kernel, out=place), context, wait_seconds)

    async def job_result(
        self, context: Context, job: str, wait_seconds: Wait = WAIT_SECONDS
    ) -> JobReply[dict[str, Any]]:
        """Waits for a job that was still `running`. Its result is as the tool that started it describes."""
        return await _reply(self._jobs.find(job), context, wait_seconds, owned=False)

    async def cancel_job(self, context: Context, job: str) -> JobReply[dict[str, Any]]:
        """Ends a job. One that has finished keeps its result."""
        found = self._jobs.find(job)
        found.task.cancel()
        return await _reply(found, context, WAIT_SECONDS, owned=False)

    async def write_kernel(self, contract: str, target: str | None = None) -> str:
        """Write a TileLang kernel for a contract, and have it verified."""
        found, nearest = await self.get_contract(contract), await self.nearest_kernels(contract, target, 1)
        task = (
            f"Write a TileLang kernel for the contract `{contract}` on `{_target(target)}`. Call `verify_kernel` with "
            "it, and repair what the findings and their cards show until it is accepted. Change neither the contract "
            "nor the domain to get there. Then call `export_kernel`, and report the evidence that was reached."
        )
        examples = [f"# The library's `{each.contract}`\n\n````python\n{each.source}````" for each in nearest.kernels]
        return "\n\n".join([task, found.page, lookups.guide(_target(target)), *examples])

    def _kernel_or_none(self, source: str | None, path: str | None) -> str | None:
        return None if source is None and path is None else str(self._project.kernel(source, path))

    def _start(self, operation: str, contract: str, target: str | None, **arguments: Any) -> Job:
        arguments |= {"contract": self._project.contract(contract), "target": _target(target)}
        return self._jobs.start(self._slow, f"tilewright.assistant.work:{operation}", arguments)

    async def _look_up(self, function: Any, contract: str, **arguments: Any) -> Any:
        if not names_a_file(contract):
            return await asyncio.to_thread(function, contract, **arguments)
        arguments["contract"] = self._project.contract(contract)
        job = Job("", lambda job: self._quick.run(job, f"{function.__module__}:{function.__name__}", arguments))
        try:
            return _result(await asyncio.wait_for(job.task, WAIT_SECONDS))
        except TimeoutError:
            raise UsageError(f"{contract} did not load within {WAIT_SECONDS} s. Move slow work out of it.") from None


def _target(name: str | None) -> str:
    return target_or_default(name).name


def _result(answer: dict[str, Any]) -> Any:
    if "error" in answer:
        raise UsageError(answer["error"])
    return answer["result"]


async def _reply(job: Job, context: Context, seconds: float, owned: bool = True) -> Any:
    """A cancelled request ends the job that it started, since nobody has learnt that job's id."""
    steps = itertools.count(1)
    try:
        await job.wait(seconds, lambda step: context.report_progress(next(steps), None, step))
    except asyncio.CancelledError:
        if owned:
            job.task.cancel()
        raise
    if job.task.done() and not job.task.cancelled():
        return {"state": "done", "job": job.id, "step": "finished", "result": _result(job.task.result())}
    return {"state": "cancelled" if job.task.done() else "running", "job": job.id, "step": job.step}
