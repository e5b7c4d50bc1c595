"""Reads the public surface from the code. Run this file to add what is new to surface.yaml; it never removes a line."""

import asyncio
import inspect
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import get_args

import typer
import yaml
from pydantic import BaseModel, TypeAdapter

import tilewright
from tilewright import pytest_plugin
from tilewright.agent.options import Options
from tilewright.assistant.server import make_server
from tilewright.cli import USAGE_EXIT_CODE, app
from tilewright.cli.doctor import Check
from tilewright.contracts import reference_docs
from tilewright.contracts.targets import TARGETS, Target, plug_ins
from tilewright.kernels.interface import function_text
from tilewright.verifier import candidate, jobs
from tilewright.verifier.findings import CODES, Severity
from tilewright.verifier.performance.remarks import REMARKS
from tilewright.verifier.verdict import EXIT_CODES, LEVELS, STAGES, Outcome

ROOT = Path(__file__).parents[2]
LISTING = Path(__file__).with_suffix(".yaml")
# Keys that are printed or stored for Tilewright's own use.
INTERNAL = ("Reply.message", "Attempt.exchange", "runs show.exchanges", "eval.results.terms", "bench.kernels.key")
HEADER = f"""\
# Tilewright's public surface. Nothing here may disappear or change. Every module, member or key that is not named is
# internal, and may change. That holds for these keys too, although they are printed:
#   {", ".join(INTERNAL)}.
# Brackets hold what is positional or required, `...` marks a flag that repeats, and key=Name points into `records`.
# A bare =Name stands for all of that record's keys.
# An operator has its signature, dtypes and kinds of values, and is in tilewright.ops. `make docs` lists what was added.
"""

# What each command prints with --json, and what users write in files. A list's rows are described as one.
PRINTED = {
    "verify": "cli.printed:Explained",
    "verify, on a project": "evals.project.summary:Summary",
    "forge": "agent.result:Forged",
    "forge, for several targets": "agent.result:ForgedForEach",
    "forge, with --all": "evals.project.summary:PortingSummary",
    "ask": "knowledge.search:Hit",
    "init": "evals.project.drafting:Drafted",
    "eval": "evals.suites.report:Report",
    "tune": "kernels.tune:Tuning",
    "bench": "kernels.bench_report:Bench",
    "bundle": "cli.printed:Bundled",
    "bundle, with --import": "cli.printed:BundleImport",
    "profile": "verifier.msprof.diagnosis:Report",
    "targets": "cli.printed:Chip",
    "contracts list": "contracts.listing:Listed",
    "contracts show, of a primitive": "contracts.primitives:Primitive",
    "contracts check": "contracts.selftest:Check",
    "contracts new": "contracts.derived.api:NewContract",
    "knowledge list": "cli.printed:ListedCard",
    "knowledge add": "knowledge.team:Added",
    "knowledge check": "knowledge.check:CheckReport",
    "kernels list": "kernels.matrix:Row",
    "kernels export": "kernels.shipping:Shipped",
    "kernels sweep": "verifier.verdict:Verdict",
    "runs": "cli.printed:ListedRun",
    "runs list": "cli.printed:ListedRun",
    "runs show": "agent.record:Run",
    "runs show, with --attempt": "agent.record:Attempt",
    "kernelbench import": "evals.formats.imported:Report",
    "kernelbench export": "evals.formats.model_new:Exported",
    "flashinfer import": "evals.formats.imported:Report",
    "flashinfer export": "evals.formats.flashinfer_export:Exported",
}
WRITTEN = {
    "tool.tilewright": "evals.project.file:_Table",
    "suite": "evals.suites.loading:_File",
    "card": "knowledge.card:FrontMatter",
    "derived contract": "contracts.derived.recipe:Recipe",
    "targets.toml": "contracts.targets.plug_ins:_File",
}
# Records that many replies hold are listed once.
SHARED = {
    "Verdict": "verifier.verdict:Verdict",
    "Finding": "verifier.findings:Finding",
    "Profile": "verifier.verdict:Profile",
    "Shape": "contracts.case:Shape",
    "Attempt": "agent.record:Attempt",
    "Speed": "agent.record:Speed",
    "Choice": "kernels.tune:Choice",
    "Timing": "verifier.verdict:Timing",
    "Forged": "agent.result:Forged",
    "Reply": "agent.reply:Reply",
    "Measure": "evals.suites.report:Measure",
    "Cell": "kernels.matrix:Cell",
    "Source": "knowledge.card:Source",
}
# Of these classes, only the named members are promised. One that is in `records` also has its keys as members.
MEMBERS = {
    "contracts.model:Contract": "name family summary dims attributes dtypes inputs outputs workloads origin hash",
    "verifier.verdict:Verdict": "address",
    "testing:Case": "name kind",
    "authoring:Miss": "tensor index got want bound wrong checked rule",
    "plug_in:Backend": "target hardware guide check missing_lowering missing_toolchain missing_device",
    "plug_in:Program": "function target",
    "verifier.ir.nodes:Call": "op args dtype",
    "verifier.ir.nodes:Statement": "place",
    "contracts.inputs:Rows": "normal column width below chance chosen_column",
    "contracts.dtypes:Format": "name bytes unit largest floor",
    "emulation.api:Simulated": "tiles summary",
    "emulation.externs:Elements": "load store dtype",
    "emulation.session:SimulationError": "code file line",
    "knowledge.search:Answer": "cards notes",
}


