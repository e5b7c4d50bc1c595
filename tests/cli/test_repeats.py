"""Options that hold a list add up when they are repeated."""

import json

import pytest
from typer.testing import CliRunner

from tilewright import UsageError, api, load_contract
from tilewright.cli import app
from tilewright.cli.options import merged
from tilewright.contracts.domain import Domain
from tilewright.contracts.narrowing import parse_narrowing
from tilewright.verifier.entry import read_entry


def test_verify_gets_every_repeat(monkeypatch):
    given = {}
    monkeypatch.setattr(api, "verify", lambda *args, **how: given.update(how))
    repeats = "--bind a=M,b=N --bind c=2 --domain N%8==0 --domain M>=2 --views x --views weight --empty M --empty N"
    CliRunner().invoke(app, ["verify", "ops.py:norm", "--contract", "rms_norm", *repeats.split()])
    entry = read_entry("norm", given["bind"], given["views"], given["empty"])

    assert entry.flags() == ["--bind", "a=M,b=N,c=2", "--views", "x,weight", "--empty", "M,N"]
    assert given["domain"] == "N%8==0,M>=2"


def test_json_objects_are_merged():
    assert json.loads(merged(['{"M": {"min": 2}}', '{"N": [8]}'], "--domain")) == {"M": {"min": 2}, "N": [8]}


@pytest.mark.parametrize(
    ("repeats", "says"),
    [
        (["dtype=fp16", "dtype=bf16"], "`dtype` twice"),
        (['{"N": [8]}', '{"N": [16]}'], "`N` twice"),
        (['{"N": [8]}', "M>=2"], "in one form"),
        (["dtype=float32"], "takes float16 or bfloat16, .* contracts new .* --dtype float32"),
    ],
)
def test_a_domain_that_cannot_be_met_says_why(repeats, says):
    contract = load_contract("rms_norm")
    with pytest.raises(UsageError, match=says):
        Domain(contract, None, parse_narrowing(merged(repeats, "--domain"), contract))
