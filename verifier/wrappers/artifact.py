"""A wrapper's kernels, as far as the compiler took them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.verifier.backends.base import Artifact
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function
from tilewright.verifier.wrappers.alignment import check_alignment
from tilewright.verifier.wrappers.program import Joined, Wrapped


@dataclass
class Artifacts(Artifact):
    """`launches` follow the calls, and `parts` the kernels."""

    parts: Sequence[Artifact] = ()

    @staticmethod
    def of(program: Wrapped, parts: Sequence[Artifact]) -> "Artifacts":
        for each in program.calls.values():
            check_alignment(each, parts[each.call.kernel])
        return Artifacts(
            source="\n".join(each.source for each in parts),
            launches=[launch for each in program.calls.values() for launch in parts[each.call.kernel].launches],
            warnings=[warning for each in parts for warning in each.warnings],
            host_ir=None,
            compiled=all(each.compiled for each in parts),
            no_toolchain=next((each.no_toolchain for each in parts if each.no_toolchain), None),
            parts=parts,
        )

    @cached_property
    def function(self) -> Function | Fault:
        functions = [each.function for each in self.parts]
        gap = next((each for each in functions if isinstance(each, Fault)), None)
        return gap or Joined.of([each for each in functions if isinstance(each, Function)], None)
