"""Reading from the autograd graph which tensors an output depends on."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor, nn
from torch.autograd.graph import Node

from tangentkit._base.errors import InputError


def nodes_of(output: Tensor, shortcuts: Mapping[Node, Sequence[Node]]) -> set[Node]:
    """Return the nodes that a backward pass reaches, if it jumps along the `shortcuts`."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting.extend(shortcuts[node] if node in shortcuts else _parents(node))
    return seen


def _parents(node: Node) -> Iterator[Node | None]:
    return (parent for parent, _ in node.next_functions)


def used_parameters(output: Tensor, own: set[int]) -> set[int]:
    """Return the ids of the parameters behind `output`, all of which must be visible and `own`."""
    used = set()
    for node in nodes_of(output, {}):
        if node.name() == "CheckpointFunctionBackward":
            raise InputError(
                "The module uses reentrant checkpointing, which hides weights from "
                "torch.autograd.grad. Give checkpoint use_reentrant=False."
            )
        if id(leaf := getattr(node, "variable", None)) in own:
            used.add(id(leaf))
        elif isinstance(leaf, nn.Parameter):
            # A closure is not copied with its module, so it goes on using the original's weights.
            raise InputError(
                f"The module uses a parameter of shape {tuple(leaf.shape)} that a copy of it does "
                "not own: one kept in a plain list, or reached through a lambda or a global. "
                "Register it (nn.ModuleList, nn.ParameterList) and reach it through a method."
            )
    return used
