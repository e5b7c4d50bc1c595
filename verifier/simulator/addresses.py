"""From indices to addresses, with TileLang's rules for what lies out of range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.verifier.ir.nodes import Buffer, Call, Const, Expr, Load, Region, split_dtype
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.memory import Access, Pointer, Storage
from tilewright.verifier.simulator.races import Shadow
from tilewright.verifier.simulator.values import (
    THREAD,
    VECTOR,
    Affine,
    Mask,
    both,
    either_origin,
    first_where,
    negated,
    ranked,
    simplest,
    split,
    varies,
)

if TYPE_CHECKING:
    from tilewright.verifier.simulator.frame import Frame

_MOST_REMEMBERED = 4096
POINTS_AT = ("tl.access_ptr", "tirx.address_of")


@dataclass(slots=True)
class Address:
    """Where lanes point. Those not `inside` are out of range, and either guarded or not running."""

    name: str
    storage: Storage
    dtype: str
    at: Affine
    inside: Mask = True
    # The taint of the indices.
    origin: np.ndarray | None = None
    # Whether lanes outside read garbage, and not padding.
    wild: bool = False
    _unmasked: Access | None = None
    _masked: tuple[Mask, Access] | None = None

    def access(self, mask: Mask = True) -> Access:
        if mask is not True:
            if self._masked is None or self._masked[0] is not mask:
                lanes = both(self.inside, mask)
                self._masked = mask, Access(self.storage, self.dtype, self.at, lanes, self.inside is True)
            return self._masked[1]
        if self._unmasked is None:
            self._unmasked = Access(self.storage, self.dtype, self.at, self.inside)
        return self._unmasked


def within(index: Any, size: Any) -> Mask:
    if type(index) is int and type(size) is int:
        return 0 <= index < size
    low, high = Affine.of(index).bounds()
    if type(size) is int and low >= 0 and high < size:
        return True
    index = ranked(index)
    return simplest((index >= 0) & (index < ranked(size)))


def pointer_of(frame: Frame, buffer: Buffer) -> Pointer:
    pointer = frame.evaluate(buffer.data)
    if isinstance(pointer, Pointer):
        return pointer
    found = frame.run.memory_at and frame.run.memory_at(frame.number(buffer.data, "an address"))
    if not found:
        raise frame.fault("unsupported", f"`{buffer.name}` is made from a raw address that is in no known tensor.")
    if buffer.data in frame.facts.written and found.storage not in frame.batch.global_shadows:
        frame.batch.global_shadows[found.storage] = Shadow(found.storage)
    return found


def locate(
    frame: Frame,
    buffer: Buffer,
    indices: Sequence[Expr],
    lanes: Sequence[Any] | None = None,
    clipped: bool = False,
) -> Address:
    """`lanes` adds a tile's own positions to `indices`. A copy is `clipped`: it guards its long axes in any scope."""
    pointer, values = pointer_of(frame, buffer), [frame.evaluate(index) for index in indices]
    if lanes and buffer.scope != "thread" and not frame.compiled and frame.mask is not False:
        # A corner that every thread keeps in a variable would otherwise give each thread a whole tile of addresses.
        values = [each if (same := frame.agreed(each, frame.mask)) is None else same for each in values]
    key = None if buffer.scope == "global" else _key(buffer, pointer, values, lanes)
    if key is None:
        return _locate(frame, buffer, pointer, indices, values, lanes, clipped)
    # Loops meet the same private addresses again and again.
    if (address := frame.batch.addresses.get(key)) is None:
        address = _locate(frame, buffer, pointer, indices, values, lanes, clipped)
        if address.inside is True and len(frame.batch.addresses) < _MOST_REMEMBERED:
            frame.batch.addresses[key] = address
    return address


def _key(buffer: Buffer, pointer: Pointer, values: list[Any], lanes: Sequence[Any] | None) -> tuple[Any, ...] | None:
    if type(pointer.bits) is not int or type(buffer.offset) is not Const:
        return None
    parts: list[Any] = [buffer, pointer.storage, pointer.bits]
    for value in (*values, *lanes) if lanes else values:
        if type(value) is Affine and type(value.base) is int:
            parts.append((value.base, *value.steps.items()))
        elif type(value) is int or value is None:
            parts.append(value)
        else:
            return None
    return tuple(parts)


def _locate(
    frame: Frame,
    buffer: Buffer,
    pointer: Pointer,
    indices: Sequence[Expr],
    values: list[Any],
    lanes: Sequence[Any] | None,
    clipped: bool,
) -> Address:
    sizes = [frame.evaluate(size) for size in buffer.shape]
    strides = [frame.evaluate(stride) for stride in buffer.strides] or _row_major(sizes)
    at, inside, origin = Affine.of(frame.evaluate(buffer.offset)), True, None
    for axis, (expression, size, stride) in enumerate(zip(indices, sizes, strides, strict=True)):
        index, taint = split(values[axis])
        origin = either_origin(origin, taint)
        lane = lanes[axis] if lanes else None
        if lane is not None:
            index = Affine.of(lane).plus(index)
        if not frame.compiled and (fits := within(index, size)) is not True:
            if frame.facts.always_negative(expression):
                index = Affine.of(index).plus(size)
                fits = within(index, size)
            guarded = (clipped and lane is not None) or (
                buffer.scope == "global" and frame.run.guards and (lane is not None or frame.facts.varies(expression))
            )
            if not guarded:
                _refuse_outside(frame, buffer, axis, index, size, both(inside, negated(fits)), taint)
            inside = both(inside, fits)
        at = at.plus(index, stride) if type(stride) is int else at.plus(ranked(index) * ranked(stride))
    dtype, width = split_dtype(buffer.dtype)
    if width > 1:
        at = Affine.of(Affine.counting(VECTOR, width)).plus(at, width)
    return _placed(frame, buffer.name, pointer, dtype, at, inside, origin)


