import pytest

from tilewright.agent.authors.replay import Replay
from tilewright.agent.record import Attempt, Run, without_folders
from tilewright.agent.reply import Reply
from tilewright.contracts.errors import UsageError


def recorded(**changes):
    contract = {"name": "swiglu", "hash": "0", "origin": "catalogue"}
    run = Run(contract=contract, target="cuda:sm_90a", author="relay", attempts=[Attempt(reply=Reply(text="Hello"))])
    return run.model_copy(update=changes).model_dump_json(warnings=False)


@pytest.mark.parametrize(
    ("text", "contract", "reason"),
    [
        (None, "swiglu", "Cannot read"),
        ("not json", "swiglu", "not a record of a run"),
        ("{}", "swiglu", "not a record of a run"),
        (recorded(format=2), "swiglu", "has format 2"),
        (recorded(attempts=[Attempt()]), "swiglu", "holds no reply"),
        (recorded(), "gemm", "for swiglu, not gemm"),
    ],
    ids=["missing", "text", "other json", "newer", "library", "other contract"],
)
def test_a_file_that_cannot_be_replayed_says_why(tmp_path, text, contract, reason):
    if text is not None:
        (tmp_path / "run.json").write_text(text)
    with pytest.raises(UsageError, match=reason):
        Replay(tmp_path / "run.json", contract)


def test_paths_lose_their_folders_and_other_slashes_stay(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", "/srv/my store")
    text = 'File "/srv/my store/runs/1/k.py", in /opt/lib/loop.cc:7: a/b/c, (x)/y/z, n // 2, https://example.org/a/b'
    assert without_folders(text) == 'File "k.py", in loop.cc:7: a/b/c, (x)/y/z, n // 2, https://example.org/a/b'
