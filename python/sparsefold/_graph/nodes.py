"""Reads the nodes of a traced graph, in Dynamo's spelling or in `torch.export`'s."""

from __future__ import annotations

import functools
import operator
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg


class Refusal(Exception):
    """Why a model is left to PyTorch, as a clause that can follow "because"."""


class Retreat(Exception):
    """Abandons a call that has changed nothing yet, so that the model's own `forward` can take it."""


# These return their operand itself when there is nothing to do.
_DROPOUTS = {"dropout", "dropout1d", "alpha_dropout", "feature_dropout"}
MAY_DO_NOTHING = {
    *("to", "type", "type_as", "int", "long", "float", "half", "bfloat16", "cpu", "cuda", "contiguous"),
    *("detach_", "pos", *_DROPOUTS),
}
_VIEWS = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("expand", "expand_as", "permute", "transpose", "t", "T", "mT", "numpy_T", "movedim", "swapaxes"),
    *("getitem", "slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind"),
    *("detach", "data", "alias", "as_tensor", "lift_fresh_copy"),
}
_RANDOM = re.compile(r"rand|normal_?$|bernoulli|uniform|multinomial|poisson|rrelu|gumbel|exponential")
_RESHAPES_IN_PLACE = {f"{name}_" for name in ("squeeze", "unsqueeze", "t", "transpose", "set", "as_strided")}
_RESHAPES_IN_PLACE |= {"resize_", "resize_as_"}
_KNOWN_MODULES = "torch", "_operator", "operator", "math", "builtins"
ASSERTIONS = {"_assert_scalar", "_check", "_assert", "_assert_async", "sym_constrain_range_for_size"}


def name_of(node: Node) -> str:
    """The operation's name. It is qualified unless it is one of torch's or Python's own."""
    target: Any = node.target
    if isinstance(target, str):
        return target[2:-2] if target.startswith("__") else target
    if target in (operator.and_, operator.or_, operator.not_):
        return str(target.__name__[:-1])
    if target is getattr:
        return str(node.args[1])
    if qualified := _operator_name(target):
        return re.sub("^__(.*)__$", r"\1", qualified.removeprefix("aten::"))
    name, module = getattr(target, "__name__", type(target).__name__), getattr(target, "__module__", None)
    is_known = (module or "torch").partition(".")[0] in _KNOWN_MODULES and not _is_higher_order(target)
    return name if is_known else f"{module}.{name}"


def _operator_name(target: Any) -> str:
    return str(getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", ""))


def _is_higher_order(target: Any) -> bool:
    return any(base.__name__ == "HigherOrderOperator" for base in type(target).__mro__)


def fake(node: Any) -> Any:
    """What the tracer knows of a node's result. Any other argument stands for itself."""
    return node.meta.get("example_value", node.meta.get("val")) if isinstance(node, Node) else node


def expression(size: Any) -> Any:
    """A size, or the node of one, as an integer or a SymPy expression. Comparing those adds no guard."""
    size = fake(size)
    if not isinstance(size, (torch.SymInt, torch.SymBool)):
        return size
    symbolic = size.node.expr
    return int(symbolic) if symbolic.is_Integer else symbolic


def holds_from(least: int, condition: Any, size: Any) -> bool:
    """Whether a SymPy condition is true for every value of a size from `least` on."""
    # SymPy takes a second to load.
    import sympy

    return condition.xreplace({size: sympy.Dummy(integer=True, nonnegative=True) + least}) is sympy.true


def shape_of(tensor: Tensor) -> list[Any]:
    return [*map(expression, tensor.shape)]


def tensors_in(thing: Any) -> Iterator[Tensor]:
    if isinstance(thing, Tensor):
        yield thing
    elif isinstance(thing, (list, tuple)):
        for item in thing:
            yield from tensors_in(item)


def storages(*nodes: Any) -> set[Any]:
    """The memory of the nodes' results. Views of one tensor have the same."""
    found = tensors_in([fake(node) for node in nodes if isinstance(node, Node)])
    memories = (tensor.untyped_storage() for tensor in found if tensor.layout == torch.strided)
    return {getattr(memory, "stands_for", memory) for memory in memories}


def note_idle_dropout(node: Node) -> None:
    """Has `storages` know that dropout in eval mode returns its operand, where a tracer makes a copy."""
    if is_call(node) and name_of(node) in _DROPOUTS and not has_effect(node) and node.args:
        [memory] = storages(node.args[0])
        if storages(node) != {memory}:
            fake(node).untyped_storage().stands_for = memory


def is_call(node: Node) -> bool:
    return node.op.startswith("call_")


def returns_its_operand(node: Node) -> bool:
    """Whether the result is the first argument, changed in place or not."""
    result, operand = fake(node), fake(node.args[0]) if node.args else None
    if not (isinstance(result, Tensor) and isinstance(operand, Tensor)) or name_of(node) in _VIEWS:
        return False
    return bool(storages(node) & storages(node.args[0])) and shape_of(result) == shape_of(operand)


def _argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def written(node: Node) -> set[Any]:
    """The memory that a call may write to."""
    name, target = name_of(node), node.target
    if name in _RESHAPES_IN_PLACE:
        raise Refusal(f"it changes a tensor's shape in place, with {describe(node)}")
    if name in _VIEWS or (name in MAY_DO_NOTHING and not has_effect(node)):
        return set()
    everything = storages(*node.all_input_nodes)
    if "." in name or node.op == "call_module":
        return everything
    if "::" in name:
        overloads = [getattr(target, each) for each in getattr(target, "overloads", list)()] or [target]
        return everything if any(overload._schema.is_mutable for overload in overloads) else set()
    if name in ("batch_norm", "instance_norm") and _argument(node, 5, "training", name == "instance_norm"):
        at = 1 if target is getattr(torch.nn.functional, name) else 3
        return storages(
            *map(functools.partial(_argument, node), (at, at + 1), ("running_mean", "running_var"))
        )
    if name == "setitem" or name.endswith("_"):
        first = node.args[0]
        return storages(*first) if isinstance(first, (list, tuple)) else storages(first)
    # This covers `+=`, `inplace=True` and `out=`.
    return storages(node) & everything


def has_effect(node: Node) -> bool:
    """Whether a call does more than compute and write tensors, so that it must run exactly once."""
    name = name_of(node)
    if "dropout" in name:
        return bool(_argument(node, 2, "training", node.kwargs.get("train", True)))
    return "." in name or "autocast" in name or "inference_mode" in name or bool(_RANDOM.search(name))


def run_node(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """The result of a call, given those of its inputs."""
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


_LIBRARIES = Path(torch.__file__).parent, Path(__file__).parents[1]


def _is_users(file: str) -> bool:
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    return not (is_standard or file.startswith("<") or any(map(Path(file).is_relative_to, _LIBRARIES)))


def user_line(frames: Iterable[tuple[str, Any]]) -> str:
    """Of files and lines from the outermost call inwards, the last in the user's code, as ` at file:line`."""
    return next((f" at {file}:{line}" for file, line in reversed([*frames]) if _is_users(file)), "")


def describe(node: Node) -> str:
    """The operation, with the file and line that called it."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return name_of(node).removeprefix("sparsefold::") + user_line(frames)
