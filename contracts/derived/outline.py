"""The start of a kernel file for a contract."""

import json
import re

from tilewright.contracts import formula
from tilewright.contracts.model import Contract


def kernel_outline(made: Contract) -> str:
    fields = [*(dim.name for dim in made.dims), *(each.name for each in made.attributes), "dtype"]
    language = "tl" if "T" in fields else "T"
    lines = [f"import tilelang.language as {language}", ""]
    if dynamic := _token_dimensions(made):
        lines += [
            "# One binary serves every size of these. They are symbols, so they cannot size a tile.",
            f"DYNAMIC = {json.dumps(dynamic, ensure_ascii=False)}",
            "",
        ]
    lines += ["", f"def build({', '.join(fields)}):", f"    @{language}.prim_func", f"    def {made.name}("]
    for each in made.operands:
        sizes = ", ".join(each.shape).replace("ceildiv", f"{language}.ceildiv") + "," * (len(each.shape) == 1)
        dtype = f'"{each.dtype}"' if each.dtype else "dtype"
        lines.append(f"        {each.name}: {language}.Tensor(({sizes}), {dtype}),{'  # in place' * each.in_place}")
    return "\n".join([*lines, "    ): ...", "", f"    return {made.name}", ""])


def _token_dimensions(made: Contract) -> list[str]:
    """Those that count rows. A row's length, a count of heads and a size with few values usually shape the tiles."""
    shapes = [each.shape for each in made.operands]
    fixed = [shape[-1] for shape in shapes if len(shape) > 1]
    # Python's `min` and `max` cannot look at a symbol.
    fixed += [size for shape in shapes for size in shape if re.search(r"\b(min|max)\(", size)]
    shown = {size for each in made.inputs for size in each.shape}
    free = shown - {name for size in fixed for name in formula.names(size)}
    batch = made.inputs[0].shape[:1]
    return [
        dim.name for dim in made.dims if dim.name in free and (dim.tiled or dim.name in batch) and not dim.range.values
    ]
