"""The contract of square. Its reference and its bound come from running a trusted kernel on the simulator.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import like_contract

CONTRACT = like_contract(
    __file__,
    format=1,
    kernel="../square.py",
    target="cpu",
    name="square",
    inputs=["x[M,N]"],
    outputs=["y[M,N]"],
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
    windows={"M": 8},
    flops="M*N",
    seal="681222f55748-e2fe8249a8e7",
)
