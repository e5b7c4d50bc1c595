"""`targets`: what this machine can show, and what to install for more."""

from tilewright.cli import options
from tilewright.cli.matrix import Targets, chosen, show_matrix
from tilewright.cli.output import progress, show, show_json, show_table


def targets(target: Targets = None, as_json: options.AsJson = False) -> None:
    """List the chips that a kernel can be verified for. Each has the evidence that this machine can give."""
    from tilewright.cli.printed import Chip
    from tilewright.kernels.matrix import matrix
    from tilewright.verifier.reach import reach

    chips = chosen(target)
    with progress("looking for toolchains"):
        reaches, cells = reach(chips), matrix(chips)
    if as_json:
        show_json([Chip(**dict(each), **dict(reaches[each.name]), operators=cells[each.name]) for each in chips])
        return
    rows = [
        (each.name, " ".join(each.cards), each.shared_bytes_per_block >> 10, each.warp, here.words, here.missing)
        for each, here in zip(chips, reaches.values(), strict=True)
    ]
    show_table(["target", "cards", "shared KiB", "warp", "evidence here", "for more"], rows)
    show("")
    show_matrix(cells)
