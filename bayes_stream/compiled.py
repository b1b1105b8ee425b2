"""How kernels are compiled and cached.

Kernels make no arrays of their own, which lets us turn Numba's reference counting off. Those that
must grow are on `shelves`.
"""

import functools
import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import caching, codegen, compiler, registry
from numba.core.runtime import rtsys

Array = np.ndarray[Any, Any]
# In a kernel, `signed(x)` widens a small or unsigned integer. It and `flag(x)` also keep a constant
# from having a callee compiled again for its value.
signed: Any = np.int64
flag: Any = np.bool_
ONE = np.uint64(1)  # a plain 1 would make an unsigned sum signed, and an index checked for that
# A decorator. Zeros and infinities are answers here, whatever a program has told NumPy of them.
quietly = np.errstate(all="ignore")

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "forceinline": True,  # a call would copy seven words for each array in its arguments
}


@functools.cache
def _kernel_sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    kernels = (source for source in sources if b"numba" in source or __name__.encode() in source)
    return hashlib.sha256(b"".join(kernels)).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling the kernels that this needs. They are kept for next time."
    )


class _KeyedFiles:
    """Processes that compile at once can give two signatures one file, so each says whose it is."""

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, code: Any) -> None:
        self._files.save(key, (key, code))

    def load(self, key: Any) -> Any:
        owner, *code = self._files.load(key) or (None,)
        return code[0] if owner == key else None


class _AnyFolder(caching.InTreeCacheLocator):
    """The last resort: beside the source, whether or not that can be written to."""

    def ensure_cache_path(self) -> None:
        pass


class _GivenFolder(caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR, even if it is another user's, as in an image with the kernels built in."""

    def ensure_cache_path(self) -> None:
        if not os.access(self.get_cache_path(), os.R_OK | os.X_OK):
            super().ensure_cache_path()


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_GivenFolder, *caching.CacheImpl._locator_classes, _AnyFolder)


class _Cache(caching.FunctionCache):
    """Numba's own cache misses a change to a function that a kernel calls in another file."""

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _KeyedFiles(self._cache_file)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _kernel_sources_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, which takes 0.3 s.
        rtsys.initialize(context)
        with suppress(OSError):
            if loaded := self._load_overload(signature, context):
                return loaded
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # with nowhere to write, it is compiled each time
            super().save_overload(signature, code)


def _optimiser(machine: Any, level: int, unrolling: bool) -> Any:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    tuning.loop_unrolling = tuning.loop_interleaving = unrolling
    return llvm.create_pass_builder(machine, tuning)


class _Code(codegen.JITCodeLibrary):
    """Numba would optimise a function twice and make its machine code, and then do both again in
    each caller. Here that is done once, in the kernel that Python calls.

    Unrolled loops would double its size, and only those of arithmetic gain by it. So a function
    that may use fast arithmetic is unrolled beforehand.
    """

    def __init__(self, generator: Any, name: str, flags: Any) -> None:
        super().__init__(generator, name)
        self._is_part, self._is_arithmetic = flags.no_cpython_wrapper, bool(flags.fastmath)
        self.enable_object_caching()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                optimiser = _optimiser(self._codegen._tm, 1, unrolling=True)
                optimiser.getFunctionPassManager().run(function, optimiser)

    def _optimize_final_module(self) -> None:
        if self._is_arithmetic or not self._is_part:
            optimiser = _optimiser(self._codegen._tm, 3, unrolling=self._is_arithmetic)
            optimiser.getModulePassManager().run(self._final_module, optimiser)

    def _finalize_final_module(self) -> None:
        if not self._is_part:
            super()._finalize_final_module()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """A part has no machine code, so nowhere to keep the objects that Python would need."""
        return SimpleNamespace(set_env=lambda *_: None) if self._is_part else self._codegen


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.library = _Code(state.targetctx.codegen(), function.__qualname__, state.flags)
        return super().compile_extra(function)


class _Kernel(registry.CPUDispatcher):
    """To another kernel, it is a part like any other."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        given = _OPTIONS | options | {"nopython": True, "fastmath": False}
        super().__init__(function, targetoptions=given, pipeline_class=_Compiler)
        self._cache, self._options = _Cache(function), options

    @functools.cached_property
    def _part(self) -> Any:
        return inlined(self.py_func, **self._options)

    @property
    def _numba_type_(self) -> Any:
        return self._part._numba_type_


def kernel[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return cast(Function, _Kernel(function, **options))


def fixed_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, for one whose arguments always have the same types.

    Only the first call checks them: with many arrays, that takes longer than a record does.
    """
    dispatcher: Any = kernel(function)
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return cast(Function, call)


def inlined[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call."""
    given = _OPTIONS | {"no_cpython_wrapper": True, "fastmath": False} | options
    return cast(Function, numba.njit(pipeline_class=_Compiler, **given)(function))


def called[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, but not pasted into the kernels that call it, which then compile sooner."""
    return kernel(function, forceinline=False)


def brief[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, for one that takes less time than to hand the GIL to another thread would."""
    return kernel(function, nogil=False)


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """As `inlined`, but a product and a sum may be one instruction, which rounds once."""
    return inlined(function, fastmath={"contract"})


def vectorised[Function: Callable[..., Any]](function: Function) -> Function:
    """As `fused`, and sums may be reordered so that they use vector instructions."""
    return inlined(function, fastmath={"reassoc", "contract", "nsz"})
