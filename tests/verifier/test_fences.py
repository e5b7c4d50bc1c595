import pytest

from tilewright import verify
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.devices import local_device
from tilewright.verifier.fences import unfenced_tiles
from tilewright.verifier.generated import generated_source


def product_with(fence, folder):
    path = folder / "kernel.py"
    path.write_text(library.find("gemm_mxfp8", "cuda:sm_90a").read_text().replace("T.fence_proxy_async()", fence))
    return path


@pytest.mark.parametrize(("fence", "tiles"), [("T.fence_proxy_async()", set()), ("pass", {"packed"})])
def test_a_tile_that_is_freed_with_its_loads_in_flight_is_named(tmp_path, fence, tiles):
    source = generated_source(product_with(fence, tmp_path), load_contract("gemm_mxfp8"), "cuda:sm_90a")[1]
    assert unfenced_tiles(source) == tiles


@pytest.mark.gpu
@pytest.mark.sweep
def test_the_device_refuses_what_the_warning_is_about(tmp_path):
    if getattr(local_device(), "target", None) != "cuda:sm_90a":
        pytest.skip("needs a Hopper GPU")
    verdict = verify(product_with("pass", tmp_path), "gemm_mxfp8", "cuda:sm_90a")
    assert (verdict.status, verdict.stages["run"]) == ("rejected", "failed")
    assert "missing-fence" in [each.code for each in verdict.findings]


def test_an_ordinary_product_from_ldmatrix_needs_no_fence():
    contract, target = load_contract("gemm"), load_target("cuda:sm_120a")
    source = generated_source(library.find(contract, target), contract, target)[1]
    assert "tma_load" in source and "ldmatrix" in source
    assert unfenced_tiles(source) == set()


@pytest.mark.sweep
def test_a_tile_that_goes_straight_to_global_memory_needs_no_fence():
    contract, target = load_contract("attention_varlen"), load_target("cuda:sm_90a")
    wide = contract.workloads[0].shape.model_copy(update={"dims": contract.workloads[0].dims | {"D": 256}})
    source = generated_source(library.find(contract, target), contract, target, wide)[1]
    assert any("o_upper" in line and "tma_load" in line for line in source.splitlines())
    assert unfenced_tiles(source) == set()
