"""The contract of square_backward. Its error bound is derived from the function on every use.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import derived_contract

CONTRACT = derived_contract(
    __file__,
    format=1,
    function="../functions.py:square",
    name="square_backward",
    inputs=["x[M,N]", "grad_out[M,N]"],
    outputs=["grad_x[M,N]"],
    gradients_of=["x"],
    upstream=["grad_out"],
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
    flops="4*M*N",
    seal="9f19aedb49e5-d9dc15cd8cf3",
)
