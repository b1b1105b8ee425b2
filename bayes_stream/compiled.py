"""How kernels are compiled and cached, and the few machine instructions that Numba lacks.

Kernels allocate nothing. Python owns every array and grows it when a kernel asks, which lets us
turn Numba's reference counting off.
"""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, types
from numba.extending import intrinsic

Array = np.ndarray[Any, Any]
# In a kernel, `signed(x)` widens a small or unsigned integer, and keeps a constant from having a
# callee compiled again for its value.
signed: Any = np.int64
_Function = TypeVar("_Function", bound=Callable[..., Any])
_DECLARES_KERNELS = re.compile(rb"^@(\w*kernel|inlined|vectorised)$", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _kernel_sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    kernels = (source for source in sources if _DECLARES_KERNELS.search(source))
    return hashlib.sha256(b"".join(kernels)).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling the kernels that this needs. They are kept for next time."
    )


class _Cache(caching.FunctionCache):
    """Numba's own cache misses a change to a function that a kernel calls in another file."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _kernel_sources_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        loaded = super().load_overload(signature, context)
        if loaded is None:
            _announce_compiling()
        return loaded


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = numba.njit(fastmath=False, **_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(_Function, dispatcher)


def fixed_kernel(function: Callable[..., int]) -> Callable[..., int]:
    """As `kernel`, for one whose arguments always have the same types.

    Only the first call checks them: with many arrays, that takes longer than a record does.
    """
    dispatcher: Any = kernel(function)
    entry = None

    def call(*arguments: Any) -> int:
        nonlocal entry
        entry = entry or dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return call


def inlined(function: _Function, fastmath: Any = False) -> _Function:
    """Compile a function that only kernels call."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "fastmath": fastmath}
    return cast(_Function, numba.njit(**options, **_OPTIONS)(function))


def vectorised(function: _Function) -> _Function:
    """As `inlined`, but sums may be reordered so that they use vector instructions."""
    return inlined(function, fastmath={"reassoc", "contract", "nsz"})


def view(function: _Function) -> _Function:
    """Compile a function that returns part of an array, which needs it pasted into its caller."""
    return cast(_Function, numba.njit(inline="always")(function))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [index])


@intrinsic
def load_eight(_: Any, data: Any, index: Any) -> Any:
    """The eight bytes from `data[index]` on, as one integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, index), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` from memory, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _POINTER)
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # read, keep, data

    return types.void(array, index), generate


_POINTER, _INT = cgutils.voidptr_t, cgutils.int32_t


@kernel
def copy_runs(source: Array, starts: Array, lengths: Array, target: Array, places: Array) -> None:
    """Copy `lengths[i]` items from `source[starts[i]]` to `target[places[i]]`, first to last."""
    for run in range(len(starts)):
        start, place = np.uint64(starts[run]), np.uint64(places[run])
        for offset in range(np.uint64(lengths[run])):
            target[place + offset] = source[start + offset]


def padded(array: Array, *shape: int) -> Array:
    """A copy of the array in a larger shape, with zeros in the new places."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
