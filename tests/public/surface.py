"""Reads the public surface from the code. Run this file to add what is new to surface.yaml; it never removes a line."""

import asyncio
import inspect
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace

import typer
import yaml
from pydantic import BaseModel, TypeAdapter

import tilewright
from tilewright import pytest_plugin
from tilewright.agent.options import Options
from tilewright.assistant.server import make_server
from tilewright.cli import app
from tilewright.cli.doctor import Check
from tilewright.contracts.targets import TARGETS, plug_ins
from tilewright.verifier import candidate, jobs
from tilewright.verifier.findings import CODES
from tilewright.verifier.verdict import EXIT_CODES, LEVELS, STAGES

ROOT = Path(__file__).parents[2]
LISTING = Path(__file__).with_suffix(".yaml")
HEADER = """\
# Tilewright's public surface. Nothing here may disappear or change; every module that is not named here is internal.
# Brackets hold what is positional or required, `...` marks a flag that repeats, and key=Name points into `records`.
# `make docs` lists what was added.
"""

# What each command prints with --json, and what users write in files. A list's rows are described as one.
PRINTED = {
    "forge": "agent.result:Forged",
    "ask": "knowledge.search:Hit",
    "init": "evals.project.drafting:Drafted",
    "eval": "evals.suites.report:Report",
    "tune": "kernels.tune:Tuning",
    "bench": "kernels.bench_report:Bench",
    "profile": "verifier.msprof.diagnosis:Report",
    "targets, beside those of Target": "verifier.reach:Reach",
    "contracts list": "contracts.listing:Listed",
    "contracts show": "contracts.model:Contract",
    "contracts show, of a primitive": "contracts.primitives:Primitive",
    "contracts check": "contracts.selftest:Check",
    "contracts new": "contracts.derived.api:NewContract",
    "knowledge add": "knowledge.team:Added",
    "knowledge check": "knowledge.check:CheckReport",
    "kernels list": "kernels.matrix:Row",
    "kernels export": "kernels.shipping:Shipped",
    "runs show": "agent.record:Run",
    "kernelbench import, flashinfer import": "evals.formats.imported:Report",
    "kernelbench export": "evals.formats.model_new:Exported",
    "flashinfer export": "evals.formats.flashinfer_export:Exported",
}
# Keys that a command's own module spells out.
SPELT = {
    "verify, beside those of Verdict": ("judging", "cards id title"),
    "verify, on a project": ("project", "status operators detail kernel contract evidence narrowed findings measures"),
    "forge --all, beside those": ("project", "runs"),
    "forge, for several targets": ("forging", "status targets"),
    "bundle": ("bundle", "bundle kernels name kernel target cases"),
    "bundle --import": ("bundle", "kernels name refused verdict"),
    "targets, further": ("machine", "operators"),
    "knowledge list": ("cards", "id kind confidence title"),
    "runs list": ("runs", "id contract target status attempts tokens seconds author"),
}
WRITTEN = {
    "tool.tilewright": "evals.project.file:_Table",
    "suite": "evals.suites.loading:_File",
    "card": "knowledge.card:FrontMatter",
    "derived contract": "contracts.derived.recipe:Recipe",
    "targets.toml": "contracts.targets.plug_ins:_File",
}
# Records that many replies hold are listed once. `verify` and `kernels sweep` print Verdicts.
SHARED = {
    "Verdict": "verifier.verdict:Verdict",
    "Finding": "verifier.findings:Finding",
    "Profile": "verifier.verdict:Profile",
    "Shape": "contracts.case:Shape",
    "Attempt": "agent.record:Attempt",
    "Speed": "agent.record:Speed",
    "Choice": "kernels.tune:Choice",
    "Timing": "verifier.verdict:Timing",
    "Target": "contracts.targets:Target",
}
# Of these classes, only the named members are promised.
MEMBERS = {
    "plug_in:Backend": "target hardware guide check missing_lowering missing_toolchain missing_device",
    "plug_in:Program": "function target",
    "verifier.ir.nodes:Call": "op args dtype",
    "verifier.ir.nodes:Statement": "place",
    "contracts.inputs:Rows": "normal column width below chance chosen_column",
    "contracts.dtypes:Format": "name bytes unit largest floor",
    "emulation.api:Simulated": "tiles summary",
    "emulation.externs:Elements": "load store dtype",
    "emulation.session:SimulationError": "code file line",
    "knowledge.search:Answer": "hits notes",
}


def surface():
    return {
        "python": dict(_python(tilewright)) | {"tilewright.forge, options": list(_forge_options())},
        "members": {name.partition(":")[2]: _members(_found(name), each.split()) for name, each in MEMBERS.items()},
        "commands": dict(_commands(typer.main.get_command(app), "tilewright")) | {"pytest": _pytest_flags()},
        "json": _records(PRINTED) | dict(_spelt()) | {"doctor": list(Check._fields)},
        "records": _records(SHARED),
        "files": _records(WRITTEN) | {"kernel": [*jobs._DECLARATIONS, *candidate.target_facts(TARGETS["cpu"])]},
        "mcp": dict(asyncio.run(_mcp())),
        "names": {
            "entry points": [*_entry_points(), plug_ins.GROUP],
            "extras": [name for name in _project()["optional-dependencies"] if name != "dev"],
            "environment": sorted(_environment()),
            "exit codes": [f"{status}={code}" for status, code in EXIT_CODES.items()],
            "stages": list(STAGES),
            "evidence": list(LEVELS),
            "findings": list(CODES),
            "targets": [name for name, target in TARGETS.items() if not target.plug_in],
            "operators, in tilewright.ops too": dir(tilewright.ops),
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
        elif name == "Fault":
            yield path, _parameters(value)[:1]
        elif inspect.isclass(value) and issubclass(value, BaseModel) and module is tilewright.authoring:
            yield path, _fields(value)


def _parameters(function):
    """A new parameter without a default changes the first item, and so does a new order."""
    every = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    optional = [each for each in every if each.kind is each.KEYWORD_ONLY and each.default is not each.empty]
    return [f"({' '.join(str(each) for each in every if each not in optional)})", *map(str, optional)]


def _fields(model):
    fields = {name: each for name, each in model.model_fields.items() if name not in ("files", "defined_as")}
    return _needing([name for name, each in fields.items() if each.is_required()], fields)


def _needing(needed, names):
    return [f"needs {' '.join(needed) or 'nothing'}", *(name for name in names if name not in needed)]


def _forge_options():
    return (f"{name}={each.default}" for name, each in Options.model_fields.items() if name != "workloads")


def _members(kind, names):
    known = {*dir(kind), *(name for each in kind.__mro__ for name in inspect.get_annotations(each))}
    return [name for name in names if name in known or name in kind.__init__.__code__.co_names]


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


def _records(models):
    schemas = {name: TypeAdapter(_found(each)).json_schema(mode="serialization") for name, each in models.items()}
    return {path: keys for name, schema in schemas.items() for path, keys in _keys(name, schema)}


def _spelt():
    for command, (module, keys) in SPELT.items():
        source = inspect.getsource(_found(f"cli.{module}"))
        yield command, [key for key in keys.split() if f'"{key}"' in source]


def _keys(path, schema, definitions=None):
    """The keys of a JSON Schema's object, and then those of each object within it."""
    definitions = definitions or schema.get("$defs", {})
    keys, inner = [], []
    for key, value in schema["properties"].items():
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
