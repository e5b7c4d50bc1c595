"""The contract of doubled_softmax. Its error bound is derived from the function on every use.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import derived_contract

CONTRACT = derived_contract(
    __file__,
    format=1,
    function="../more_functions.py:doubled_softmax",
    name="doubled_softmax",
    inputs=["x[M,N]"],
    outputs=["out[M,N]"],
    constraints=[],
    dtypes=["float16", "bfloat16"],
    allow=["eager"],
    # The kinds of inputs on which the function stays finite and fits its dtypes.
    values=[
        "signed", "spread", "positive", "integers", "large", "tiny", "faint", "offset", "negative", "outlier", "ramp",
        "mixed", "zeros",
    ],
    # What is timed. Sizes are tested up to the largest.
    workloads={"M=8,N=32": "M=8,N=32"},
    # Results along these do not depend on each other, so large shapes are checked this many at a time.
    windows={"M": 8},
    flops="6*M*N",
    calls=["softmax"],
    seal="21252296cb5c-ae0f0725f7d9",
)
