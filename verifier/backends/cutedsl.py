"""NVIDIA GPUs, through TileLang's CuTe DSL code generator. Its passes are CUDA's, so their output is simulated too."""

from importlib.util import find_spec

from tilewright.contracts.errors import extra
from tilewright.verifier.backends.base import Backend


class CuteDsl(Backend):
    no_toolchain = "Tilewright lowers to CuTe DSL, and neither compiles nor runs it"
    refuses_empty_grid = refuses_misaligned_access = True

    @property
    def torch_device(self) -> None:
        """Its exported files take CUDA tensors, but the verifier runs none."""

    def missing_lowering(self) -> str | None:
        if find_spec("cutlass"):
            return None
        return f"NVIDIA's CuTe DSL was not found. {extra('cutedsl')}"

    def missing_toolchain(self) -> str | None:
        return self.no_toolchain

    def missing_device(self) -> str | None:
        return self.no_toolchain


ADAPTER = CuteDsl
