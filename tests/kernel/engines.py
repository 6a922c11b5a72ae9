"""The general engine, on each library's arrays."""

import numpy as np
import pytest
import torch

from tangentkit._kernels.analytic import output_state
from tangentkit._layers.inputs import sample_shape

LIBRARIES = [np, torch]
each_library = pytest.mark.parametrize("library", LIBRARIES, ids=["numpy", "torch"])


def general(layers, X, Z, library):
    """Return the NNGP and the NTK."""
    X, Z = (np.array(rows, float) for rows in (X, Z))
    shape = sample_shape(layers, X.shape[1:], "X")
    state = output_state(layers, *(library.asarray(rows.reshape(-1, *shape)) for rows in (X, Z)))
    kernels = state.nngp.cross, state.ntk
    assert all(each.dtype == library.float64 for each in kernels)
    return [np.asarray(each) for each in kernels]
