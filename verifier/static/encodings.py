"""FP8 has two families of encodings. TileLang lowers both to one type, and the chip decides which that is."""

from collections.abc import Iterator

from tilewright.contracts.dtypes import SPELLINGS
from tilewright.contracts.targets import Target
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Call, Const, Function, Statement, Store, split_dtype
from tilewright.verifier.ir.walk import find, own_nodes

# These pass bytes on, and never ask what number they stand for.
_MOVES = (
    *("tirx.reinterpret", "tirx.if_then_else", "Select", "Broadcast", "Shuffle", "tl.__ldg"),
    *("tl.access_ptr", "tirx.address_of", "tirx.tvm_access_ptr", "tirx.type_annotation"),
    *("tl.shfl_sync", "tl.shfl_xor_sync", "tl.shfl_up_sync", "tl.shfl_down_sync"),
)
# These do too, unless they change the type.
_CONVERSIONS = ("Cast", "tl.tileop.copy", "tl.tileop.async_copy", "tl.tileop.transpose", "tl.tileop.fill")


def check_encodings(function: Function, target: Target) -> None:
    for statement in find(function, Statement):
        for dtype in _interpreted(statement):
            if dtype.startswith(("float8_e4m3", "float8_e5m2")) and dtype not in target.dtypes:
                own = next((each for each in target.dtypes if each[:11] == dtype[:11]), None)
                message = f"This computes with {dtype}, and {target.name} would silently take the same bytes for "
                message += f"{own}, whose values differ twofold. Use the chip's own type, or read the bytes as "
                raise Fault(
                    "wrong-encoding", message + "uint8 and convert it with integer arithmetic.", statement.place
                )


def _name(dtype: str) -> str:
    element = split_dtype(dtype)[0]
    return SPELLINGS.get(element, element)


def _is_zero(node: object) -> bool:
    """The byte 0 is 0 in every encoding."""
    if isinstance(node, Call) and node.op == "Cast":
        return _is_zero(node.args[0])
    return isinstance(node, Const) and repr(node.value) in ("0", "0.0")


def _interpreted(statement: Statement) -> Iterator[str]:
    """The dtypes whose values matter to a statement."""
    for node in own_nodes(statement):
        if isinstance(node, Const) and not _is_zero(node):
            yield _name(node.dtype)
        elif isinstance(node, Store) and _name(node.buffer.dtype) != _name(node.value.dtype):
            yield from (_name(node.buffer.dtype), _name(node.value.dtype))
        elif isinstance(node, Call) and node.op not in _MOVES:
            converts = node.op in _CONVERSIONS
            parts = (node, node.args[0]) if node.op == "Cast" else node.args[:2] if converts else (node, *node.args)
            dtypes = [_name(part.dtype) for part in parts if hasattr(part, "dtype")]
            if not converts or (len(set(dtypes)) > 1 and not any(map(_is_zero, parts))):
                yield from dtypes
