import importlib
from pathlib import Path

import pytest


@pytest.fixture
def jobs(monkeypatch):
    """Under a name that other processes can import too."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("worker_jobs")
