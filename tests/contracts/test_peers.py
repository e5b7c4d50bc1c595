"""A peer that is written for speed, and not as the reference is, must still pass its contract."""

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import judge


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cross_entropy", "M=7,V=50"),
        ("fp8_quant", "M=5,N=200,block_m=1,block_n=128,pow2_scale=True"),
        ("fp8_quant", "M=130,N=200,block_m=128,block_n=96,pow2_scale=False"),
        ("mx_quant", "M=5,N=96,format=e2m1,values=ties"),
        ("mx_quant", "M=5,N=96,format=e4m3"),
        ("kpool_compress", "N=9,P=4,D=128"),
        ("mhc_pre", "T=5,n=4,H=64,dtype=bfloat16,values=positive"),
    ],
)
def test_a_peer_passes_its_contract(name, text):
    contract = load_contract(name)
    case = parse_case(text, contract)
    inputs = [each.whole() for each in make_inputs(contract, case)]
    for peer in contract.peers:
        given = contract.call(peer.prepare, case, *inputs) if peer.prepare else inputs
        assert judge(contract, case, inputs, contract.call(peer.call, case, *given)) is None
