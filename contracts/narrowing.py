"""Reads the part of a contract's domain that a user says an operator is meant for."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tilewright.contracts import formula
from tilewright.contracts.domain import CONSTRAINTS, read_field
from tilewright.contracts.dtypes import dtype_name
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.model import Contract
from tilewright.contracts.ranges import Range

Narrowing = dict[str, Range]
_EXAMPLE = "N%8==0,M>=16,dtype=float16|bfloat16,Sq==Skv"
_NUMBER = r"([-+]?\.?\d[\d.eE+-]*)"
_LIMITS = {r"%(\d+)(?:==?0)?": "multiple_of", f">={_NUMBER}": "min", f"<={_NUMBER}": "max"}
# Not those inside a call such as min(M, N).
_COMMAS = re.compile(r",(?![^()]*\))")


def parse_narrowing(written: str | Mapping[str, Any] | None, contract: Contract) -> Narrowing:
    """From conditions such as `N%8==0,dtype=float16`, or from what `DOMAIN` may hold, as a mapping or as JSON."""
    usual = contract.workloads[0].fields()
    try:
        if isinstance(written, str) and written.lstrip().startswith("{"):
            written = json.loads(written)
        if isinstance(written, str):
            parts = [_condition(each.strip(), usual) for each in _COMMAS.split(written) if each.strip()]
        else:
            parts = [{name: Range.model_validate(allowed)} for name, allowed in (written or {}).items()]
    except (ValidationError, json.JSONDecodeError):
        raise UsageError(f"Cannot read the domain {written!r}. Write conditions such as {_EXAMPLE}.") from None
    listed = [name for part in parts for name, allowed in part.items() if allowed.values and name != CONSTRAINTS]
    if twice := next((name for name in listed if listed.count(name) > 1), None):
        raise UsageError(f"The domain gives `{twice}` twice. Keep one, or allow both as in {twice}=A|B.")
    found = together(*parts)
    if stranger := next((name for name in found if name not in (*usual, CONSTRAINTS)), None):
        raise unknown(f"dimension or attribute of {contract.name} called", stranger, usual)
    if "dtype" in found:
        found["dtype"] = Range(values=tuple(dtype_name(str(each)) for each in found["dtype"].values or ()))
    for rule in _rules(found):
        if not isinstance(rule, str) or type(formula.evaluate(rule, usual)) is not bool:
            raise UsageError(f"{rule!r} is not a condition. Write conditions such as {_EXAMPLE}.")
    return found


def together(*narrowings: Mapping[str, Range]) -> Narrowing:
    """What all of them allow."""
    found: Narrowing = {}
    for name, allowed in (pair for each in narrowings for pair in each.items()):
        found[name] = found[name] & allowed if name in found else allowed
    rules = tuple(dict.fromkeys(rule for each in narrowings for rule in _rules(each)))
    return found | ({CONSTRAINTS: Range(values=rules)} if rules else {})


def _rules(narrowing: Mapping[str, Range]) -> tuple[Any, ...]:
    return narrowing.get(CONSTRAINTS, Range()).values or ()


def _condition(text: str, usual: Mapping[str, Any]) -> Narrowing:
    if parts := re.fullmatch(r"(\w+)(\W.*)", text.replace(" ", "")):
        name, rest = parts.groups()
        for form, limit in _LIMITS.items():
            if number := re.fullmatch(form, rest):
                like = 1.0 if isinstance(usual.get(name), float) else 1
                return {name: Range.model_validate({limit: read_field(name, number[1], like)})}
        if (listed := re.fullmatch(r"==?([\w.|+-]+)", rest)) and not usual.keys() & re.findall(r"\w+", listed[1]):
            values = (read_field(name, each, usual.get(name, "")) for each in listed[1].split("|"))
            return {name: Range(values=tuple(values))}
    return {CONSTRAINTS: Range(values=(re.sub(r"(?<![<>=!])=(?!=)", "==", text),))}