def surface():
    return {
        "python": dict(_python(tilewright)) | {"tilewright.forge, options": list(_forge_options())},
        "members": {name.partition(":")[2]: _members(_found(name), each.split()) for name, each in MEMBERS.items()}
        | {"an exported function": _exported_members()},
        "commands": dict(_commands(typer.main.get_command(app), "tilewright")) | {"pytest": _pytest_flags()},
        "json": _records(PRINTED)
        | dict(_keys("contracts show", reference_docs.schema()))
        | {"doctor": list(Check._fields)},
        "records": _records(SHARED, by_name=False),
        "files": _records(WRITTEN)
        | {"targets.toml.target": [name for name in Target.model_fields if name not in plug_ins.RESERVED]}
        | {"kernel": [*jobs._DECLARATIONS, *candidate.target_facts(TARGETS["cpu"])]},
        "mcp": dict(asyncio.run(_mcp())),
        "operators": {name: _operator(tilewright.load_contract(name)) for name in dir(tilewright.ops)},
        "names": {
            "entry points": [*_entry_points(), plug_ins.GROUP],
            "extras": [name for name in _project()["optional-dependencies"] if name != "dev"],
            "environment": sorted(_environment()),
            "exit codes": [f"{name}={code}" for name, code in (*EXIT_CODES.items(), ("usage", USAGE_EXIT_CODE))],
            "stages": list(STAGES),
            "evidence": list(LEVELS),
            "outcomes": list(get_args(Outcome)),
            "severities": list(get_args(Severity)),
            "findings": list(CODES),
            "advice": list(REMARKS),
            "targets": [name for name, target in TARGETS.items() if not target.plug_in],
        },
    }


def _found(name):
    return resolve_name(f"tilewright.{name}")


def _python(module):
    names = getattr(module, "__all__", [])
    if names:
        yield module.__name__, list(names)
    for name in names:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, ModuleType):
            yield from _python(value)
        elif inspect.isfunction(value):
            yield path, _parameters(value)
        elif name in ("Fault", "Miss"):
            yield path, _parameters(value)[:1]
        elif inspect.isclass(value) and issubclass(value, BaseModel) and module is tilewright.authoring:
            yield path, _fields(value)


def _parameters(function):
    """A new parameter without a default changes the first item, and so does a new order."""
    every = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    optional = [each for each in every if each.kind is each.KEYWORD_ONLY and each.default is not each.empty]
    return [f"({' '.join(str(each) for each in every if each not in optional)})", *map(str, optional)]


def _fields(model):
    set_by_tilewright = ("files", "defined_as", "origin", "derived_from", "memory_token")
    fields = {name: each for name, each in model.model_fields.items() if name not in set_by_tilewright}
    return _needing([name for name, each in fields.items() if each.is_required()], fields)


def _needing(needed, names):
    return [f"needs {' '.join(needed) or 'nothing'}", *(name for name in names if name not in needed)]


def _forge_options():
    return (f"{name}={each.default}" for name, each in Options.model_fields.items() if name != "workloads")


def _members(kind, names):
    known = {*dir(kind), *(name for each in kind.__mro__ for name in inspect.get_annotations(each))}
    return [name for name in names if name in known or name in kind.__init__.__code__.co_names]


def _exported_members():
    names = {"_operator": SimpleNamespace(op=None)}
    exec(function_text(tilewright.load_contract("swiglu"), TARGETS["cpu"]), names)
    return list(vars(names["swiglu"]))


