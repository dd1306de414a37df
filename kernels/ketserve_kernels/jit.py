"""Numba compilation, cached on disk."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numba.extending
from numpy.typing import NDArray

from ketserve import operators, sizing
from ketserve.errors import KetserveError

Function = TypeVar("Function", bound=Callable[..., Any])
Record: TypeAlias = Any
"""One element of a structured array. Compiled code passes it by reference and reads its fields as attributes."""
Records: TypeAlias = NDArray[Any]


def cache_directory() -> Path:
    return Path(os.environ.get("KETSERVE_CACHE_DIR") or Path.home() / ".cache" / "ketserve")


@functools.cache
def _numba_cache() -> str:
    """Numba watches only a function's own file, so it would keep stale copies of other files' code and constants."""
    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(operators.__file__), Path(sizing.__file__)]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    folder = cache_directory() / "numba" / digest.hexdigest()[:16]
    # Without this check, Numba would quietly use a folder that is not keyed by the digest.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        detail = f"Compiled code cannot be cached: {error}. Set KETSERVE_CACHE_DIR to a folder that can be written."
        raise KetserveError("cache_not_writable", detail) from error
    return str(folder)


def _compile(function: Function, **options: Any) -> Function:
    shared_setting, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _numba_cache()
    try:
        return cast(Function, numba.njit(function, cache=True, error_model="numpy", no_cfunc_wrapper=True, **options))
    finally:
        numba.config.CACHE_DIR = shared_setting


def jit(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL."""
    return _compile(function, nogil=True)


def jit_helper(function: Function) -> Function:
    """Compiles a function that only compiled code calls, which takes half the time."""
    return cast(Function, numba.extending.register_jitable(error_model="numpy")(function))


def jit_inline(function: Function) -> Function:
    """As `jit_helper`, for the parts of a kernel. Inlining keeps vectors in registers and constants constant."""
    return cast(Function, numba.extending.register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function))


def jit_kernel(function: Function) -> Function:
    """As `jit`, for code that many threads run. It cannot allocate, and so they share no reference counts."""
    return _compile(function, nogil=True, _nrt=False)


def jit_sum_allocating(function: Function) -> Function:
    """As `jit_sum`, for a kernel that sets up arrays of its own."""
    return _compile(function, nogil=True, fastmath={"reassoc", "contract"})


def jit_sum(function: Function) -> Function:
    """As `jit_kernel`, but sums may be reordered so that they vectorise."""
    return _compile(function, nogil=True, _nrt=False, fastmath={"reassoc", "contract"})
