"""A long simulation is told from an endless one by whether its blocks finish."""

import itertools

import pytest

from tilewright.verifier.findings import Fault
from tilewright.verifier.simulator import state


@pytest.fixture
def run(monkeypatch):
    """Each look at the clock takes a second."""
    monkeypatch.setattr(state.time, "thread_time", itertools.count().__next__)
    return state.Run(None, seconds=100, batch_seconds=10)


def test_one_batch_that_runs_on_is_stopped_early(run):
    with pytest.raises(Fault, match="after 10 s"):
        for _ in range(12):
            run.check_time(None)


def test_batches_that_finish_get_the_whole_limit_and_no_more(run):
    with pytest.raises(Fault, match="after 100 s"):
        for _ in range(60):
            run.begin_batch(None)
