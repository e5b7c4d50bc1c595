import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.fences import unfenced_tiles
from tilewright.verifier.generated import generated_source


@pytest.mark.parametrize(("fence", "tiles"), [("T.fence_proxy_async()", set()), ("pass", {"packed"})])
def test_a_tile_that_is_freed_with_its_loads_in_flight_is_named(tmp_path, fence, tiles):
    contract, path = load_contract("gemm_mxfp8"), tmp_path / "kernel.py"
    path.write_text(
        library.find(contract, load_target("cuda:sm_90a")).read_text().replace("T.fence_proxy_async()", fence)
    )
    assert unfenced_tiles(generated_source(path, contract, "cuda:sm_90a")[1]) == tiles


def test_an_ordinary_product_from_ldmatrix_needs_no_fence():
    contract, target = load_contract("gemm"), load_target("cuda:sm_120a")
    source = generated_source(library.find(contract, target), contract, target)[1]
    assert "tma_load" in source and "ldmatrix" in source
    assert unfenced_tiles(source) == set()
