"""Holds what the primitive contracts claim, above all what they reject, to the installed TileLang."""

import pytest
from probes import judge, uses

from tilewright.contracts import formula
from tilewright.contracts.primitives import ANYWHERE, by_operation, load_primitive, primitives
from tilewright.contracts.targets import TARGETS
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.reader import read
from tilewright.verifier.static.checks import check_primitives

CUDA = [target for target in TARGETS.values() if target.backend == "cuda" and target.arch != "sm_70"]


def on_cuda(primitive):
    return any(target.name in primitive.targets for target in CUDA)


WRITTEN = [each for each in primitives().values() if on_cuda(each) and not each.compiled_only]
# These are refused while lowering, so that they need no nvcc.
QUICK = ["T.async_copy", "T.tma_copy", "T.mbarrier_arrive", "T.pdl_sync", "T.wgmma_gemm", "T.tcgen05_gemm"]
NO_USE = {
    "T.bind": "the expression form never reaches a kernel's IR",
    "T.im2col": "the probe `patches of an image` lowers it",
    "T.likely": "it builds nowhere",
    **dict.fromkeys(
        [
            *("T.gemm_blockscaled", "T.tcgen05_gemm_blockscaled", "T.tcgen05_cp_warpx4"),
            *("T.rng_init", "T.tvm_warp_shuffle", "T.tvm_thread_allreduce", "__threadfence"),
        ],
        "its targets are untested",
    ),
}


def supports(name, target):
    return target.name in load_primitive(name).targets


def all_that_runs_on(target):
    return uses.kernel_of(*uses.EVERYWHERE, *(use for name, use in uses.LIMITED.items() if supports(name, target)))


def traced(child, probe):
    reply = child.ask("trace", probe)
    assert "error" not in reply, reply["error"]
    return read(reply["traced"])


def test_every_name_is_in_the_language(child):
    def dialect(primitive):
        return CUDA[0].dialect if on_cuda(primitive) else TARGETS[primitive.targets[0]].dialect

    names = [(dialect(each), name) for each in primitives().values() for name in (each.name, *each.aliases)]
    names = [(dialect, name.replace(".ascend.", ".")) for dialect, name in names if name.startswith("T.")]
    assert child.ask("missing_names", names) == {"missing": []}


def test_every_claim_has_a_use_that_tests_it(child):
    limit_targets = {each.name for each in WRITTEN if not all(supports(each.name, target) for target in CUDA)}
    assert set(uses.LIMITED) == limit_targets - set(NO_USE)
    limit_scopes = {
        each.name
        for each in WRITTEN
        for operand in each.operands
        if operand.scopes != ANYWHERE and not operand.open_ended
    }
    assert set(uses.SCOPED) == limit_scopes
    assert [each.name for each in WRITTEN if each.constraints] == ["T.wgmma_gemm"]
    used = judge.operations(traced(child, uses.kernel_of(*uses.EVERYWHERE, *uses.LIMITED.values())))
    unused = {each.name for each in WRITTEN if each.operations and used.isdisjoint(each.operations)}
    assert unused == set(NO_USE)
    assert not any(by_operation()[operation].compiled_only for operation in used)


@pytest.mark.parametrize("target", CUDA, ids=lambda target: target.arch)
def test_the_static_check_passes_what_a_target_supports(child, target):
    check_primitives(traced(child, all_that_runs_on(target)), target)


def test_the_static_check_names_a_primitive_that_the_target_lacks(child):
    with pytest.raises(Fault, match=r"T\.wgmma_gemm does not run on cuda:sm_80"):
        check_primitives(traced(child, uses.kernel_of(uses.LIMITED["T.wgmma_gemm"])), TARGETS["cuda:sm_80"])


@pytest.mark.parametrize("name", QUICK)
def test_lowering_refuses_a_primitive_on_just_the_targets_that_lack_it(child, name):
    replies = child.map(("build", uses.kernel_of(uses.LIMITED[name]), target.arch, False) for target in CUDA)
    accepted = [target.name for target, reply in zip(CUDA, replies, strict=True) if reply["refusal"] is None]
    assert accepted == [target.name for target in CUDA if supports(name, target)]


@pytest.mark.parametrize("name", uses.SCOPED)
def test_lowering_refuses_every_scope_that_a_contract_leaves_out(child, name):
    targets = [target for target in CUDA if supports(name, target)]
    assert child.ask("build", uses.with_scopes(name), targets[-1].arch, False) == {"refusal": None}
    accepted = [
        (operand.name, scope, target.name)
        for operand in load_primitive(name).operands
        for scope in set(ANYWHERE) - set(operand.scopes)
        for target in targets
        if not child.ask("build", uses.with_scopes(name, **{operand.name: scope}), target.arch, False)["refusal"]
    ]
    assert accepted == []


@pytest.mark.parametrize("sizes", [{"M": 64, "N": 8}, {"M": 48, "N": 8}, {"M": 64, "N": 12}], ids=str)
def test_lowering_agrees_with_the_constraints(child, sizes):
    allowed = all(formula.evaluate(rule, sizes) for rule in load_primitive("T.wgmma_gemm").constraints)
    assert (child.ask("build", uses.wgmma_of(**sizes), "sm_90a", False)["refusal"] is None) == allowed


@pytest.mark.sweep
def test_nvcc_agrees_on_every_primitive_and_target(many_children):
    """Many lower for any target, and only nvcc refuses them."""
    if not many_children.ask("has_toolchain")["found"]:
        pytest.skip("needs nvcc")
    trials = [("what it supports", all_that_runs_on(target), target, True) for target in CUDA] + [
        (name, uses.kernel_of(use), target, False)
        for name, use in uses.LIMITED.items()
        for target in CUDA
        if not supports(name, target)
    ]
    replies = many_children.map(("build", probe, target.arch, True) for _, probe, target, _ in trials)
    wrong = [
        f"{target.name}, {name}: {reply['refusal'] or 'accepted'}"
        for (name, _, target, expected), reply in zip(trials, replies, strict=True)
        if (reply["refusal"] is None) != expected
    ]
    assert not wrong, "\n".join(wrong)
