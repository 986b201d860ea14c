"""Records torch's operations."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .graph import FLOATS, Graph
from .lowering import LOWERINGS, Call, Grouped, NotNative
from .tape import Node, Size, Symbol, Tape, calling_instruction, concrete, has_symbol

IMMUTABLE = (
    *(type(None), type(Ellipsis), bool, int, float, complex, str, bytes, range, np.generic),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
)
# What every native value answers alike, whatever the scan.
_FIXED = {"dtype", "device", "ndim", "dim", "ndimension", "layout", "requires_grad", "element_size"}
_FIXED |= {"is_cuda", "is_cpu", "is_sparse", "is_quantized", "is_nested", "is_floating_point", "is_complex"}
# If these return their operand, that follows from types and modes, which are guarded.
_MAY_DO_NOTHING = {"to", "type", "type_as", "int", "long", "float", "half", "bfloat16", "cpu", "cuda"}
_MAY_DO_NOTHING |= {"contiguous", "dropout", "alpha_dropout"}
_RANDOM = re.compile(r"rand|normal$|bernoulli|dropout|uniform|multinomial|poisson|rrelu|gumbel|exponential")
_IN_PLACE = re.compile(
    r"[^_].*[^_]_|__i(add|sub|mul|truediv|floordiv|div|mod|pow|and|or|xor|.shift)__|__setitem__"
)


def autocast_state() -> Any:
    if not torch._C._is_any_autocast_enabled():
        return None
    return [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda")]


def tensors_in(thing: Any) -> Iterator[Tensor]:
    if isinstance(thing, Tensor):
        yield thing
    elif isinstance(thing, (list, tuple, dict)):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from tensors_in(item)


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]


def _version(tensor: Tensor) -> int:
    return -1 if tensor.is_inference() else tensor._version


class Operations(TorchFunctionMode):
    """Puts each operation on the tape and, where it can, in the graph."""

    def __init__(self, state: list[Tensor], names: dict[int, str]) -> None:
        super().__init__()
        self.tape = Tape()
        self.graph: Graph | None = None
        # Of the model's modules and tensors, by their ids.
        self.names = names
        self.state = {id(tensor): tensor for tensor in state}
        # The memory of the model and of the arguments, which a recording must leave as it is.
        self.borrowed = set(map(storage, state))
        self.autocast = autocast_state()
        self._nodes: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        self._grouped: dict[Node, Grouped] = {}

    def register(self, tensor: Tensor, node: Node) -> Node:
        if node.volatile and tensor.requires_grad and torch.is_grad_enabled():
            raise self.tape.refuse("it records gradients")
        self._nodes[id(tensor)] = weakref.ref(tensor), node
        return node

    def find(self, tensor: Tensor) -> Node | None:
        reference, node = self._nodes.get(id(tensor), (None, None))
        if reference is not None and reference() is tensor:
            return node
        if id(tensor) in self.state:
            return self.register(tensor, self.tape.add("{}", tensor, constant=tensor, sources=[tensor]))
        return None

    def node_of(self, tensor: Tensor) -> Node:
        node = self.find(tensor)
        if node is None:
            raise self.tape.refuse(
                "it uses a tensor that is not its own, and that torch was not seen to make"
            )
        return node

    def refer(self, thing: Any) -> Any:
        """The node that gives an operation's argument, or the argument itself if it cannot change."""
        kind = type(thing)
        if kind is Symbol:
            return thing.node
        if isinstance(thing, Tensor):
            return self.node_of(thing)
        if isinstance(thing, IMMUTABLE):
            return thing
        if kind is np.ndarray:
            return self.tape.add("{}.copy()", thing.copy())
        if kind is slice:
            return self.tape.add("slice({}, {}, {})", *map(self.refer, (thing.start, thing.stop, thing.step)))
        if kind is dict:
            return self.collect(kind, [self.refer(part) for item in thing.items() for part in item])
        if kind in (list, tuple, Size):
            return self.collect(kind, [*map(self.refer, thing)])
        raise self.tape.refuse(f"it hands torch a {kind.__name__}")

    def collect(self, kind: type, parts: list[Any]) -> Node:
        """A list or tuple of the parts, or a dictionary whose keys and values they are in turn."""
        if kind is dict:
            return self.tape.add("{{" + "{}: {}, " * (len(parts) // 2) + "}}", *parts)
        return self.tape.add(("[%s]" if kind is list else "(%s)") % ("{}, " * len(parts)), *parts)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "a custom operation")
        if name == "__get__":
            name = function.__self__.__name__
        self.tape.settle(calling_instruction() if has_symbol((args, kwargs)) else None)
        operands = [*tensors_in((args, kwargs))]
        if name in ("_set_grad_enabled", "device") and not operands:
            return function(*args, **kwargs)
        if name in ("shape", "size", "__len__", "numel"):
            return self._measure(name, *args, **kwargs)
        if name in _FIXED and self.node_of(args[0]).value:
            return function(*args, **kwargs)
        return self._record(name, function, args, kwargs, operands)

    def _record(self, name: str, function: Any, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        """Runs an operation, and adds its line."""
        if _RANDOM.search(name) and kwargs.get("training", True):
            raise self.tape.refuse(f"it draws random numbers, in {name}")
        is_custom = isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))
        if is_custom or name == "__set__" or "out" in kwargs:
            self._check_writable(name, operands)
        elif _IN_PLACE.fullmatch(name) or kwargs.get("inplace"):
            self._check_writable(name, operands[:1])
        parts: list[Any] = [*map(self.refer, args), self.refer(kwargs) if kwargs else {}]
        versions = [*map(_version, operands)]
        result = function(*concrete(tuple(args)), **concrete(kwargs))
        changed = [tensor for tensor, version in zip(operands, versions) if _version(tensor) != version]
        self._check_writable(name, changed)
        if name in _MAY_DO_NOTHING and result is args[0] and not changed:
            return result

        template = "{}(" + "{}, " * len(args) + "**{})"
        node = self.tape.add(template, function, *parts, operation=name)
        node.sources = [source for tensor in operands for source in self.node_of(tensor).sources]
        aliases = [alias for tensor in changed for alias in self._aliases(tensor)]
        if isinstance(result, Tensor) and not is_custom and len(aliases) <= 1:
            self._lower(node, name.strip("_"), args, kwargs, result)
        if not node.value and autocast_state() != self.autocast:
            raise self.tape.refuse(f"it switches autocast around {name}")
        if changed and not node.value:
            # From here on PyTorch holds this memory's values, under every name that it has.
            node.effect = True
            for alias in aliases:
                self.register(alias, self.tape.add("{}", self.node_of(alias), volatile=True, operation=name))
            if result is None or result is changed[0]:
                return result
        is_fixed = all(self.node_of(tensor).constant is not None for tensor in operands)
        return self._adopt(name, result, node, is_fixed and not has_symbol((args, kwargs)))

    def _check_writable(self, name: str, tensors: list[Tensor]) -> None:
        if name == "__set__" or any(storage(tensor) in self.borrowed for tensor in tensors):
            raise self.tape.refuse(f"it may change an argument or a tensor of its own in place, in {name}")

    def _aliases(self, tensor: Tensor) -> list[Tensor]:
        alive = (reference() for reference, _ in [*self._nodes.values()])
        return [other for other in alive if other is not None and storage(other) == storage(tensor)]

    def _adopt(self, name: str, result: Any, node: Node, is_constant: bool) -> Any:
        """What the model's code gets in place of an operation's result."""
        if isinstance(result, Tensor):
            if result.is_inference() and storage(result) not in self.borrowed:
                raise self.tape.refuse("it enters inference mode, which hides changes in place")
            node.constant = result if is_constant else None
            self.register(result, node)
            return result
        if isinstance(result, (list, tuple)) and name != "stride":
            if len(result) > 64:
                raise self.tape.refuse(f"it takes a tensor apart in Python, with {name}")
            self.tape.require("len({}) == {}", node, len(result), volatile=False)
            parts = (self.tape.add("{}[{}]", node, at, sources=node.sources) for at in range(len(result)))
            items = [self._adopt(name, item, part, is_constant) for item, part in zip(result, parts)]
            return items if type(result) is list else result
        if name in ("item", "tolist"):
            return Symbol(self.tape, node, result)
        is_stable = name in _FIXED or name in ("__bool__", "is_contiguous") or not node.volatile
        if is_stable and isinstance(result, IMMUTABLE) and name != "data_ptr":
            node.operation = ""
            self.tape.require("{} == {}", node, result, volatile=node.volatile and name == "__bool__")
            return result
        raise self.tape.refuse(f"it takes a tensor's data out of torch, with {name}")

    def _measure(self, name: str, input: Tensor, dim: Any = None) -> Any:
        node = self.node_of(input)
        shape: list[Any]
        if node.value and not node.value.dense:
            shape = [node.value.level.rows, node.value.channels]
        elif node.level:
            shape = [node.level.rows, input.shape[1]]
        else:
            self.tape.require("{}.ndim == {}", node, input.ndim, volatile=False)
            shape = []
            for axis, extent in enumerate(input.shape):
                measure = self.tape.add("{}.shape[{}]", node, axis, volatile=node.volatile and axis == 0)
                shape.append(Symbol(self.tape, measure, extent))
        if name == "numel":
            return Size(shape).numel()
        if name == "__len__":
            return int(shape[0])
        return Size(shape) if dim is None else shape[dim]

    def _lower(self, node: Node, name: str, args: Any, kwargs: Any, result: Tensor) -> None:
        """Gives the node its native value, if it can have one."""
        operands = [*tensors_in((args, kwargs))]
        first = self.node_of(operands[0]).value if operands else None
        is_moved = any(operand.device != result.device for operand in operands)
        if self.graph is None or result.dtype not in FLOATS or is_moved:
            return
        if first and name in ("detach", "data"):
            node.value = first
        elif first and not first.dense and name in ("view", "reshape") and result.ndim == 3:
            shape = args[1] if len(args) == 2 else args[1:]
            if len(shape) == 3 and shape[0] is first.level.rows and not has_symbol(shape[1:]):
                self._grouped[node] = Grouped(first, result.shape[1])
        elif name in LOWERINGS and node.volatile and result.ndim == 2:
            label = self.names.get(id(node.sources[0]), name).rpartition(".")[0] if node.sources else ""
            call = Call(self.graph, label or name, result)
            try:
                kwargs = {key: self._operand(value) for key, value in kwargs.items()}
                value = LOWERINGS[name](call, *self._operand(args), **kwargs)
            except (NotNative, TypeError):
                # A TypeError means arguments that the lowering does not take.
                return
            node.value = self.graph.cast(value, result.dtype)
            self.graph.sources += node.sources
        if node.value:
            node.sources = []

    def _operand(self, thing: Any) -> Any:
        if isinstance(thing, (list, tuple)):
            return [*map(self._operand, thing)]
        if type(thing) is Symbol:
            raise NotNative
        if not isinstance(thing, Tensor):
            return thing
        node = self.node_of(thing)
        if node.value and not node.value.dense:
            return node.value
        if node in self._grouped:
            return self._grouped[node]
        if node.constant is None:
            raise NotNative
        # The model's code may yet change a constant that it made.
        return thing if storage(thing) in self.borrowed else thing.clone()

    def restart(self, graph: Graph) -> None:
        """Makes all that was native so far PyTorch's."""
        self.graph = graph
        self._grouped.clear()
        for node in self.tape.nodes:
            node.value = node.level = None
