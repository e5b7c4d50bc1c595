"""The FP8 indexer of DeepSeek-V3.2: for each query and key, a weighted sum over heads of rectified products.

The head size is at most 128, which FP8 tensor cores may sum in one go. Products that no range reaches are skipped.

`by_query` keeps some keys in shared memory and streams queries past them. Keys are the rows of each product and one
query's heads its columns, so the sum over heads runs along a row. It suits a few queries, and any target.

`by_head`, for Hopper, is laid out like a GEMM whose inner loop runs over the heads. Queries are the rows and keys the
columns, so each thread adds to its own sums and nothing is exchanged. Three warpgroups share each tile of queries, and
take turns at the tensor cores, so that two rectify and add while one multiplies. A block stays on its multiprocessor.
"""

from types import SimpleNamespace

import tilelang.language as T

DYNAMIC = ["Sq", "Skv"]
SPACE = {"stages": [4, 8]}
SCHEDULES = [({"Sq": {"max": 8}}, {"few_queries": True})]
PASS_CONFIGS = {"tl.disable_shared_memory_reuse": True}

WITH_FP8 = ("sm_89", "sm_90a", "sm_100a", "sm_120a", "gfx950")
ROWS, COLS, GROUPS = 64, 128, 3
FIRST_TURN = 13  # Each warpgroup has a named barrier, from this one on.


def build(Sq, Skv, H, D, target="cuda:sm_90a", few_queries=False, stages=8, processors=132):
    if target == "cuda:sm_90a" and not few_queries:
        launch = by_head(Sq, Skv, H, D, stages, processors)
    else:
        launch = by_query(Sq, Skv, H, D, target.endswith(WITH_FP8))

    @T.prim_func
    def lightning_indexer(
        q: T.Tensor((Sq, H, D), "float8_e4m3fn"),
        k: T.Tensor((Skv, D), "float8_e4m3fn"),
        k_scale: T.Tensor((Skv,), "float32"),
        weights: T.Tensor((Sq, H), "float32"),
        starts: T.Tensor((Sq,), "int32"),
        ends: T.Tensor((Sq,), "int32"),
        logits: T.Tensor((Sq, Skv), "float32"),
    ):
        launch(q, k, k_scale, weights, starts, ends, logits)

    return lightning_indexer


def by_query(Sq, Skv, H, D, has_fp8):
    keys, queries = 128, 8
    heads = max(16, 1 << (H - 1).bit_length())  # The padding is zeros, in q and in the weights.
    operand, stages = ("float8_e4m3fn", 2) if has_fp8 else ("float16", 0)  # float16 holds every e4m3 number.

    @T.macro
    def launch(q, k, k_scale, weights, starts, ends, logits):
        with T.Kernel(T.ceildiv(Skv, keys), T.ceildiv(Sq, queries), threads=keys) as (key_block, query_block):
            k_tile = T.alloc_shared((keys, D), operand)
            q_tile = T.alloc_shared((heads, D), operand)
            products = T.alloc_fragment((keys, heads), "float32")
            total = T.alloc_fragment((keys,), "float32")

            first_key = key_block * keys
            T.copy(k[first_key : first_key + keys, :], k_tile)
            T.clear(total)
            for step in T.Pipelined(queries, num_stages=stages):
                query = query_block * queries + step
                T.copy(q[query, :heads, :], q_tile)
                if starts[query] < first_key + keys and ends[query] > first_key:
                    T.gemm(
                        k_tile, q_tile, products, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow
                    )
                    for j, h in T.Parallel(keys, heads):
                        products[j, h] = T.max(products[j, h], 0) * weights[query, h]
                    T.reduce_sum(products, total, dim=1)
                for j in T.Parallel(keys):
                    key = first_key + j
                    in_range = starts[query] <= key and key < ends[query]
                    logits[query, key] = T.if_then_else(in_range, total[j] * k_scale[key], -T.infinity("float32"))

    return launch


