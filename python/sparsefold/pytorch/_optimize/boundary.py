"""How a recording reads its arguments and builds its results."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator, MutableMapping
from enum import Enum
from typing import Any

import torch
from torch import Tensor, nn

from .._rulebooks import IndiceData
from ..core import SparseConvTensor
from .keys import DeferredIndiceData
from .operations import IMMUTABLE, storage
from .recorder import Entry, Recorder
from .tape import Node, Size, Symbol

_DELETED = object()


class Watched(MutableMapping[Any, Any]):
    """Stands for a dictionary among the arguments. Only the items that the model reads are guarded."""

    def __init__(self, boundary: Boundary, real: dict[Any, Any], node: Node) -> None:
        self.boundary, self.real, self.node = boundary, real, node
        self.read: dict[Any, Any] = {}
        self.written: dict[Any, Any] = {}
        self.is_listed = False

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dict

    def __contains__(self, key: Any) -> bool:
        if key in self.written:
            return self.written[key] is not _DELETED
        if not self.is_listed and key not in self.read:
            self.boundary.tape.require("{} in {}" if key in self.real else "{} not in {}", key, self.node)
        return key in self.real

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        if key in self.written:
            return self.written[key]
        if key not in self.read:
            with self.boundary.recorder.paused():
                self.read[key] = self.boundary.bind(
                    self.real[key], self.boundary.tape.add("{}[{}]", self.node, key)
                )
        return self.read[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.written[key] = value

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.written[key] = _DELETED

    def __iter__(self) -> Iterator[Any]:
        if not self.is_listed:
            self.boundary.tape.require("[*{}] == {}", self.node, [*self.real])
            self.is_listed = True
        return iter([key for key in {**self.real, **self.written} if key in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[Any, Any]:
        return {**self}


def sparse_tensor(state: dict[str, Any]) -> SparseConvTensor:
    tensor = object.__new__(SparseConvTensor)
    tensor.__dict__ = state
    return tensor


def _fields(tensor: SparseConvTensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name != "_sites"}


class Boundary:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.tape = recorder, recorder.tape
        self.dictionaries: list[Watched] = []
        # The features and dense tensors among the results, by their paths there.
        self.results: dict[str, Tensor] = {}
        # Every tensor among the results.
        self.tensors: list[Tensor] = []
        # The line that makes what the results' keys need. Its text waits for the native call's outputs.
        self.levels: Node | None = None
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self._contents: list[tuple[Callable[[], list[Any]], list[Any]]] = []

    def bind(self, argument: Any, node: Node) -> Any:
        """What the model's code gets in place of the argument that `node` gives."""
        kind, tape = type(argument), self.tape
        if kind is Tensor or kind is nn.Parameter:
            return self._bind_tensor(argument, node)
        if isinstance(argument, IndiceData):
            return Entry(tape, argument, node)
        if kind is not int and kind is not torch.Size and isinstance(argument, (*IMMUTABLE, Enum)):
            tape.require("type({0}) is {1} and {0} == {2}", node, kind, argument)
            return argument
        tape.require("type({}) is {}", node, kind)
        if kind is int:
            return Symbol(tape, node, argument)
        bound: Any
        if kind is dict:
            bound = Watched(self, argument, node)
            self.dictionaries.append(bound)
        elif kind in (list, tuple, torch.Size):
            tape.require("len({}) == {}", node, len(argument))
            items = [self.bind(item, tape.add("{}[{}]", node, at)) for at, item in enumerate(argument)]
            bound = items if kind is list else tuple(items)
            self._contents.append((lambda: [*bound], [*bound]))
        elif kind is SparseConvTensor:
            fields, state = _fields(argument), tape.add("{}.__dict__", node)
            tape.require(
                "len({0}) - ('_sites' in {0}) == {1} and {0}.keys() >= {2}", state, len(fields), {*fields}
            )
            bound = sparse_tensor({k: self.bind(v, tape.add("{}[{}]", state, k)) for k, v in fields.items()})
            self._contents.append((lambda: [*vars(bound).values()], [*vars(bound).values()]))
            if not self.recorder.entrance:
                self.recorder.begin(bound)
        else:
            raise tape.refuse(f"it reads an argument of type {kind.__name__}")
        self._nodes[id(bound)] = bound, node
        return bound

    def _bind_tensor(self, tensor: Tensor, node: Node) -> Tensor:
        known = self.recorder.find(tensor)
        if known is not None:
            self.tape.require("{} is {}", node, known, volatile=False)
            return tensor
        template = "type({0}) is {1} and {0}.dtype is {2} and {0}.device == {3}"
        template += " and not {0}.requires_grad" if torch.is_grad_enabled() else ""
        self.tape.require(template, node, type(tensor), tensor.dtype, tensor.device)
        node.volatile = True
        self.recorder.borrowed.add(storage(tensor))
        self.recorder.register(tensor, node)
        return tensor

    def finish(self, result: Any) -> tuple[Any, list[Node]]:
        """What gives the result, and the lines that then write to the arguments' dictionaries."""
        for contents, before in self._contents:
            now = contents()
            if len(now) != len(before) or any(item is not old for item, old in zip(now, before)):
                raise self.tape.refuse("it changes a list or a sparse tensor that it was given")
        result, writes = self._build(result, ()), []
        for watched in self.dictionaries:
            for key, value in watched.written.items():
                if value is _DELETED:
                    writes.append(self.tape.add("{}.pop({}, None)", watched.node, key))
                else:
                    writes.append(
                        self.tape.add("{}.__setitem__({}, {})", watched.node, key, self._build(value, (key,)))
                    )
        return result, writes

    def _build(self, thing: Any, path: tuple[Any, ...] | None) -> Any:
        if id(thing) in self._nodes:
            return self._nodes[id(thing)][1]
        if type(thing) is Symbol or isinstance(thing, IMMUTABLE):
            return self.recorder.refer(thing)
        if isinstance(thing, (Enum, nn.Module)):
            return thing
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            if path is not None:
                self.results[".".join(map(str, path)) or "output"] = thing
            return self.recorder.refer(thing)
        node = self._build_object(thing, path)
        self._nodes[id(thing)] = thing, node
        return node

    def _build_object(self, thing: Any, path: tuple[Any, ...] | None) -> Node:
        kind, tape, collect = type(thing), self.tape, self.recorder.collect

        def part(key: Any, item: Any) -> Any:
            return self._build(item, None if path is None else (*path, key))

        def items(pairs: dict[Any, Any]) -> Node:
            return collect(dict, [half for key, item in pairs.items() for half in (key, part(key, item))])

        if kind is SparseConvTensor:
            fields = [
                (k, self._build(v, path if k == "_features" else None)) for k, v in _fields(thing).items()
            ]
            return tape.add(
                "{}({})", sparse_tensor, collect(dict, [half for pair in fields for half in pair])
            )
        if kind is Entry:
            if isinstance(thing.origin, Node):
                return thing.origin
            self.levels = self.levels or tape.add("")
            return tape.add("{}({}, {})", DeferredIndiceData, self.levels, thing.origin[2])
        if kind is dict:
            return items(thing)
        if kind is OrderedDict:
            return tape.add("{}({})", kind, items(thing))
        if dataclasses.is_dataclass(thing) and hasattr(thing, "__dict__"):
            return tape.add("{}({}, {})", _with_fields, kind, items(vars(thing)))
        if kind in (list, tuple, Size) or (isinstance(thing, tuple) and hasattr(thing, "_fields")):
            names = getattr(thing, "_fields", range(len(thing)))
            parts = collect(kind, [part(name, item) for name, item in zip(names, thing)])
            if kind is Size:
                return tape.add("{}({})", torch.Size, parts)
            return parts if kind in (list, tuple) else tape.add("{}._make({})", kind, parts)
        raise tape.refuse(f"it returns an object of type {kind.__name__}")


def _with_fields(kind: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    vars(instance).update(fields)
    return instance
