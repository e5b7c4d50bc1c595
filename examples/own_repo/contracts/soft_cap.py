"""The contract of soft_cap. Its reference and its bound come from running a trusted kernel on the simulator.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import like_contract

CONTRACT = like_contract(
    __file__,
    format=1,
    kernel="../acme_ops/activations.py:soft_cap",
    target="cuda:sm_90a",
    name="soft_cap",
    inputs=["x[TOKENS,WIDTH]", "bias[WIDTH]"],
    outputs=["result[TOKENS,WIDTH]"],
    # The values to try, the default first.
    attributes={"cap": [30.0]},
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
    windows={"TOKENS": 8, "WIDTH": 256},
    flops="TOKENS*WIDTH",
    seal="911ed0907410-0aeffbbc5d6c",
)