def _operator(contract):
    """All that a kernel is written against is one item, since even a further dimension or attribute would break it."""

    dims, attributes = sorted(each.name for each in contract.dims), contract.attributes
    keywords = " ".join([*dims, *(f"{each.name}={each.tried[0]}" for each in attributes)])
    inputs, outputs = (" ".join(map(_tensor, side)) or "nothing" for side in (contract.inputs, contract.outputs))
    return [f"({keywords}) {inputs} -> {outputs}", *contract.dtypes, *(each.name for each in contract.values)]


def _tensor(operand):
    sizes = re.sub(r" (?=[^\w'])|(?<=[^\w']) ", "", ",".join(operand.shape))
    return f"{operand.name}[{sizes}]" + f":{operand.dtype}" * bool(operand.dtype) + " in place" * operand.in_place


def _commands(command, path):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [each for each in command.params if each.param_type_name == "option"]
    needed = [*(each.metavar for each in arguments), *(each.opts[0] for each in flags if each.required)]
    named = [name + "..." * each.multiple for each in flags for name in (*each.opts, *each.secondary_opts)]
    yield path, [f"({' '.join(needed)})", *(name for name in named if name not in needed)]
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{path} {name}")


def _pytest_flags():
    flags = []
    group = SimpleNamespace(addoption=lambda flag, **_: flags.append(flag))
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    return flags


def _records(models, by_name=True):
    """With `by_name`, a model that is a shared record, or extends one, has `=Name` in place of that record's keys."""
    found = {}
    for path, place in models.items():
        schema = TypeAdapter(model := _found(place)).json_schema(mode="serialization")
        bases = [name for name, each in SHARED.items() if by_name and _found(each) in model.__mro__]
        inherited = {key for name in bases for key in _found(SHARED[name]).model_fields}
        schema["properties"] = {key: each for key, each in schema["properties"].items() if key not in inherited}
        found |= _keys(path, schema)
        found[path][:0] = [f"={name}" for name in bases]
    return found


def _keys(path, schema, definitions=None):
    """The keys of a JSON Schema's object, and then those of each object within it."""
    definitions = definitions or schema.get("$defs", {})
    keys, inner = [], []
    for key, value in schema["properties"].items():
        if f"{path}.{key}" in INTERNAL:
            continue
        held = re.findall(r"#/\$defs/(\w+)", str(value))
        shared = [name for name in held if name in SHARED]
        keys.append(f"{key}={shared[0]}" if shared else key)
        inner += [(key, definitions[name]) for name in held if not shared and "properties" in definitions[name]]
    yield path, keys
    for key, each in inner:
        yield from _keys(f"{path}.{key}", each, definitions)


async def _mcp():
    server, found = make_server(ROOT), []
    for tool in await server.list_tools():
        needed, taken = tool.input_schema.get("required", []), tool.input_schema["properties"]
        found += [(tool.name, _needing(needed, taken))]
        found += _keys(f"{tool.name} reply", tool.output_schema)
    resources = [str(each.uri) for each in await server.list_resources()]
    resources += [each.uri_template for each in await server.list_resource_templates()]
    prompts = [f"{each.name}({' '.join(one.name for one in each.arguments)})" for each in await server.list_prompts()]
    return [*found, ("resources", resources), ("prompts", prompts)]


def _project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def _entry_points():
    groups = {"console_scripts": _project()["scripts"], **_project()["entry-points"]}
    return (f"{group} {name}" for group, points in groups.items() for name in points)


def _environment():
    sources = (
        file.read_text(encoding="utf-8") for name in ("verifier", "knowledge") for file in (ROOT / name).glob("*.py")
    )
    return {name for text in sources for name in re.findall(r'"(TILEWRIGHT_\w+)"', text)}


def recorded():
    return yaml.safe_load(LISTING.read_text(encoding="utf-8")) if LISTING.exists() else {}


def lacking(listing, other):
    """What `listing` has and `other` has not."""
    return [
        f"{section}: {name}: {item}"
        for section, entries in listing.items()
        for name, items in entries.items()
        for item in items
        if item not in other.get(section, {}).get(name, ())
    ]


if __name__ == "__main__":
    now = surface()
    if lost := lacking(recorded(), now):
        raise SystemExit("\n".join(["Users rely on these, so bring them back:", *lost]))
    LISTING.write_text(HEADER + yaml.safe_dump(now, default_flow_style=None, sort_keys=False, width=110), "utf-8")
