"""The Ascend 950 through TileLang's other code generator, PTO. The dialect and the passes are the same."""

from tilewright.verifier.backends.ascend import Ascend
from tilewright.verifier.ir.nodes import Launch


class Pto(Ascend):
    no_toolchain = "ptoas, PTODSL or CANN's bisheng was not found. Install all three, with the programs on PATH"

    def check_simd(self, launch: Launch) -> None:
        """PTO vectorises a SimdVF in passes of its own, which refuse what they cannot do."""


ADAPTER = Pto
