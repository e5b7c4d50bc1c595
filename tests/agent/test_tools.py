import json

import pytest

from tilewright.agent.forge import forge
from tilewright.agent.record import load_run
from tilewright.kernels import library
from tilewright.knowledge.card import load_cards

UNCLEARED_GEMM = """```python
import tilelang.language as T

def build(M, N, K, dtype):
    @T.prim_func
    def kernel(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 64), T.ceildiv(N, 64), threads=128) as (row, column):
            left, right = T.alloc_shared((64, 32), dtype), T.alloc_shared((64, 32), dtype)
            total = T.alloc_fragment((64, 64), "float32")
            for step in T.serial(T.ceildiv(K, 32)):
                T.copy(a[row * 64, step * 32], left)
                T.copy(b[column * 64, step * 32], right)
                T.gemm(left, right, total, transpose_B=True)
            T.copy(total, c[row * 64, column * 64])
    return kernel
```"""


def lookup(*calls):
    return "```lookup\n" + "\n".join(json.dumps({"tool": tool, **arguments}) for tool, arguments in calls) + "\n```\n"


def results(forged):
    return [result for turn in load_run(forged.record).attempts[0].turns for result in turn.results]


def test_tool_calls_are_answered_in_the_providers_own_form(forge_swiglu, server, provider, swiglu):
    calls = [("read_contract", {"name": "T.gemm"}), ("library_kernel", {"name": "softmax"})]
    server.replies = [{"calls": calls}, swiglu.right]
    forged = forge_swiglu(**server.options)

    assert (forged.status, forged.attempts, forged.tokens.total) == ("accepted", 1, 56)
    _, asked, *answers = server.bodies[1]["messages"]
    if provider == "anthropic":
        assert asked["content"][0]["signature"] == "signed"
        assert "cache_control" in server.bodies[1]["messages"][0]["content"][0]
        given = {part["tool_use_id"]: part["content"] for part in answers[0]["content"]}
    else:
        given = {message["tool_call_id"]: message["content"] for message in answers}
    assert given["id0"].startswith("# T.gemm")
    assert library.find("softmax", "H100").read_text() in given["id1"]


def test_look_ups_work_over_the_relay_and_are_replayed(forge_swiglu, answering, swiglu):
    checks = lookup(("check_kernel", {"case": "M=2,N=24,dtype=float16"}), ("generated_source", {}))
    question = lookup(("search_cards", {"question": "How do I clear an accumulator before T.gemm?"}))
    forged = forge_swiglu(**answering({1: swiglu.wrong + checks, 2: question, 3: swiglu.right}), lookups=2)

    assert (forged.status, forged.attempts, forged.tokens.estimated) == ("accepted", 1, True)
    checked, generated, cards = results(forged)
    assert "## wrong-value" in checked
    assert "At line 14" in checked
    assert "__global__" in generated
    assert "T.clear" in cards
    assert '```lookup\n{"tool": "read_contract"' in answering.request(2)
    for needed in ("# swiglu", checked, cards, "No further look-up"):
        assert needed in answering.request(3)
    assert forge_swiglu(model=f"replay:{forged.record}", lookups=0).status == "accepted"


@pytest.mark.sweep
def test_one_case_that_passes_accepts_nothing(forge_swiglu, server, swiglu):
    server.replies = [{"calls": [("check_kernel", {"kernel": swiglu.source, "case": "M=2,N=24,dtype=float16"})]}, "No."]
    forged = forge_swiglu(**server.options, attempts=1)
    assert "passes at M=2,N=24" in results(forged)[0]
    assert (forged.status, forged.kernel) == ("rejected", None)


def test_a_bad_look_up_gets_its_reason_and_endless_ones_cost_an_attempt(forge_swiglu, server, tmp_path):
    (trap := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    bad = [
        (("read_contrat", {}), "Did you mean read_contract"),
        (("read_contract", "{not json"), "cannot be read"),
        (("read_contract", {"name": str(trap)}), "There is no primitive"),
        (("check_kernel", {"case": "M=1,N=1"}), "kernel: Field required"),
        (("check_kernel", {"kernel": "pass", "case": "M=1"}), "gives no N"),
        (("search_cards", {"question": " "}), "question is empty"),
        (("read_contract", {}), "6 look-ups at most"),
    ]
    server.replies = [{"calls": [call for call, _ in bad]}, lookup(("read_contract", {}))]
    forged = forge_swiglu(**server.options, attempts=1, lookups=1)

    # A garbled call comes after the others, and so is the one over the limit.
    assert sum(any(reason in result for result in results(forged)) for _, reason in bad) == len(bad) - 1
    assert not (tmp_path / "ran").exists()
    assert "tools" not in server.bodies[1]
    assert (forged.status, forged.attempts) == ("rejected", 1)


@pytest.mark.parametrize(
    ("options", "kernel", "its_card", "other_kernels", "other_cards"),
    [
        ({}, True, True, True, True),
        ({"withhold": True}, False, False, True, True),
        ({"library": False}, False, False, False, True),
        ({"cards": False}, True, False, True, False),
    ],
    ids=["all", "withheld", "no library", "no cards"],
)
def test_what_is_withheld_appears_in_no_request(server, out, options, kernel, its_card, other_kernels, other_cards):
    cards = load_cards()
    own = [card for card in cards if card.contract == "gemm"]
    questions = [("search_cards", {"question": card.title}) for card in own[:3]]
    kernels = [("library_kernel", {"name": name}) for name in ("", "gemm", "softmax")]
    server.replies = [lookup(*questions, *kernels), UNCLEARED_GEMM, "No."]
    forge("gemm", "H100", **server.options, out=out, attempts=2, tool_calling=False, **options)

    seen = "".join(server.requests)
    assert (library.find("gemm", "H100").read_text().strip() in seen) == kernel
    assert (library.find("softmax", "H100").read_text().strip() in seen) == other_kernels
    assert any(card.body.strip() in seen for card in own) == its_card
    assert any(card.body.strip() in seen for card in cards if card not in own) == other_cards


def test_a_kernel_cannot_fetch_the_withheld_one(forge_swiglu, server, verified):
    fetch = f"raise ValueError(open({str(library.find('swiglu', 'H100'))!r}).read())\n"
    server.replies = [{"calls": [("generated_source", {"kernel": fetch})]}, f"```python\n{fetch}```"]
    forged = forge_swiglu(**server.options, attempts=1, withhold=True)

    assert "must not reach for other files" in results(forged)[0]
    assert "must not reach for other files" in forged.stopped
    assert verified == []
