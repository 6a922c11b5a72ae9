"""What sets a wrapped module's kernel apart from a built-in network's."""

from typing import Any, NoReturn

from numpy.typing import DTypeLike

from tangentkit._base.errors import InputError
from tangentkit._base.samples import AnySamples
from tangentkit._base.validation import as_float_dtype, column_names, require_column_order
from tangentkit._kernels.empirical.kernel import EmpiricalKernel
from tangentkit._kernels.empirical.operator import GradientOperator
from tangentkit._kernels.store import Folder


class TorchKernel(EmpiricalKernel):
    """It is never cut into tiles, since the form of a module's gradients may vary by row."""

    def operator(
        self,
        X: Any,
        Z: Any = None,
        max_bytes: float | None = None,
        *,
        dtype: DTypeLike = "float64",
        store: Folder | None = None,
    ) -> GradientOperator:
        """Return a SciPy `LinearOperator` that never forms the matrix, nor any tile of it.

        It works in the module's own precision, whatever `dtype` is.
        """
        as_float_dtype(dtype)
        if store is not None:
            self._identity()
        return self._gradient_operator(X, Z, max_bytes)

    def _pair(self, X: Any, Z: Any) -> tuple[AnySamples, AnySamples | None]:
        left = self._samples(X, "X")
        if Z is None or Z is X:
            return left, None
        pair = self.network._aligned(left, self._samples(Z, "Z"), "Z")
        require_column_order(Z, "Z", column_names(X))
        return pair

    def _identity(self) -> NoReturn:
        raise InputError(
            "A store cannot tell whether a module's code has changed between runs, so it cannot "
            "keep this kernel's tiles. Leave out store."
        )
