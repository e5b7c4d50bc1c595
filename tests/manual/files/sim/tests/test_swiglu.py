"""A user's test, written for a GPU."""

import runpy


def test_the_script_checks_itself():
    assert "swiglu" in runpy.run_path("examples/swiglu_jit.py", run_name="__main__")
