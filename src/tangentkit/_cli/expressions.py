"""Reading an architecture or a recipe in Python's syntax. It is parsed, and never evaluated."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tangentkit import layers
from tangentkit._base.errors import InputError, listing
from tangentkit._models.architecture import Architecture
from tangentkit._models.presets import MLP, ConvNet, TwoLayer
from tangentkit._models.sequential import Sequential
from tangentkit._training.recipe import Recipe

_NEED_CODE = ("Layer", "Elementwise")
_CALLS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (TwoLayer, MLP, ConvNet, Sequential)},
    **{name: getattr(layers, name) for name in layers.__all__ if name not in _NEED_CODE},
    "sqrt": math.sqrt,
}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_PREFIXES = ("tk", "layers", "tk.layers")
_MAX_CHARACTERS, _MAX_COPIES = 10_000, 1000
_EXAMPLE = '"Sequential(Conv(), Relu(), GlobalAvgPool(), Dense())"'
_RECIPE_EXAMPLE = '"learning_rate=0.01, steps=200, optimizer=adam"'


def parse_architecture(text: str) -> Architecture:
    with _reading("--model", text, _EXAMPLE):
        model = _value(ast.parse(text.strip(), mode="eval").body, copies=1)
        if not isinstance(model, Architecture):
            raise InputError(f"It is not a whole architecture, such as {_EXAMPLE}.")
        return model


def parse_recipe(text: str) -> Recipe:
    """Read the keywords of a `Recipe`. Its words need no quotes."""
    with _reading("--recipe", text, _RECIPE_EXAMPLE):
        match ast.parse(f"Recipe({text})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                settings: dict[Any, Any] = {
                    each.arg: getattr(each.value, "id", None) or _value(each.value, copies=1)
                    for each in keywords
                }
                return Recipe(**settings)
        raise InputError(f"Name each setting, as in {_RECIPE_EXAMPLE}.")


@contextmanager
def _reading(flag: str, text: str, example: str) -> Iterator[None]:
    try:
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"It is longer than {_MAX_CHARACTERS:,} characters.")
        yield
        return
    except SyntaxError as error:
        reason = f"{error.msg}. Write it like {example}."
    except (RecursionError, MemoryError):
        reason = "It is nested too deeply."
    except (ArithmeticError, TypeError, ValueError) as error:
        reason = str(error)
    raise InputError(f"{flag} {text!r:.80} cannot be read: {reason}")


def _value(node: ast.expr, copies: int) -> Any:
    """`copies` is how often the enclosing lists repeat this part."""
    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(operand)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, copies) for item in items]
        case ast.Starred(value=items):  # Layers in a list are spliced in anyway.
            return _value(items, copies)
        case ast.BinOp(ast.List() | ast.Tuple() as items, ast.Mult(), ast.Constant(int(times))):
            if max(times, 1) * copies > _MAX_COPIES:
                raise InputError(f"A layer can be repeated at most {_MAX_COPIES:,} times.")
            return _value(items, max(times, 1) * copies) * times
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](_number(left), _number(right))
        case ast.Call(func=name, args=args, keywords=keywords) if all(k.arg for k in keywords):
            return _callable(name)(
                *(_value(arg, copies) for arg in args),
                **{str(each.arg): _value(each.value, copies) for each in keywords},
            )
        case ast.Name(id=name):
            fix = f"Write {name}()." if name in _CALLS else "Put a word in quotes."
            raise InputError(f"{name} is a bare name. {fix}")
    raise InputError(
        f"{ast.unparse(node):.60} is not allowed. Use layers, lists, numbers and quoted words."
    )


def _number(node: ast.expr) -> float:
    value = _value(node, copies=1)
    if not isinstance(value, int | float):
        raise InputError(f"{ast.unparse(node):.60} is not a number. To repeat it, use [...] * 3.")
    return float(value)


def _callable(node: ast.expr) -> Callable[..., Any]:
    prefix, _, name = ast.unparse(node).rpartition(".")
    if name not in _CALLS or (prefix and prefix not in _PREFIXES):
        raise InputError(f"{ast.unparse(node):.60} is not one of {listing(_CALLS, len(_CALLS))}.")
    return _CALLS[name]
