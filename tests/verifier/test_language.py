"""Constructs that the catalogue's kernels do not use, each simulated against PyTorch."""

import pytest
import tilelang.language as T
import torch

from tilewright import NotSimulated, SimulationError, simulate


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_integers(*shape, dtype=torch.float16):
    return torch.randint(-3, 4, shape).to(dtype)


def fault_of(kernel, *arguments):
    with pytest.raises(SimulationError) as caught:
        kernel(*arguments)
    return caught.value.code


def paired_gemm(arrivals):
    @T.prim_func
    def main(A: T.Tensor((256, 64), "float16"), B: T.Tensor((64, 128), "float16"), C: T.Tensor((256, 128), "float32")):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as block:
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            total, out = T.alloc_tmem((128, 128), "float32"), T.alloc_fragment((128, 128), "float32")
            loaded, done = T.alloc_cluster_barrier([arrivals]), T.alloc_cluster_barrier([1])
            thread = T.get_thread_binding()
            if thread < 32:
                T.tma_copy(A[block * 128 : block * 128 + 128, :], a, barrier=loaded[0])
                T.tma_copy(B[:, block * 64 : block * 64 + 64], b, barrier=loaded[0])
                T.mbarrier_arrive(loaded[0], 0)
            elif thread < 64 and T.block_rank_in_cluster() == 0:
                T.mbarrier_wait_parity(loaded[0], 0)
                T.tcgen05_gemm(a, b, total, mbar=done[0], clear_accum=True, use_2cta=True)
            T.mbarrier_wait_parity(done[0], 0)
            T.copy(total, out)
            T.copy(out, C[block * 128, 0])

    return simulate(main, out_idx=-1, target="sm_100a")


def test_two_blocks_share_a_gemm():
    a, b = small_integers(256, 64), small_integers(64, 128)
    assert torch.equal(paired_gemm(64)(a, b), a.float() @ b.float())
    assert fault_of(paired_gemm(32), a, b) == "uninitialised-read"
    assert fault_of(paired_gemm(96), a, b) == "deadlock"


def test_a_multicast_gives_every_member_the_first_one_s_tile():
    @T.prim_func
    def main(A: T.Tensor((2, 64), "float32"), B: T.Tensor((2, 64), "float32")):
        with T.ClusterKernel(2, threads=32, cluster_dims=2) as block:
            tile, landed = T.alloc_shared((64,), "float32"), T.alloc_barrier([32])
            T.cluster_sync()  # The other block must have set up its barrier.
            T.tma_copy(A[block, :], tile, barrier=landed[0], cluster_mask=3)
            T.mbarrier_arrive(landed[0])
            T.mbarrier_wait_parity(landed[0], 0)
            T.copy(tile, B[block, :])

    a = torch.randn(2, 64)
    assert torch.equal(simulate(main, out_idx=-1)(a), a[[0, 0]])


@pytest.mark.parametrize("waits", [True, False])
def test_blocks_swap_shared_tiles(waits):
    @T.prim_func
    def main(A: T.Tensor((4, 64), "float32"), B: T.Tensor((4, 64), "float32")):
        with T.ClusterKernel(4, threads=32, cluster_dims=2) as block:
            mine, theirs = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            landed = T.alloc_cluster_barrier([1])
            T.copy(A[block, :], mine)
            T.copy_cluster(mine, theirs, dst_block=1 - T.block_rank_in_cluster(), remote_barrier=landed[0])
            if waits:
                T.mbarrier_wait_parity(landed[0], 0)
            T.copy(theirs, B[block, :])

    a, kernel = torch.randn(4, 64), simulate(main, out_idx=-1)
    assert torch.equal(kernel(a), a[[1, 0, 3, 2]]) if waits else fault_of(kernel, a)


def test_a_block_takes_over_blocks_that_have_not_started():
    @T.prim_func
    def main(Owner: T.Tensor((5,), "int32")):
        with T.Kernel(5, threads=1) as block:
            answer, answered = T.alloc_shared((4,), "uint32"), T.alloc_barrier([1])
            Owner[block] = block
            for turn in T.serial(5):
                T.mbarrier_arrive_expect_tx(answered[0], 16)
                T.clc_try_cancel(answer, answered)
                T.mbarrier_wait_parity(answered[0], turn % 2)
                if T.clc_is_canceled(answer) == 0:
                    break
                Owner[T.clc_get_first_ctaid_x(answer)] = block

    assert simulate(main, out_idx=0, target="sm_100a")().tolist() == [0, 0, 0, 3, 3]


