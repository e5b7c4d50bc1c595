"""The contract of square. Its error bound is derived from the function on every use.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import derived_contract

CONTRACT = derived_contract(
    __file__,
    format=1,
    function="../functions.py:square",
    name="square",
    inputs=["x[M,N]"],
    outputs=["out[M,N]"],
    constraints=[],
    dtypes=["float32"],
    # The kinds of inputs on which the function stays finite and fits its dtypes.
    values=[
        "signed", "spread", "positive", "integers", "large", "tiny", "faint", "offset", "negative", "outlier", "ramp",
        "mixed", "zeros",
    ],
    # What is timed. Sizes are tested up to the largest.
    workloads={"M=8,N=32": "M=8,N=32"},
    # Results along these do not depend on each other, so large shapes are checked this many at a time.
    windows={"M": 8, "N": 256},
    flops="M*N",
    seal="703c1a38d13f-d9dc15cd8cf3",
)
