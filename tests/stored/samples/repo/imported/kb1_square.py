"""The contract of kb1_square. Its error bound is derived from the function on every use.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import derived_contract

CONTRACT = derived_contract(
    __file__,
    format=1,
    function="references/kb1_square.py:reference",
    name="kb1_square",
    inputs=["x[M]"],
    outputs=["out[M]"],
    constraints=[],
    dtypes=["float16", "bfloat16"],
    # The kinds of inputs on which the function stays finite and fits its dtypes.
    values=[
        "signed", "spread", "positive", "integers", "tens", "tiny", "faint", "offset", "negative", "ramp", "mixed",
        "zeros",
    ],
    # What is timed. Sizes are tested up to the largest.
    workloads={"M=64": "M=64"},
    # Results along these do not depend on each other, so large shapes are checked this many at a time.
    windows={"M": 256},
    flops="M",
    seal="3130e85a1649-ecb1266494c5",
)
