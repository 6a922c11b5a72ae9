import copy
import dataclasses
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone

import tangentkit as tk
from tangentkit import layers as L
from tangentkit.layers import (
    AvgPool,
    Conv,
    Dense,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    Relu,
    Residual,
)

D, C, R = Dense(), Conv(), Relu()
STACK = tk.Sequential(
    C, Residual(L.LeakyRelu(0.1), C), AvgPool(2), R, Flatten(), D, zero_output=True
)


@pytest.mark.parametrize("model", [STACK, tk.ConvNet(), tk.MLP(activation=L.LeakyRelu(0.2))])
def test_models_are_values(model):
    names = {"Sequential": tk.Sequential, "ConvNet": tk.ConvNet, "MLP": tk.MLP, **vars(L)}
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model), dataclasses.replace(model)]
    assert {model, *twins, eval(repr(model), names)} == {model}
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.zero_output = False


def test_nested_parameters_replace_a_stack():
    estimator = clone(tk.NTKRegressor(STACK)).set_params(model__layers=[D, R, D])
    assert estimator.model == tk.Sequential(D, R, D, zero_output=True)


def test_lists_and_stacks_are_spliced():
    assert tk.Sequential(tk.Sequential(D, R, D), [R, D] * 2).layers == (D, R) * 3 + (D,)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "at least one layer"),
        ([R, D], r"layers\[0\], Relu\(\), needs a Gaussian input, but gets the raw input"),
        ([D, R, L.Erf(), D], r"layers\[2\], Erf.*output of layers\[1\], Relu"),
        ([C, R, AvgPool(2), R, Flatten(), D], r"layers\[3\], Relu.*Gaussian"),
        ([C, Flatten(), R, D], r"layers\[2\], Relu.*output of layers\[1\], Flatten"),
        ([C, R, Flatten(), LayerNorm(), D], r"layers\[3\], LayerNorm.*Gaussian"),
        ([D, R, Residual(D), R, D], r"layers\[3\], Relu.*Gaussian"),
        ([D, Residual(D, R, R, D), D], r"layers\[1\].layers\[2\], Relu"),
        ([Residual(D), D], r"layers\[0\], a Residual, gets the raw input"),
        ([C, Flatten(), Residual(D), D], r"layers\[2\], a Residual.*change the shape"),
        ([D, Residual(R), D], r"layers\[1\].*independent of its input"),
        ([D, Residual(D, R), D], r"layers\[1\].*independent of its input"),
        ([D, Residual(LayerNorm()), D], r"layers\[1\].*independent of its input"),
        ([D, Residual(Residual(D)), D], r"layers\[1\].*independent of its input"),
        (
            [C, Residual(Conv(stride=2)), Flatten(), D],
            r"layers\[1\].layers\[0\].*changes the shape",
        ),
        ([C, Residual(Conv(padding="valid")), Flatten(), D], "changes the shape"),
        ([C, Residual(AvgPool(2), C), Flatten(), D], "changes the shape"),
        ([C, Residual(GlobalAvgPool(), D), D], "changes the shape"),
        ([Flatten(), C, Flatten(), D], r"layers\[1\], Conv.*needs an image.*layers\[0\], Flatten"),
        ([C, GlobalAvgPool(), AvgPool(2), D], r"layers\[2\], AvgPool.*needs an image"),
        ([C, R, D], r"layers\[2\].*an output for each pixel"),
        ([D, R], r"layers\[1\], Relu\(\), has no readout"),
        ([C, Flatten()], r"layers\[1\], Flatten\(\), has no readout"),
        ([D, Residual(R, D)], r"layers\[1\], Residual.*has no readout"),
        ([GlobalAvgPool()], "no weights"),
        ([STACK, R, D], "nested Sequential has zero_output"),
    ],
)
def test_a_stack_with_no_limit_is_refused(layers, message):
    with pytest.raises(ValueError, match=message):
        tk.Sequential(*layers)


@dataclass(frozen=True)
class Scaled:
    factors: list

    def __call__(self, x):
        return self.factors[0] * x


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tk.Sequential(D, Relu, D), TypeError, r"layers\[1\] is the class Relu"),
        (lambda: tk.Sequential(D, np.tanh, D), TypeError, "Elementwise"),
        (lambda: tk.Sequential(D, width=3), TypeError, "unexpected keyword argument 'width'"),
        (lambda: Residual("relu"), TypeError, r"Residual's layers\[0\] is 'relu'"),
        (lambda: Dense(-1.0), ValueError, "weight_std must be finite"),
        (lambda: Conv(3, (3, 1.5)), TypeError, "stride must be a whole number"),
        (lambda: Conv(padding="SAME"), ValueError, "'same', 'valid'"),
        (lambda: AvgPool(0), ValueError, "size must be at least 1"),
        (lambda: L.LeakyRelu(math.nan), ValueError, "slope"),
        (lambda: L.Elementwise("tanh"), TypeError, "must be a hashable function"),
        (lambda: L.Elementwise(Scaled([2.0])), TypeError, "must be a hashable function"),
        (lambda: L.Elementwise(lambda x: np.cumsum(x, -1)), ValueError, "each entry alone"),
        (lambda: L.Elementwise(math.tanh), TypeError, "must take a NumPy array"),
        (lambda: L.Elementwise(np.sum), ValueError, "one real number for each entry"),
        (lambda: L.Elementwise(np.sin, np.log), ValueError, "derivative, log, must be finite"),
        (lambda: L.Elementwise(lambda x: x - x.mean()), ValueError, "each entry alone"),
        (lambda: L.Elementwise(lambda x: np.sin(x, x)), ValueError, "changes its argument"),
        (lambda: tk.MLP(activation=Relu), TypeError, "is the class Relu"),
        (lambda: tk.MLP(activation=D), ValueError, "The choices are 'relu'"),
        (lambda: tk.MLP(activation=np.zeros_like), ValueError, "mean square of 0"),
        (lambda: tk.ConvNet(readout="max"), ValueError, "'flatten'"),
        (lambda: tk.ConvNet(conv_layers=0), ValueError, "at least 1"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_width_given_to_dense_is_noticed():
    with pytest.warns(tk.TangentkitWarning, match="not a width"):
        Dense(512)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((3, 8, 8), "looks channels-first"),
        ((64,), "takes images"),
        ((1, 4, 2), r"too small.*layers\[2\], AvgPool\(size=2\), needs at least 2 × 2.*gets 1 × 4"),
    ],
)
def test_bad_images(shape, message):
    with pytest.raises(ValueError, match=message):
        STACK.build(shape, 4)
    with pytest.raises(ValueError, match=message):
        STACK.ntk()(np.ones((2, *shape)))


def test_a_function_of_ones_own_is_not_saved(tmp_path):
    X = np.random.default_rng(0).standard_normal((8, 2))
    for model in tk.MLP(activation=np.arctan), tk.Sequential(D, L.Elementwise(np.arctan), D):
        with pytest.raises(ValueError, match="your own function 'arctan'"):
            tk.save(tk.NTKRegressor(model).fit(X, X[:, 0]), tmp_path / "model.npz")


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_channels_first_is_noticed_for_any_number_of_colours(planes):
    kernel, images = tk.ConvNet().ntk(), np.ones((2, planes, 16, 20))
    with pytest.raises(ValueError, match="channels-first"):
        kernel(images)
    assert kernel(np.moveaxis(images, 1, -1)).shape == (2, 2)


def test_a_small_image_may_have_many_channels():
    assert tk.ConvNet().ntk()(np.ones((2, 4, 6, 16))).shape == (2, 2)
