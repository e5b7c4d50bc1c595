"""Carries a box of elements from one view of a memory to another."""

from collections.abc import Sequence
from typing import Any

from tilewright.verifier.wrappers.steps import View

# The first and last index along each axis.
Box = tuple[tuple[Any, Any], ...]


def whole(view: View) -> Box:
    return tuple((0, size - 1) for size in view.sizes)


def clipped(box: Sequence[tuple[float, float]], view: View) -> Box | None:
    """None if nothing of it is in the view."""
    inside = [(max(low, 0), min(high, size - 1)) for (low, high), size in zip(box, view.sizes, strict=True)]
    return None if any(low > high for low, high in inside) else tuple((int(low), int(high)) for low, high in inside)


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(low, high + 1) for low, high in box)


def seen_through(box: Box, view: View, other: View) -> Box | None:
    """A box of `other` that holds each of its elements that shares a byte with this box of `view`."""
    if not other.elements:
        return None
    axes = [axis for axis, size in enumerate(other.sizes) if size > 1 and other.strides[axis]]
    moving = {name: tuple(getattr(other, name)[axis] for axis in axes) for name in ("sizes", "strides")}
    found = list(whole(other))
    if not other.model_copy(update=moving).is_nested:
        return tuple(found)
    # Each byte lies at `start`, plus up to `count` times each `step`.
    start = (view.offset + sum(low * step for (low, _), step in zip(box, view.strides, strict=True))) * view.item
    start -= other.offset * other.item
    terms = [(step * view.item, high - low) for (low, high), step in zip(box, view.strides, strict=True)]
    terms.append((1, view.item - 1))
    for axis in sorted(axes, key=lambda axis: -other.strides[axis]):
        stride = other.strides[axis] * other.item
        first, start = divmod(start, stride)
        last = first + sum(step // stride * count for step, count in terms if step % stride == 0)
        terms = [(step, count) for step, count in terms if step % stride]
        carried = (start + sum(step * count for step, count in terms)) // stride
        found[axis] = (first, last + carried)
        if carried:
            break
    return clipped(found, other)
