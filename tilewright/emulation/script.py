"""Runs a script as `python SCRIPT` would, with the simulator in place of the GPU."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from tilewright.contracts.derived.sources import load_module
from tilewright.contracts.errors import UsageError
from tilewright.emulation.session import NotSimulated, Session, SimulationError

FAILED, INCONCLUSIVE = 1, 3


def load_models(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Name a Python file that uses tilewright.extern.")
        load_module(path.resolve(), "externs")


def run_script(session: Session, script: Path, arguments: Sequence[str]) -> int:
    """Returns the exit code. A fault or a gap counts even if the script caught its exception."""
    if not script.is_file():
        raise UsageError(f"There is no script {script}. Name a Python file.")
    from tilewright.emulation.takeover import simulating

    folder, code = str(script.resolve().parent), 0
    with patch.multiple(sys, argv=[str(script), *arguments], path=[folder, *sys.path]), simulating(session):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as leaving:
            code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
            if isinstance(leaving.code, str):
                print(leaving.code, file=sys.stderr)
        except Exception as error:
            code = INCONCLUSIVE if isinstance(error, NotSimulated) else FAILED
            if error not in session.stops:
                _print_from_script(error, str(script))
    if any(isinstance(each, SimulationError) for each in session.stops):
        return FAILED
    return INCONCLUSIVE if session.stops or (code == 0 and not session.launches) else code


def _print_from_script(error: Exception, script: str) -> None:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename != script:
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
