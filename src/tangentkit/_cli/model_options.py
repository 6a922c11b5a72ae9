"""Describing an architecture on the command line."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from tangentkit._base.errors import InputError, listing
from tangentkit._cli.options import Amount, together

if TYPE_CHECKING:
    from tangentkit._models.architecture import Architecture

# The options that each family takes. With no --model, the first that takes them all is used.
_FAMILIES = {
    "two-layer": ("kappa", "zero_output"),
    "mlp": ("kappa", "zero_output", "hidden_layers", "activation", "bias_std", "frozen_layers"),
    "convnet": ("zero_output", "conv_layers", "readout"),
}
MODEL_HELP = (
    'two-layer, mlp, convnet, or an expression such as "Sequential(Dense(), Erf(), Dense())".'
)

shape_options = together(
    click.option("--hidden-layers", type=click.IntRange(0), help="The MLP's depth.  [default: 2]"),
    click.option("--activation", metavar="NAME", help="The MLP's, such as gelu.  [default: relu]"),
    click.option("--bias-std", type=Amount(or_zero=True), help="The scale of the MLP's biases."),
    click.option("--frozen-layers", type=click.IntRange(0), help="MLP layers that do not train."),
    click.option("--conv-layers", type=click.IntRange(1), help="The convnet's.  [default: 2]"),
    click.option(
        "--readout",
        type=click.Choice(["flatten", "average"]),
        help="The convnet's.  [default: flatten]",
    ),
    click.option(
        "--kappa",
        type=Amount(),
        help="The scale: init_std for two-layer, output_scale for mlp.  [default: 1]",
    ),
    click.option(
        "--zero-output", is_flag=True, default=None, help="Start the network with an output of 0."
    ),
)
model_options = together(
    click.option("--model", help=f"{MODEL_HELP} By default, the first that fits the options."),
    shape_options,
)


def take_shape(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that shape a model, and return those that were given."""
    names = [name for name in options if name in chain(*_FAMILIES.values())]
    taken = {name: options.pop(name) for name in names}
    return {name: value for name, value in taken.items() if value is not None}


def architectures(models: Sequence[str | None], shape: dict[str, Any]) -> list[Architecture]:
    """Give each named family the options that it takes, or find the family that takes all."""
    fitting = [family for family, taken in _FAMILIES.items() if shape.keys() <= set(taken)]
    names = [model for model in models if model is not None] or fitting[:1]
    if not names:
        raise InputError(
            f"No one model takes {listing(map(_flag, shape))}. Give --model {MODEL_HELP}"
        )
    built = [_build(model, shape) for model in names]
    for name in shape:
        if not any(name in _FAMILIES.get(model, ()) for model in names):
            family = next(family for family, taken in _FAMILIES.items() if name in taken)
            raise InputError(
                f"{_flag(name)} does not apply to --model {listing(names):.80}. "
                f"Use --model {family}, or an expression with all of its arguments."
            )
    return built


def _build(model: str, shape: dict[str, Any]) -> Architecture:
    from tangentkit._cli.expressions import parse_architecture
    from tangentkit._models.presets import MLP, ConvNet, TwoLayer

    if model not in _FAMILIES:
        if "(" not in model:
            raise InputError(f"--model is {model!r:.60}, but must be {MODEL_HELP}")
        return parse_architecture(model)
    options = {name: value for name, value in shape.items() if name in _FAMILIES[model]}
    if model == "convnet":
        return ConvNet(**options)
    kappa = options.pop("kappa", 1.0)
    if model == "mlp":
        return MLP(output_scale=kappa, **options)
    return TwoLayer(init_std=kappa, **options)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
