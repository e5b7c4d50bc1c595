"""The usual spellings of dtypes and targets inside files. An exported file carries the part that it needs."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from tilewright.contracts.dtypes import FORMATS, SPELLINGS
from tilewright.contracts.ranges import Range
from tilewright.contracts.targets import NAMES, squeezed

DTYPES = {squeezed(spelling): name for spelling, name in ({name: name for name in FORMATS} | SPELLINGS).items()}
_TABLES = {"dtype": DTYPES, "target": NAMES}


def _plain(value: Any, table: dict[str, str]) -> Any:
    """What is not in the table stays, for its reader to refuse."""
    return table.get(squeezed(str(value)).removeprefix("torch"), value)


def _plain_conditions(ranges: dict[str, Range]) -> dict[str, Range]:
    return ranges | {
        name: Range(values=tuple(dict.fromkeys(_plain(value, table) for value in ranges[name].values or ())))
        for name, table in _TABLES.items()
        if name in ranges and ranges[name].values
    }


Dtype = Annotated[str, BeforeValidator(lambda value: _plain(value, DTYPES))]
# A `DOMAIN`, or the conditions of one row of `SCHEDULES`.
Conditions = Annotated[dict[str, Range], AfterValidator(_plain_conditions)]
