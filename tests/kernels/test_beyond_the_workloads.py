"""Paths that the library's kernels take only at sizes larger than a verdict reaches."""

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.kernels import library
from tilewright.verifier.pipeline import verify
from tilewright.verifier.report import as_text

TARGET = "cuda:sm_90a"
PATHS = {
    "a row in pieces": ("rms_norm_bwd", "M=3,N=8200"),
    "a stream in pieces": ("engram_gate", "T=2,n=2,H=8200"),
    "slots in several steps": ("kpool_compress", "N=3,P=9,D=128,values=peaked"),
    "choices in several steps": ("moe_combine", "T=3,H=16,K=19,R=60,values=unused"),
    "chunks of several batches": ("moe_dispatch", "T=4200,H=8,E=5,K=2,values=unused"),
    "experts in several blocks": ("moe_dispatch", "T=140,H=8,E=1100,K=3,values=unused"),
    "more choices than lanes": ("moe_route", "T=5,E=160,K=40,scoring=sigmoid,groups=40,keep_groups=20,values=ties"),
    "a loop over the taps": ("depthwise_conv2d", "B=1,C=2,H=12,W=13,KH=10,KW=9,stride=1,padding=3,dilation=1"),
    "chosen entries in scratch": ("topk", "M=2,K=4100,N=33000,sorted=False,dtype=float32,values=ties"),
    "a last part shorter than K": ("topk", "M=2,K=50,N=32776,sorted=True,dtype=bfloat16,values=infinite"),
}


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "text"), PATHS.values(), ids=PATHS)
def test_the_kernel_is_right(name, text):
    verdict = verify(library.find(name, TARGET), name, TARGET, case=parse_case(text, load_contract(name)))
    assert any(each.message.startswith("The kernel passes at") for each in verdict.findings), as_text(verdict)
