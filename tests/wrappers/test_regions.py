import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.verifier.wrappers import regions
from tilewright.verifier.wrappers.steps import View


@st.composite
def views(draw):
    sizes = draw(st.lists(st.integers(1, 5), max_size=3))
    strides = [draw(st.sampled_from([0, 1, 2, 3, 5, 6, 12, 30])) for _ in sizes]
    dtype = draw(st.sampled_from(["uint8", "float16", "float32"]))
    return View(memory=0, dtype=dtype, sizes=sizes, strides=strides, offset=draw(st.integers(0, 9)))


def bytes_of(view):
    """With a last axis for the bytes of an element."""
    starts = view.offset + np.tensordot(view.strides, np.indices(view.sizes), 1)
    return np.asarray(starts)[..., None] * view.item + np.arange(view.item)


@settings(max_examples=150)
@given(views(), views(), st.data())
def test_a_box_seen_through_another_view_misses_no_element(view, other, data):
    box = tuple(tuple(sorted(data.draw(st.integers(0, size - 1)) for _ in "ab")) for size in view.sizes)
    shared = np.array(np.isin(bytes_of(other), bytes_of(view)[regions.slices(box)]).any(-1))
    if (seen := regions.seen_through(box, view, other)) is not None:
        shared[regions.slices(seen)] = False
    assert not shared.any()


def test_reshapes_and_transposes_lose_nothing():
    cube, rows = View.whole(0, "float16", (4, 8, 16)), View.whole(0, "float16", (32, 16))
    turned = rows.model_copy(update={"sizes": (16, 32), "strides": (1, 16)})
    assert regions.seen_through(((2, 2), (1, 3), (4, 9)), cube, rows) == ((17, 19), (4, 9))
    assert regions.seen_through(((17, 19), (4, 9)), rows, turned) == ((4, 9), (17, 19))
