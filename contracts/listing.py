"""One line for each contract, as `contracts list` and the MCP server give them."""

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import unknown
from tilewright.contracts.primitives import primitives

PRIMITIVES = "primitive"


class Listed(BaseModel, frozen=True):
    name: str
    family: str
    summary: str


def listing(family: str | None = None) -> list[Listed]:
    """All operators, or one family of them, or the primitives that a kernel may be written with."""
    if family == PRIMITIVES:
        written = (each for each in primitives().values() if not each.compiled_only)
        return [Listed(name=each.name, family=PRIMITIVES, summary=each.summary) for each in written]
    rows = [Listed(name=each.name, family=each.family, summary=each.summary) for each in map(load_contract, names())]
    if family is not None and family not in (families := dict.fromkeys(each.family for each in rows)):
        raise unknown("family", family, [*families, PRIMITIVES])
    return [each for each in rows if family in (None, each.family)]