def test_scale_factors_pass_through_tensor_memory():
    @T.prim_func
    def main(
        A: T.Tensor((128, 256), "float8_e4m3fn"),
        S: T.Tensor((2, 128), "uint32"),
        C: T.Tensor((128, 128), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, words = T.alloc_shared((128, 256), "float8_e4m3fn"), T.alloc_shared((2, 128), "uint32")
            rows, columns = T.alloc_tmem((128, 4), "uint32"), T.alloc_tmem((128, 4), "uint32")
            total, done = T.alloc_tmem((128, 128), "float32"), T.alloc_barrier([1])
            out = T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.copy(S, words)
            if T.get_thread_binding() < 32:
                T.tcgen05_sf_warp_transpose(words)
                T.tcgen05_cp_warpx4(words[0, :], rows)
                T.tcgen05_cp_warpx4(words[1, :], columns)
                T.tcgen05_gemm_blockscaled(
                    a, a, total, rows, columns, transpose_B=True, clear_accum=True, mbar=done[0],
                    k_start=256, sf_a_granularity_k=128, sf_b_granularity_k=128,
                )  # fmt: skip
            T.mbarrier_wait_parity(done[0], 0)
            T.copy(total, out)
            T.copy(out, C)

    a, exponents = small_integers(128, 256, dtype=torch.float8_e4m3fn), torch.randint(126, 129, (2, 128, 4))
    left, right = a.float() * (2.0 ** (exponents[..., 2:] - 127)).repeat_interleave(128, -1)
    words = exponents.to(torch.uint8).view(torch.uint32)[..., 0]
    assert torch.equal(simulate(main, out_idx=-1, target="sm_100a")(a, words), left @ right.T)


def test_four_bit_operands_with_factors_in_shared_memory():
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float4_e2m1fn"), S: T.Tensor((32, 1), "uint32"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=32):
            a, words = T.alloc_shared((32, 64), "float4_e2m1fn"), T.alloc_shared((32, 1), "uint32")
            total = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(S, words)
            T.mma_gemm_blockscaled(
                a, a, total, words, words, transpose_B=True, clear_accum=True,
                k_start=0, sf_a_granularity_k=16, sf_b_granularity_k=16,
            )  # fmt: skip
            T.copy(total, C)

    codes, factors = torch.randint(0, 8, (32, 64)), torch.randint(1, 4, (32, 4)).to(torch.float8_e4m3fn)
    dense = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes] * factors.float().repeat_interleave(16, 1)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
    assert torch.equal(
        simulate(main, out_idx=-1, target="sm_120a")(packed, factors.view(torch.uint32)), dense @ dense.T
    )


def test_a_sparse_operand_is_spread_by_its_metadata():
    @T.prim_func
    def main(
        A: T.Tensor((16, 16), "float16"),
        E: T.Tensor((16, 2), "int16"),
        B: T.Tensor((32, 8), "float16"),
        C: T.Tensor((16, 8), "float32"),
    ):
        with T.Kernel(1, threads=32):
            a, e = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 2), "int16")
            b, total = T.alloc_shared((32, 8), "float16"), T.alloc_fragment((16, 8), "float32")
            T.copy(A, a)
            T.copy(E, e)
            T.copy(B, b)
            T.gemm_sp(a, e, b, total, clear_accum=True)
            T.copy(total, C)

    kept, b = small_integers(16, 16), small_integers(32, 8)
    places = torch.rand(16, 8, 4).argsort()[..., :2].sort().values
    dense = torch.zeros(16, 8, 4).scatter(2, places, kept.float().view(16, 8, 2)).view(16, 32)
    words = (places.view(16, 2, 8) << torch.arange(0, 16, 2)).sum(-1).to(torch.int16)
    assert torch.equal(simulate(main, out_idx=-1, target="sm_80")(kept, words, b), dense @ b.float())


def test_philox_gives_its_published_first_block():
    @T.prim_func
    def main(Bits: T.Tensor((2, 4), "uint32")):
        with T.Kernel(1, threads=2):
            thread = T.get_thread_binding()
            T.rng_init(0, 0, thread)
            for i in T.serial(4):
                Bits[thread, i] = T.rng_rand()

    first, shifted = simulate(main, out_idx=0)().tolist()
    # Random123's known answer for philox4x32-10 with a zero counter and key.
    assert first == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert shifted[:3] == first[1:]


def test_vectorised_draws_are_the_same_numbers_once_compiled():
    @T.prim_func
    def main(Draws: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1):
            T.rng_init(7)
            for i in T.Parallel(8):
                Draws[i] = T.rng_rand_float()

    kernel = simulate(main, out_idx=0, compiled=True)
    draws = kernel()
    assert len(draws.unique()) == 8 and 0 < draws.min() <= draws.max() <= 1
    assert "1 also as compiled" in kernel.summary()


def test_tensors_made_from_addresses():
    @T.prim_func
    def main(Table: T.Tensor((2,), "int64"), B: T.Tensor((2, 8), "float32")):
        with T.Kernel(2, threads=32) as block:
            row = T.make_tensor_from_addr(Table[block], (8,), "float32")
            T.copy(row, B[block, :])

    rows, kernel = [torch.randn(8), torch.randn(12)[4:]], simulate(main, out_idx=-1)
    table = torch.tensor([row.data_ptr() for row in rows])
    with pytest.raises(NotSimulated, match="raw address"):
        kernel(table)
    assert torch.equal(simulate(main, out_idx=-1, reachable=rows)(table), torch.stack(rows))


