import pytest

from tilewright.agent.job import Job
from tilewright.agent.material import Material
from tilewright.agent.options import read_options
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target

GELU = """
import torch.nn.functional as F
import tilewright

@tilewright.contract("x[N]", "bias[N]", dtypes=["float32"], shapes=["N=64"])
def bias_gelu(x, bias):
    return F.gelu(x + bias, approximate="tanh")
"""


@pytest.mark.sweep
def test_a_users_operator_gets_cards_on_its_own_code(tmp_path):
    (tmp_path / "ops.py").write_text(GELU)
    contract = load_contract(f"{tmp_path}/ops.py:bias_gelu")
    job = Job(contract, load_target("H100"), read_options(), None, None, None, print)
    cards = Material(job).on_the_contract(4)
    assert {"wide-loads", "fast-math", "float32-arithmetic"} & {card.id for card in cards}
    assert not [card.id for card in cards if card.kind == "error" or "FP8" in card.title]
