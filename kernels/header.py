"""The comment that opens a shipped file: the contract, the domain, and what the verifier showed of this very text."""

import re
import textwrap

from tilewright.contracts.backward import link
from tilewright.contracts.model import Contract
from tilewright.contracts.page import signature
from tilewright.contracts.ranges import Range
from tilewright.contracts.targets import Target
from tilewright.kernels.export import backward_source
from tilewright.kernels.interface import call_text, constant_outputs
from tilewright.kernels.needs import dynamic_dimensions, other_packages
from tilewright.verifier.report import coverage_lines
from tilewright.verifier.source import HEADER_CLOSING, HEADER_OPENING
from tilewright.verifier.verdict import Verdict

# A user's contract ends its maths with the source that it relies on, which makes no sense as wrapped prose.
_SOURCES = re.compile(r"( It relies on:|\n\n`[^`\n]+`:)\n\n```.*", re.DOTALL)
_WIDTH, _MARGIN = 120, 12
_UNVERIFIED = "None. This file was exported without being verified. `tilewright verify` takes it as it is."


def header(
    text: str,
    contract: Contract,
    target: Target,
    verdict: Verdict | None,
    backward: tuple[Contract, Verdict | None] | None,
) -> str:
    carried = backward_source(text) or ""
    others = ", ".join(sorted(other_packages(text) | other_packages(carried)))
    needs = f"It needs TileLang and PyTorch, and imports {others}." if others else "It needs only TileLang and PyTorch."
    use = f"{call_text(contract, target)}, with contiguous tensors on one {target.torch_device} device."
    if target.torch_device is None:
        use = f"PyTorch has no tensors on {target.name}, so `{contract.name}` raises. Lower `build` with TileLang."
    sections = {
        "Operator": [f"{contract.name} on {target.name}. {contract.summary}"],
        "Call": [use, needs],
        "Compiling": [compilations(text, contract)],
        "Contract": [
            signature(contract),
            _SOURCES.sub("", contract.maths),
            f"Hash {contract.hash}, origin {contract.origin}.",
        ],
        "Values": [contract.valid, "The call checks sizes and dtypes, and not values."],
        "Accuracy": [contract.accuracy],
        **_evidence(contract, verdict, "the text below this header"),
        "Gradients": ["None: asking for one raises."],
    }
    if backward:
        wiring = link(contract, backward[0])
        constant = [f"{name} carries no gradient." for name in constant_outputs(contract, wiring)]
        about = f"Of {', '.join(wiring.gradients)}, by {backward[0].name} (contract hash {backward[0].hash})."
        theirs = {"Compiling": [compilations(carried, backward[0])]}
        theirs |= _evidence(*backward, "the text of _BACKWARD_FILE")
        sections["Gradients"] = [" ".join([about, *constant])]
        sections |= {f"  {title.lower()}": lines for title, lines in theirs.items()}
    body = "".join(_section(title, lines) for title, lines in sections.items())
    # Python reads an encoding from the second line, so no contract's text may stand there.
    return f"{HEADER_OPENING}#\n{body}#\n{HEADER_CLOSING}"


def compilations(source: str, contract: Contract) -> str:
    """Which calls wait for the compiler."""
    dynamic = dynamic_dimensions(source)
    sizes = [each.name for each in contract.dims if each.name not in (dynamic or ())]
    again = " or ".join([*sizes, *(each.name for each in contract.attributes), "dtype"])
    first = f"The first call compiles, and so does the first with each new {again}"
    if dynamic is None:
        return f"{first}, except for the sizes that DYNAMIC lists."
    if dynamic:
        return f"{first}. A new {' or '.join(map(str, dynamic))} compiles nothing."
    return f"{first}. For one binary to serve every size of a dimension, list that in the kernel's DYNAMIC."


def _evidence(contract: Contract, verdict: Verdict | None, subject: str) -> dict[str, list[str]]:
    if verdict is None:
        return {"Evidence": [_UNVERIFIED]}
    *stages, domain = coverage_lines(verdict)
    device = verdict.profile.device if verdict.profile else None
    ran = f"Run on {device or 'a device'}." if verdict.stages["run"] == "passed" else "It was not run on a device."
    return {
        "Domain": [domain.removeprefix("domain: "), _beyond_the_domain(contract, verdict)],
        "Evidence": [
            f"{verdict.status}, evidence {verdict.evidence}, with TileLang {verdict.tilelang}. {ran}",
            *stages,
            *(f"{each.code}: {each.message}" for each in verdict.findings if each.code != "compiler-warning"),
            f"This is about {subject}, whose kernel hash is {verdict.kernel_hash}. Any edit voids it.",
        ],
    }


def _beyond_the_domain(contract: Contract, verdict: Verdict) -> str:
    """The call holds its arguments to the contract and the kernel's `DOMAIN`, which may go beyond the tests."""

    def is_all_tested(name: str, allowed: Range, whole_numbers: bool) -> bool:
        taken = Range.model_validate(verdict.narrowed[name]) if name in verdict.narrowed else allowed
        return Range.model_validate(verdict.domain[name]).covers(taken, whole_numbers)

    sizes = [each.name for each in contract.dims if not is_all_tested(each.name, each.range, True)]
    values = [each.name for each in contract.attributes if not is_all_tested(each.name, each.range, False)]
    names = [each.name for each in contract.dims] + [each.name for each in contract.attributes]
    closed = [name for name in names if name not in (*sizes, *values)]
    untested = [f"{how} {' or '.join(some)}" for how, some in (("larger", sizes), ("other", values)) if some]
    taken = f"Not tested, though the call may take them: {'; '.join(untested)}. "
    return taken * bool(untested) + f"Refused by the call: any other {' or '.join([*closed, 'dtype'])}."


def _section(title: str, paragraphs: list[str]) -> str:
    plain = ("".join(each if each.isprintable() else " " for each in paragraph) for paragraph in paragraphs)
    lines = [line for each in plain for line in textwrap.wrap(each, _WIDTH - _MARGIN - 2, break_on_hyphens=False)]
    return "".join(f"# {'' if place else title:<{_MARGIN}}{line}\n" for place, line in enumerate(lines))
