from tilewright.authoring import FEW_OPERATIONS, Contract, Dim, Mistake, Operand, Values, Workload, normal


def reference(x):
    return x * x


CONTRACT = Contract(
    name="square",
    family="elementwise",
    summary="Squares each element.",
    maths="y = x²",
    dims=[Dim(name="M", meaning="rows", window=8), Dim(name="N", meaning="columns")],
    dtypes=["float32"],
    inputs=[Operand(name="x", shape=["M", "N"])],
    outputs=[Operand(name="y", shape=["M", "N"])],
    reference=reference,
    error=lambda want, x: FEW_OPERATIONS * want,
    accuracy="Float32 arithmetic.",
    flops="M*N",
    values=[Values(name="signed", meaning="normal", patterns={"x": normal(2)})],
    workloads=[Workload(name="small", dims={"M": 8, "N": 32}, dtype="float32")],
    mistakes=[Mistake(what="Doubling.", call=lambda x: 2 * x)],
)
