"""What an assistant may name. A contract is trusted code, so nothing that came in as text may ever run as one."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import digest, write_atomically
from tilewright.kernels.export import is_exported
from tilewright.kernels.library import entries
from tilewright.verifier import store
from tilewright.verifier.entry import split_address

MOST_SOURCE_CHARACTERS = 200_000


def names_a_file(contract: str) -> bool:
    return ".py" in contract


@dataclass(frozen=True)
class Project:
    root: Path

    def file(self, name: str) -> Path:
        """A Python file in the project, which need not exist. Links are followed before the check."""
        if "\n" in name or "\0" in name or len(name) > 4096 or not name.endswith(".py"):
            raise UsageError(f"{name[:80]!r} is not the path of a .py file. Save the code in {self.root}, and name it.")
        path = (self.root / name).resolve()
        if not path.is_relative_to(self.root) or path.suffix != ".py":
            raise UsageError(f"{name} lies outside the project, {self.root}. Copy it in, or serve another --root.")
        return path

    def trusted(self, name: str) -> Path:
        path = self.file(name)
        self.refuse_kernel(path)
        return path

    def refuse_kernel(self, path: Path) -> None:
        if path.is_relative_to(_drafts()) or (path.is_relative_to(self.root) and is_exported(path)):
            raise UsageError(f"{path} is a kernel, which runs only in the sandbox. No contract may be or import one.")

    def contract(self, name: str) -> str:
        """A catalogue name as it is, or the whole path of a contract file or of a decorated function."""
        if not names_a_file(name):
            return name
        return str(self.trusted(name)) if name.endswith(".py") else self.function(name)

    def function(self, address: str) -> str:
        file, _, name = address.rpartition(":")
        if not name.replace(".", "_").isidentifier() or not file:
            raise UsageError(
                f"{address[:80]!r} is not FILE.py:FUNCTION. Save the function in {self.root}, and name it."
            )
        return f"{self.trusted(file)}:{name}"

    def kernel(self, source: str | None, path: str | None) -> Path:
        if (source is None) == (path is None):
            raise UsageError("Give the kernel either as `source` or as `path`.")
        if path is None:
            return _draft(source or "")
        file, function = split_address(path)
        if function:
            return Path(f"{self.file(str(file))}:{function}")
        ours = [*(entry.path for entry in entries()), *_drafts().glob("*/kernel.py")]
        return next((each for each in ours if str(each) == path), None) or self.file(path)

    def export_place(self, name: str) -> Path:
        path = self.new_module(name)
        if path.exists() and not is_exported(path):
            raise UsageError(f"{path} exists, and is no earlier export. Give another `out`.")
        return path

    def new_module(self, name: str) -> Path:
        """Never a file that trusted code could import in place of another."""
        path = self.file(name)
        if not path.stem.isidentifier() or path.stem.startswith("__") or path.stem in _RUN_UNASKED:
            raise UsageError(f"{path.name} cannot be imported as a plain module. Give another `out`.")
        if not path.exists() and (path.with_suffix("").is_dir() or importlib.util.find_spec(path.stem)):
            raise UsageError(f"{path.name} would hide the module {path.stem}. Give another `out`.")
        return path


_RUN_UNASKED = ("conftest", "setup", "sitecustomize", "usercustomize", "noxfile")


def _drafts() -> Path:
    return store.home().resolve() / "cache" / "drafts"


def _draft(source: str) -> Path:
    """In a folder of its own, so that it can import no other file."""
    if len(source) > MOST_SOURCE_CHARACTERS:
        raise UsageError(f"The source is over {MOST_SOURCE_CHARACTERS:,} characters. Save it, and give its `path`.")
    source = source.encode(errors="replace").decode()
    path = _drafts() / digest(source) / "kernel.py"
    write_atomically(path, source)
    return path
