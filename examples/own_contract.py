"""A contract written by hand, to start from. Test it with `tilewright contracts check examples/own_contract.py`."""

from tilewright.authoring import (
    FEW_OPERATIONS,
    LARGE,
    TINY,
    Contract,
    Dim,
    Mistake,
    Operand,
    Values,
    Workload,
    normal,
    summation,
)


def reference(x):
    """It gets float64 tensors."""
    return x - x.mean(-1, keepdim=True)


def error(want, x):
    """How far each element may be off, before its own rounding to the output's dtype."""
    magnitude = x.abs().mean(-1, keepdim=True)
    return summation(x.shape[-1]) * magnitude + FEW_OPERATIONS * (x.abs() + magnitude)


CONTRACT = Contract(
    name="centre",
    family="rowwise",
    summary="Subtracts each row's mean.",
    maths="y[m,n] = x[m,n] - mean_n x[m,n]",
    # Rows do not depend on each other, so a large shape is checked 8 rows at a time.
    dims=[Dim(name="M", meaning="tokens", window=8), Dim(name="N", meaning="features")],
    inputs=[Operand(name="x", shape=["M", "N"])],
    outputs=[Operand(name="y", shape=["M", "N"])],
    reference=reference,
    error=error,
    accuracy="A float32 sum in any order, and one rounding of y.",
    flops="2*M*N",
    values=[
        Values(name="signed", meaning="standard normal", patterns={"x": normal()}),
        Values(name="offset", meaning="far from zero, so that a 16-bit mean shows", patterns={"x": normal(1, 100)}),
        Values(name="large", meaning="sums beyond float16", patterns={"x": normal(LARGE / 8, LARGE)}),
        Values(name="tiny", meaning="outputs near underflow", patterns={"x": normal(TINY)}),
    ],
    workloads=[Workload(name="prefill", dims={"M": 4096, "N": 4096})],
    mistakes=[Mistake(what="The mean of each column.", call=lambda x: x - x.mean(0, keepdim=True))],
)
