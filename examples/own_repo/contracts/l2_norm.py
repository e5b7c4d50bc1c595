"""The contract of l2_norm. Its reference and its bound come from running a trusted kernel on the simulator.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import like_contract

CONTRACT = like_contract(
    __file__,
    format=1,
    kernel="../acme_ops/norms.py:l2_norm",
    target="cuda:sm_90a",
    name="l2_norm",
    inputs=["x[TOKENS,WIDTH]"],
    outputs=["result[TOKENS,WIDTH]"],
    # The values to try, the default first.
    attributes={"eps": [1e-06]},
    constraints=[],
    dtypes=["float16", "bfloat16"],
    # The kinds of inputs on which the function stays finite and fits its dtypes.
    values=[
        "signed", "spread", "positive", "integers", "large", "tiny", "faint", "offset", "negative", "outlier", "ramp",
        "mixed", "zeros",
    ],
    # What is timed. Sizes are tested up to the largest.
    workloads={"large": "TOKENS=4096,WIDTH=4096", "few-rows": "TOKENS=16,WIDTH=4096"},
    # Results along these do not depend on each other, so large shapes are checked this many at a time.
    windows={"TOKENS": 8},
    flops="TOKENS*WIDTH",
    seal="0a74e57e0ab2-fc0a8adfc504",
)
