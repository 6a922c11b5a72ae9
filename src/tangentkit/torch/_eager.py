"""Noticing the operators that are wrong without PyTorch's compiler."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch.overrides import TorchFunctionMode

from tangentkit._base.errors import InputError


class NeedsCompilerError(InputError):
    """Only the compiler finds the weights that the branches of `torch.cond` and its kin use."""


class FirstOrderOnly(TorchFunctionMode):
    """Raises at a higher-order operator: one that takes functions."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "namespace", None) == "higher_order":
            raise NeedsCompilerError(
                f"The module uses PyTorch's {func} operator on some rows only. Put such a row "
                "first, or use plain Python control flow."
            )
        return func(*args, **(kwargs or {}))


def checking_operators(eager: bool) -> AbstractContextManager[Any]:
    return FirstOrderOnly() if eager else nullcontext()
