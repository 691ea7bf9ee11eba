"""Numba compilation with the options that every kernel shares."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_VERIFIED_NUMBA_VERSIONS = {(0, 68)}


def compile_kernel(function: FunctionT) -> FunctionT:
    """Compile `function` with Numba, cached on disk and without the GIL.

    Fast-math is disabled: vector and scalar lanes must round identically, or a pixel's value
    would depend on the block origin.
    """
    import numba

    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        dispatcher = compile_function(cache=True)
    except RuntimeError:  # Neither the package nor the home directory is writable.
        return cast(FunctionT, compile_function())
    # The fast loader uses private Numba API, so other versions keep the default loader.
    if numba.version_info.short in _VERIFIED_NUMBA_VERSIONS and hasattr(dispatcher, "_cache"):
        dispatcher._cache.load_overload = partial(_load_cached_overload, dispatcher._cache)
    return cast(FunctionT, dispatcher)


def _load_cached_overload(cache: Any, signature: Any, context: Any) -> Any:
    """Load machine code without initialising the compiler, which takes a third of a small run."""
    from numba.core.runtime.nrt import rtsys

    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)