def _row_major(sizes: list[Any]) -> list[Any]:
    strides = [1]
    for size in reversed(sizes[1:]):
        strides.append(strides[-1] * size)
    return strides[::-1][: len(sizes)]


def _refuse_outside(frame: Frame, buffer: Buffer, axis: int, index: Any, size: Any, outside: Mask, taint: Any) -> None:
    if taint is not None:
        outside = both(outside, simplest(taint == 0))
    if (lanes := both(frame.mask, outside)) is False:
        return
    why = {
        "global": "TileLang adds no guard to an index that is a constant" if frame.run.guards else "its guards are off"
    }.get(buffer.scope, "TileLang guards only global memory")
    value, size = first_where(index, lanes), first_where(size, lanes)
    raise frame.fault("out-of-bounds", f"Index {value} is outside axis {axis} of `{buffer.name}` (size {size}); {why}.")


def _placed(frame: Frame, name: str, pointer: Pointer, dtype: str, at: Affine, inside: Mask, origin: Any) -> Address:
    storage, width = pointer.storage, numbers.bits(dtype)
    at = at.plus((pointer.bits if type(pointer.bits) is int else ranked(pointer.bits)) // width)
    # Indices that are each in range stay within an array that was laid out for them; views and pointers may not.
    fits = within(at, storage.bits // width)
    wild = both(frame.mask, both(inside, negated(fits))) is not False
    at = at.plus(storage.row, storage.row_bits // width) if storage.rows > 1 else at
    return Address(name, storage, dtype, at, both(inside, fits), origin, wild)


def tile(frame: Frame, region: Region, extents: Sequence[int] | None = None, clipped: bool = False) -> Address:
    """A region, with its axes of extent above 1 along the next free axes of a value. `extents` overrides theirs."""
    long = [axis for axis, extent in enumerate(region.extents) if getattr(extent, "value", None) != 1]
    extents = [frame.number(region.extents[axis], "a tile's size") for axis in long] if extents is None else extents
    if len(extents) != len(long) or frame.next_axis + len(long) > VECTOR + 1:
        raise frame.fault("unsupported", f"The tile of `{region.buffer.name}` has axes that pair with nothing.")
    lanes: list[Any] = [None] * len(region.extents)
    for place, (axis, extent) in enumerate(zip(long, extents, strict=True)):
        lanes[axis] = Affine.counting(frame.next_axis + place, extent)
    return locate(frame, region.buffer, region.starts, lanes, clipped)


def pointed_at(frame: Frame, expression: Expr, count: int = 1, dtype: str | None = None) -> Address:
    """`count` elements from where a pointer expression points, along the vector axis."""
    target = expression.args[0] if isinstance(expression, Call) and expression.op in POINTS_AT else expression
    if isinstance(target, Load) and dtype in (None, split_dtype(target.buffer.dtype)[0]):
        indices = [at.args[0] if isinstance(at, Call) and at.op == "Ramp" else at for at in target.indices]
        lanes = [None] * (len(indices) - 1) + [Affine.counting(VECTOR, count) if count > 1 else None]
        return locate(frame, target.buffer, indices, lanes)
    return offset_from(frame, pointer_value(frame, expression), Affine.counting(VECTOR, count), dtype)


def pointer_value(frame: Frame, expression: Expr) -> Pointer:
    pointer = pointer_to(frame, expression) if isinstance(expression, Load) else frame.evaluate(expression)
    if not isinstance(pointer, Pointer):
        raise frame.fault("unsupported", "An address that does not come from a buffer is not modelled.")
    return pointer


def pointer_to(frame: Frame, element: Load) -> Pointer:
    """Forming an address is never a fault; using it may be."""
    buffer, pointer = element.buffer, pointer_of(frame, element.buffer)
    strides = [frame.evaluate(each) for each in buffer.strides] or _row_major([frame.evaluate(n) for n in buffer.shape])
    at = Affine.of(frame.evaluate(buffer.offset))
    for index, stride in zip(element.indices, strides, strict=True):
        first = index.args[0] if isinstance(index, Call) and index.op == "Ramp" else index
        at = at.plus(frame.clean(frame.evaluate(first), "an address"), stride)
    dtype, lanes = split_dtype(buffer.dtype)
    return advanced(Pointer(pointer.storage, pointer.bits, dtype), at, numbers.bits(dtype) * lanes)


def advanced(pointer: Pointer, count: Any, width: int) -> Pointer:
    return Pointer(pointer.storage, Affine.of(pointer.bits).plus(count, width).array(), pointer.dtype)


def offset_from(frame: Frame, pointer: Pointer, elements: Any, dtype: str | None = None) -> Address:
    name = pointer.storage.name
    return _placed(frame, name, pointer, dtype or pointer.dtype, Affine.of(elements), True, None)


def for_the_block(frame: Frame, address: Address, threads: Mask) -> Address:
    """Threads that work on a tile together must mean the same tile."""
    if not (varies(address.at, THREAD) or varies(address.inside, THREAD) or address.origin is not None):
        return address
    base, inside = frame.agreed(address.at.base, threads), frame.agreed(address.inside, threads)
    if base is None or inside is None or THREAD in address.at.steps:
        raise frame.fault("unsupported", f"Threads name different tiles of `{address.name}` in one tile operation.")
    origin = None if address.origin is None else (address.origin * threads).max(THREAD, keepdims=True)
    at = Affine(base, address.at.steps)
    return Address(address.name, address.storage, address.dtype, at, simplest(inside), origin, address.wild)
