"""The Ascend 950 through TileLang's other code generator, PTO. The dialect and the passes are the same."""

from tilewright.verifier.backends.ascend import Ascend


class Pto(Ascend):
    no_toolchain = "ptoas, PTODSL or CANN's bisheng was not found. Install all three, with the programs on PATH"


ADAPTER = Pto
