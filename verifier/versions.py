"""Which TileLang is installed, and whether it is one whose internal IR the simulator reads."""

from importlib import metadata

SUPPORTED_TILELANG = "0.1.16"
NOT_INSTALLED = "not installed"


def tilelang_version() -> str:
    try:
        return metadata.version("tilelang")
    except metadata.PackageNotFoundError:
        return NOT_INSTALLED


def tilelang_release() -> str:
    """Without the suffix of a fork or a build, such as `+cu128`."""
    return tilelang_version().partition("+")[0]


def tilelang_trouble() -> str | None:
    """Why no kernel is accepted with this TileLang, if none is."""
    if (found := tilelang_release()) == SUPPORTED_TILELANG:
        return None
    problem = (
        f"is {found}" if found == NOT_INSTALLED else f"{found} is untested, and the simulator reads its internal IR"
    )
    return f"TileLang {problem}. No kernel is accepted until you pip install tilelang=={SUPPORTED_TILELANG}"
