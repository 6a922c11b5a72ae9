"""The backend that solvers are given."""

from tangentkit._kernels.backend import Backend

__all__ = ["Backend"]
