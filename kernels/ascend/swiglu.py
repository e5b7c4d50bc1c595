"""y = up · gate / (1 + exp(-gate)), where the gate is the first half of each row of x and `up` the second.

A block walks along a few rows. While the Vector core works on one pair of tiles, the next pair is on its way into UB.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [4, 8, 16], "width": [512, 1024], "threads": [256, 512]}


def build(M, N, dtype, rows=8, width=1024, threads=512):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            gates = T.alloc_shared((rows, width), dtype)
            ups = T.alloc_shared((rows, width), dtype)
            result = T.alloc_shared((rows, width), dtype)
            top = block * rows

            for step in T.Pipelined(T.ceildiv(N, width), num_stages=2):
                left = step * width
                # The last gates may run on into `up`. Those columns are past the end of y, and the store drops them.
                T.copy(x[top : top + rows, left : left + width], gates)
                T.copy(x[top : top + rows, N + left : N + left + width], ups)
                with T.SimtVF(threads=threads):
                    for i, j in T.Parallel(rows, width):
                        gate = T.cast(gates[i, j], "float32")
                        result[i, j] = T.cast(ups[i, j], "float32") * (gate / (1 + T.exp(-gate)))
                T.copy(result, y[top : top + rows, left : left + width])

    return swiglu
