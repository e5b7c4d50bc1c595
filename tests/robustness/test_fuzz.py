"""Seeded damage to valid inputs. Each reader gives a value or its own refusal, and never another error."""

import json
import random
from contextlib import suppress

import pytest

from tilewright.agent.reply import NoKernel, Reply, fenced
from tilewright.contracts import formula
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.derived.declarations import operand
from tilewright.contracts.domain import parse_case
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.evals.suites.loading import load_suite
from tilewright.kernels.library import find
from tilewright.knowledge.card import CARDS
from tilewright.knowledge.notes import cards_in
from tilewright.verifier import store
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.reader import read
from tilewright.verifier.ir.walk import walk

PIECES = [
    *"()[]{}:,=*/%-+<>!&|#'\"`~\\ \t\n\r\0é٣²\u2028\ufeff",
    *("0", "-1", "1e999", "nan", "9" * 30, "9" * 5000, "//0", "%0", "'a'", "None", "min(", " if ", " in ", ".."),
    "\\ud800",
    *("```", "```python\n", "---\n", "!!int ", "!!timestamp ", "!!binary ", "&a ", "*a", "<<: ", "2025-13-45", "? "),
]
VALUES = [0, 1, -1, 2**70, 1e999, None, True, "", "x", [], {}, [0, 0]]
SWIGLU, SIZES = load_contract("swiglu"), {"M": 3, "N": 8, "kind": "a"}
ROUNDS = [pytest.param(1, id="quick"), pytest.param(20, id="long", marks=pytest.mark.sweep)]


def damaged(text, count):
    chance = random.Random(text)
    for _ in range(count):
        result = text
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, min(len(result), chance.choice([400, len(result)])))
            piece = chance.choice(PIECES) * chance.choice([0, 1, 1, 1, 1, 2, 40])
            result = result[:start] + piece + result[start + chance.choice([0, 0, 1, 2, 9]) :]
        yield result


def read_reply(text):
    reply = Reply(text=text)
    for call in reply.calls():
        call.model_dump_json()
    with suppress(NoKernel):
        return reply.kernel()
    raise UsageError


def read_suite(text):
    (path := store.home() / "suite.yaml").write_text(text, "utf-8")
    return load_suite(path, ["H100"])


READERS = {
    "formula": (
        lambda text: formula.evaluate(text, SIZES),
        "ceildiv(2*N, M) % 4 == 0 or (M if kind == 'a' else -N) < 9",
    ),
    "operand": (operand, "pos:i32[T,ceildiv(2N,128)] in -1..R or -100 distinct in place"),
    "shape": (lambda text: parse_case(text, SWIGLU), "M=4,N=65,dtype=bf16,values=tiny,seed=3"),
    "target": (load_target, "NVIDIA H100 80GB HBM3"),
    "card": (lambda text: cards_in("card", text), (CARDS / "postponed-annotations.md").read_text("utf-8")),
    "note": (lambda text: cards_in("note", text), "---\ntitle: Ours\ntags: [a]\n---\n# One\nWords.\n## Two\nMore."),
    "reply": (read_reply, 'So:\n```lookup\n{"tool": "search", "text": "a"}\n```\n~~~python\ndef build(): ...\n~~~'),
    "suite": (read_suite, "format: 1\ntasks:\n- {contract: swiglu, name: a, target: A100, shapes: ['M=4,N=8']}\n"),
}


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("name", READERS)
def test_a_reader_of_text(name, rounds):
    reader, sample = READERS[name]
    reader(sample)
    refused = 0
    for text in damaged(sample, 150 * rounds):
        try:
            reader(text)
        except UsageError:
            refused += 1
    assert refused < 150 * rounds


@pytest.mark.parametrize("text", ["N // 0", "kind * 99999999999", "kind < 1", "-kind", "-" * 1999 + "1", "(" * 250])
def test_a_formula_without_a_value_is_refused(text):
    with pytest.raises(UsageError):
        formula.evaluate(text, SIZES)


def test_a_long_line_is_no_fence_and_a_fenced_kernel_comes_back():
    code = 'def build():\n    """\n```\n"""\n'
    assert Reply(text="~" * 90_000 + "`\n``` " + "a" * 90_000 + "`\n" + fenced(code, "python")).kernel() == code


@pytest.fixture(scope="module")
def traced():
    target = load_target("H100")
    return Candidate(KernelFile(find(SWIGLU, target)), SWIGLU, target, None).program(SWIGLU.workloads[0]).text


@pytest.mark.parametrize("rounds", ROUNDS)
def test_the_reader_of_ir(traced, rounds):
    chance, refused = random.Random(0), 0
    for _ in range(300 * rounds):
        nodes = (document := json.loads(traced))["nodes"]
        for node in chance.sample(nodes, 2):
            holder = node["data"] if isinstance(node.get("data"), dict | list) and node["data"] else node
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            holder[key] = chance.choice([chance.choice(VALUES), chance.randrange(len(nodes))])
            node["type"] = chance.choice([node, node, node, chance.choice(nodes)])["type"]
        try:
            list(walk(read(json.dumps(document))))
        except Fault as fault:
            assert fault.code == "unsupported"
            refused += 1
    assert 0 < refused < 300 * rounds


def test_a_small_table_cannot_stand_for_an_endless_program(traced):
    nodes = (document := json.loads(traced))["nodes"]
    root, nothing = nodes[document["root_index"]]["data"], next(i for i, n in enumerate(nodes) if n["type"] == "None")
    root["body"] = nothing
    for _ in range(60):
        nodes.append({"type": "ffi.Array", "data": [root["body"]] * 2})
        nodes.append({"type": "tirx.SeqStmt", "data": {"seq": len(nodes) - 1, "span": nothing}})
        root["body"] = len(nodes) - 1
    with pytest.raises(Fault, match="statements"):
        read(json.dumps(document))
