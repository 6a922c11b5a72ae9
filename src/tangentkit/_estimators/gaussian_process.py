"""Our kernels in scikit-learn's Gaussian processes."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from tangentkit._base.arrays import Array
from tangentkit._base.errors import InputError
from tangentkit._base.pickling import Picklable
from tangentkit._base.validation import shown
from tangentkit._kernels.kernel import Kernel


class GaussianProcessKernel(Picklable, kernels.Kernel):  # type: ignore[misc]
    """A kernel for `GaussianProcessRegressor` and `GaussianProcessClassifier`.

    It has no hyperparameters of its own. Multiply it by a `ConstantKernel` to fit its scale, and
    add a `WhiteKernel` to fit the noise.

    Parameters
    ----------
    kernel : Kernel
        Such as `model.ntk()` or `model.nngp()`.
    """

    def __init__(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"kernel must be a tangentkit kernel, such as model.ntk(), but is {shown(kernel)}."
            )
        self.kernel = kernel

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the kernel matrix and, with `eval_gradient`, its empty gradient as well."""
        if eval_gradient and Y is not None:
            raise InputError("The gradient can only be evaluated when Y is None.")
        matrix = self.kernel(X, Y)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def diag(self, X: Any) -> Array:
        return self.kernel.diag(X)

    def is_stationary(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"GaussianProcessKernel({self.kernel!r})"