def chain(order, first_signals=True):
    """Each block waits for the one after it, so none can run to its end alone."""

    @T.prim_func
    def main(Flags: T.Tensor((5,), "int32"), Sums: T.Tensor((5,), "int32")):
        with T.Kernel(4, threads=1) as block:
            while T.atomic_load(Flags[block + 1], memory_order=order[0]) == 0:
                pass
            Sums[block] = Sums[block + 1] + 1
            T.atomic_store(Flags[block], 1, memory_order=order[1])

    flags, sums = torch.tensor([0, 0, 0, 0, first_signals]).int(), torch.zeros(5).int()
    simulate(main)(flags, sums)
    return sums.tolist()


def test_blocks_wait_for_each_other_s_signals():
    assert chain(("acquire", "release")) == [4, 3, 2, 1, 0]
    assert fault_of(chain, ("relaxed", "relaxed")) == "race"
    assert fault_of(chain, ("acquire", "release"), False) == "deadlock"


def test_the_last_block_to_finish_adds_up():
    @T.prim_func
    def main(Count: T.Tensor((1,), "int32"), Parts: T.Tensor((3,), "int32"), Total: T.Tensor((1,), "int32")):
        with T.Kernel(3, threads=1) as block:
            Parts[block] = block + 1
            before = T.atomic_add(Count[0], 1, memory_order="acq_rel", return_prev=True)
            if before == 2:
                Total[0] = Parts[0] + Parts[1] + Parts[2]

    assert simulate(main, out_idx=[1, 2])(torch.zeros(1).int())[1].item() == 6


def test_counters_hand_out_ranges_that_do_not_overlap():
    @T.prim_func
    def main(Sizes: T.Tensor((512,), "int32"), Ends: T.Tensor((3,), "int32"), Starts: T.Tensor((512,), "int32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(512):
                Starts[i] = T.atomic_add(Ends[i % 3], Sizes[i], return_prev=True)

    sizes, ends = (torch.arange(512) % 7 + 1).int(), torch.tensor([5, 0, -9]).int()
    starts = simulate(main, out_idx=-1)(sizes, ends)
    for counter, first in enumerate((5, 0, -9)):
        begins, order = starts[counter::3].sort()
        assert [*begins, ends[counter]] == [first, *(begins + sizes[counter::3][order])]


def test_tvm_s_thread_operations():
    @T.prim_func
    def main(A: T.Tensor((2, 16), "float32"), B: T.Tensor((2, 16), "float32")):
        with T.Kernel(1, threads=(16, 2)):
            total = T.alloc_local((1,), "float32")
            x = T.thread_binding(0, 16, thread="threadIdx.x")
            y = T.thread_binding(0, 2, thread="threadIdx.y")
            adds = T.comm_reducer(lambda a, b: a + b, [T.float32(0)])
            with T.attr(adds, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), A[y, x], True, total[0], x, dtype="handle"))
            B[y, x] = total[0] + T.tvm_warp_shuffle(0xFFFFFFFF, A[y, x], 3, 32, 32)

    a = small_integers(2, 16, dtype=torch.float32)
    assert torch.equal(simulate(main, out_idx=-1)(a), (a.sum(1, keepdim=True) + a[0, 3]).expand(2, 16))


def test_roles_branch_on_their_own_data():
    @T.prim_func
    def main(A: T.Tensor((64,), "int32"), Count: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            if thread < 32:
                T.sync_threads(1, 32)
            if A[thread] > 0:
                T.atomic_add(Count[0], 1)
            T.sync_threads()

    a, count = torch.cat([torch.ones(32), torch.arange(32) % 2]).int(), torch.zeros(1).int()
    simulate(main)(a, count)
    assert count.item() == 48


def test_one_thread_refills_a_tile_once_its_warpgroup_has_waited():
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            landed = T.alloc_barrier([128])
            T.clear(total)
            for half in T.serial(2):
                T.tma_copy(A[half * 64 : half * 64 + 64, :], tile, barrier=landed[0])
                T.mbarrier_arrive(landed[0])
                T.mbarrier_wait_parity(landed[0], half)
                T.wgmma_gemm(tile, tile, total, transpose_B=True)
                T.wait_wgmma(0)
            T.copy(total, C)

    a = small_integers(128, 64)
    unaided = main.with_attr("tilelang_pass_configs", {"tl.disable_thread_storage_sync": True})
    kernel = simulate(unaided, out_idx=-1, compiled=True)
    assert torch.equal(kernel(a), sum(half @ half.T for half in a.float().split(64)))
    assert "1 also as compiled" in kernel.summary()
