"""How every fused loop is compiled: serial, without the GIL, and cached on disk.

numba renews a loop's cached code only when the loop's own file changes. After editing a function or
a constant that a loop takes from another file, delete the `*.nbi` files under this folder.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic, register_jitable

from tangentkit._base.version import __version__

Function = TypeVar("Function", bound=Callable[..., Any])
IS_COMPILING = not numba.config.DISABLE_JIT


def _options(*fastmath: str) -> dict[str, Any]:
    # Nothing calls these loops from C, and a wrapper takes as long to compile as a small loop.
    return {"error_model": "numpy", "fastmath": {"contract", *fastmath}, "no_cfunc_wrapper": True}


def _compiler(*fastmath: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        # This names the cache's files, so that an upgrade never runs the last release's code.
        function.__qualname__ += f"_{__version__}"
        options = {"nogil": True, **_options(*fastmath)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no folder that it can write to.
            return numba.njit(**options)(function)

    return decorate


compiled = _compiler()
# A sum only vectorises when its terms may be reordered.
compiled_sum = _compiler("reassoc")


def inlined(function: Function) -> Function:
    """Compile and cache a function only inside its callers. From Python it runs uncompiled."""
    return register_jitable(forceinline=True, **_options())(function)


def _widen(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        attributes = builder.function.attributes
        if isinstance(attributes, set):  # llvmlite's own `add` only takes attributes that it lists.
            set.add(attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), generate


# Call this first in a loop bound by arithmetic. LLVM otherwise uses only half of AVX-512's width.
use_widest_vectors: Callable[[], None] = intrinsic(_widen) if IS_COMPILING else lambda: None
