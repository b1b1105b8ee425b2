"""The few machine instructions that kernels need and Numba lacks, in portable LLVM.

None checks its bounds: an array needs `VECTOR` spare bytes after the last place that is named.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from llvmlite import ir
from numba import typeof
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

VECTOR = 64  # bytes that are handled at once: one for each bit of a mask
_BYTE, _INT, _LONG, _WIDE = map(ir.IntType, (8, 32, 64, 128))
_BYTES = ir.VectorType(_BYTE, VECTOR)


def _instruction(result: Any, generate: Callable[..., Any], *kinds: Any) -> Any:
    """A signature and its code. `generate` gets arrays as pointers, and integers in 64 bits."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        plain = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.containers.Buffer)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(kinds, values)
        )
        return generate(builder, *plain)

    return result(*kinds), lower


def _place(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())


def _load(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.load(_place(builder, array, index, kind), align=1)


def _between(builder: Any, vector: Any, low: Any, high: Any) -> Any:
    def spread(number: Any) -> Any:
        first = builder.insert_element(_BYTES(None), builder.trunc(number, _BYTE), _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, VECTOR)(None))

    above_low = builder.sub(vector, spread(low))
    return builder.icmp_unsigned("<=", above_low, spread(builder.sub(high, low)))


@intrinsic
def load_eight(_: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]` on, as one integer."""
    return _instruction(types.uint64, partial(_load, kind=_LONG), data, at)


@intrinsic
def bytes_between(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """A mask whose bit k says whether `low <= data[at + k] <= high`."""

    def generate(builder: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
        vector = _load(builder, data, at, _BYTES)
        return builder.bitcast(_between(builder, vector, low, high), _LONG)

    return _instruction(types.uint64, generate, data, at, low, high)


@intrinsic
def copy_in_lower_case(_: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Copy a vector of bytes, with ASCII's capitals made small."""

    def generate(builder: Any, source: Any, start: Any, target: Any, place: Any) -> None:
        vector = _load(builder, source, start, _BYTES)
        capitals = _between(builder, vector, _LONG(ord("A")), _LONG(ord("Z")))
        lowered = builder.select(capitals, builder.or_(vector, _BYTES([0x20] * VECTOR)), vector)
        builder.store(lowered, _place(builder, target, place, _BYTES), align=1)

    return _instruction(types.void, generate, source, start, target, place)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set, or 64 if none is."""
    return _instruction(types.int64, lambda builder, m: builder.cttz(m, cgutils.false_bit), mask)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return _instruction(types.int64, lambda builder, mask: builder.ctpop(mask), mask)


@intrinsic
def mixed_product(_: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, combined by exclusive or."""

    def generate(builder: Any, left: Any, right: Any) -> Any:
        product = builder.mul(builder.zext(left, _WIDE), builder.zext(right, _WIDE))
        return builder.trunc(builder.xor(product, builder.lshr(product, _WIDE(64))), _LONG)

    return _instruction(types.uint64, generate, left, right)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` from memory, without waiting. Any index is safe."""

    def generate(builder: Any, array: Any, index: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = _INT(0), _INT(3), _INT(1)
        builder.call(function, [_place(builder, array, index, _BYTE), to_read, to_keep, as_data])

    return _instruction(types.void, generate, array, index)


@intrinsic(prefer_literal=True)
def on_stack(_: Any, room: Any, dtype: Any, size: Any) -> Any:
    """An unset array of `size` items, up to the constant `room`. The compiler can tell that it
    overlaps no other, which spares each vector loop over it a check of that."""
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, step = context.make_array(kind)(context, builder), kind.dtype.bitwidth // 8
        data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), room.literal_value)
        populate_array(array, data, [values[2]], [_LONG(step)], step, None)
        return array._getvalue()

    return kind(room, dtype, types.int64), generate


def _of_the_system(name: str, arguments: int) -> Any:
    return types.ExternalFunction(name, types.int64(*[types.int64] * arguments))


calloc, free = _of_the_system("calloc", 2), _of_the_system("free", 1)
memcpy, madvise = _of_the_system("memcpy", 3), _of_the_system("madvise", 3)


def _array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [_LONG(item := context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    populate_array(array, builder.inttoptr(address, array.data.type), shape, strides, item, None)
    return array._getvalue()


def rows_at(width: int) -> Any:
    """An instruction from an address and an index to that row of so many 64-bit numbers."""
    kind = types.Array(types.int64, 1, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.add(values[0], builder.mul(values[1], _LONG(8 * width)))
        return _array_at(context, builder, kind, address, [_LONG(width)])

    return intrinsic(lambda _, address, index: (kind(types.int64, types.int64), generate))


def arrays_at(example: tuple[Any, ...], width: int) -> Any:
    """An instruction that gives nested tuples of arrays like the example, from rows of `width`
    numbers. After the first, each row starts with an array's address and ends with its shape."""
    whole = typeof(example)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        numbers, rows = builder.inttoptr(values[0], _LONG.as_pointer()), count(width, width)

        def made(kind: Any) -> Any:
            if isinstance(kind, types.containers.BaseTuple):
                return context.make_tuple(builder, kind, [made(part) for part in kind])
            start = next(rows)
            places = start, *range(start + width - kind.ndim, start + width)
            address, *shape = (_load(builder, numbers, _LONG(at), _LONG) for at in places)
            return _array_at(context, builder, kind, address, shape)

        return made(whole)

    return intrinsic(lambda _, address: (whole(types.int64), generate))