def by_head(Sq, Skv, H, D, stages, processors):
    query_tiles = T.ceildiv(Sq, ROWS)
    tiles = query_tiles * T.ceildiv(Skv, GROUPS * COLS)

    def laps(block):
        return T.truncdiv(tiles + processors - 1 - block, processors)

    @T.macro
    def locate(tile, starts, ends):
        """A tile's first query and key, and whether any range may reach it. Every warp works that out for itself."""
        query = T.alloc_var("int32", init=T.truncmod(tile, query_tiles) * ROWS)
        key = T.alloc_var("int32", init=T.truncdiv(tile, query_tiles) * GROUPS * COLS)
        mine = query + T.get_thread_binding() % 32
        low = T.min(starts[mine], starts[mine + 32])
        high = T.max(ends[mine], ends[mine + 32])
        wanted = T.alloc_var("int32", init=T.any_sync(T.And(low < key + GROUPS * COLS, high > key)))
        return query, key, wanted

    @T.macro
    def produce(block, s, q, k, starts, ends):
        done = T.alloc_var("int32", init=0)
        for lap in T.serial(laps(block)):
            query, key, wanted = locate(lap * processors + block, starts, ends)
            if wanted != 0:
                T.barrier_wait(s.k_free[0], (done + 1) % 2)
                for me in T.unroll(GROUPS):
                    T.tma_copy(k[key + me * COLS : key + (me + 1) * COLS, :], s.keys[me, :, :], barrier=s.k_full[0])
                T.barrier_arrive(s.k_full[0])
                for head in T.unroll(H, unroll_factor=1):  # nvcc would unroll it, and crowd the instruction cache.
                    n = done * H + head
                    T.barrier_wait(s.free[n % stages], (n // stages + 1) % 2)
                    T.tma_copy(q[query : query + ROWS, head, :], s.ring[n % stages, :, :], barrier=s.full[n % stages])
                    T.barrier_arrive(s.full[n % stages])
                done += 1

    @T.macro
    def consume(me, block, s, k_scale, weights, starts, ends, logits):
        sums = T.alloc_shared((ROWS, COLS + 8), "float32")  # Padded against bank conflicts.
        scales = T.alloc_shared((COLS,), "float32")
        ranges = T.alloc_shared((ROWS, 2), "int32")
        products = T.alloc_fragment((ROWS, COLS), "float32")
        total = T.alloc_fragment((ROWS, COLS), "float32")
        weight = T.alloc_fragment((ROWS,), "float32")
        coming = T.alloc_fragment((ROWS,), "float32")
        done = T.alloc_var("int32", init=0)
        thread = T.get_thread_binding() - me * COLS
        T.inc_max_nreg(160)
        if me == GROUPS - 1:
            T.named_barrier_arrive(FIRST_TURN, 256)
        for lap in T.serial(laps(block)):
            query, first_key, wanted = locate(lap * processors + block, starts, ends)
            key = first_key + me * COLS
            factor = T.alloc_var("float32", init=k_scale[key + thread])
            start = T.alloc_var("int32", init=starts[query + thread % ROWS])
            end = T.alloc_var("int32", init=ends[query + thread % ROWS])
            T.clear(total)
            if wanted != 0:
                for i in T.Parallel(ROWS):
                    coming[i] = weights[query + i, 0]
                T.barrier_wait(s.k_full[0], done % 2)
                for head in T.serial(H):
                    n = done * H + head
                    T.barrier_wait(s.full[n % stages], n // stages % 2)
                    T.sync_threads(FIRST_TURN + me, 256)
                    T.wgmma_gemm(
                        s.ring[n % stages, :, :], s.keys[me, :, :], products, transpose_B=True, clear_accum=True
                    )
                    T.named_barrier_arrive(FIRST_TURN + (me + 1) % GROUPS, 256)
                    T.copy(coming, weight)
                    for i in T.Parallel(ROWS):
                        coming[i] = weights[query + i, T.min(head + 1, H - 1)]
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(products, num_regs=COLS // 2)
                    T.barrier_arrive(s.free[n % stages])
                    for i, j in T.Parallel(ROWS, COLS):
                        total[i, j] += T.max(products[i, j], 0) * weight[i]
                T.barrier_arrive(s.k_free[0])
                done += 1

            # Rows of logits have no alignment. By way of shared memory, a warp still stores 32 neighbours at once.
            T.sync_threads()
            for i, j in T.Parallel(ROWS, COLS):
                sums[i, j] = total[i, j]
            scales[thread] = factor
            if thread < ROWS:
                ranges[thread, 0] = start
                ranges[thread, 1] = end
            T.sync_threads()
            for i, j in T.Parallel(ROWS, COLS, coalesced_width=1):
                in_range = T.And(ranges[i, 0] <= key + j, key + j < ranges[i, 1])
                logits[query + i, key + j] = T.Select(in_range, sums[i, j] * scales[j], -T.infinity("float32"))

    @T.macro
    def launch(q, k, k_scale, weights, starts, ends, logits):
        with T.Kernel(T.min(tiles, processors), threads=512) as block:
            keys = T.alloc_shared((GROUPS, COLS, D), "float8_e4m3fn")
            ring = T.alloc_shared((stages, ROWS, D), "float8_e4m3fn")
            k_full = T.alloc_barrier([32])
            k_free = T.alloc_barrier([384])
            full = T.alloc_barrier([32] * stages)
            free = T.alloc_barrier([384] * stages)
            s = SimpleNamespace(keys=keys, ring=ring, k_full=k_full, k_free=k_free, full=full, free=free)
            thread = T.get_thread_binding()
            if thread < 128:
                consume(0, block, s, k_scale, weights, starts, ends, logits)
            elif thread < 256:
                consume(1, block, s, k_scale, weights, starts, ends, logits)
            elif thread < 384:
                consume(2, block, s, k_scale, weights, starts, ends, logits)
            else:
                T.dec_max_nreg(32)
                if thread < 416:
                    produce(block, s, q, k, starts, ends)

    return launch
