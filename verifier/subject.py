"""All that a verdict is about, as data that a project file or a bundle can hold."""

import json
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from tilewright.contracts.model import Contract, Workload
from tilewright.verifier.verdict import Verdict

if TYPE_CHECKING:
    from tilewright.verifier.candidate import KernelFile
    from tilewright.verifier.examination import Examination


class Subject(BaseModel, frozen=True):
    """The fields are `verify`'s arguments. `kernel` and `contract` are addresses."""

    kernel: str
    contract: str
    target: str
    bind: dict[str, Any] | str | None = None
    domain: dict[str, Any] | str | None = None
    views: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    workloads: tuple[Workload, ...] | None = None

    def file(self) -> "KernelFile":
        from tilewright.verifier.candidate import KernelFile

        return KernelFile(self.kernel, bind=self.bind, views=self.views, empty=self.empty)

    def flags(self) -> list[str]:
        """`verify`'s, for the binding and the domain."""
        entry, domain = self.file().entry, self.domain
        stated = ["--domain", domain if isinstance(domain, str) else json.dumps(domain)] if domain else []
        return [*(entry.flags() if entry else ()), *stated]

    def examine(self, contract: Contract) -> "AbstractContextManager[Examination]":
        from tilewright.contracts.domain import Domain
        from tilewright.contracts.narrowing import parse_narrowing
        from tilewright.contracts.targets import load_target
        from tilewright.verifier.examination import examine
        from tilewright.verifier.record import EFFORTS, Record

        file, target, narrowing = self.file(), load_target(self.target), parse_narrowing(self.domain, contract)
        whole = Domain(file.held_to(contract), target, narrowing, self.workloads)
        return examine(file, whole, target, None, EFFORTS["default"], Record(), None, False, narrowing)

    def verify(self, contract: Contract | None = None, **how: Any) -> Verdict:
        """`contract` is the one at its address, if that is already loaded."""
        from tilewright.verifier.pipeline import verify

        own = {name: getattr(self, name) for name in ("bind", "domain", "views", "empty", "workloads")}
        return verify(self.kernel, contract or self.contract, self.target, **own, **how)
