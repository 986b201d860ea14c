"""A straight-line record of one call, as lines of Python."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch.utils._pytree import tree_map

if TYPE_CHECKING:
    from torch import Tensor

    from .graph import Level, Value


class Refusal(BaseException):
    """Says why a module cannot become one native call. Its own `except Exception` does not catch this."""


@dataclass(eq=False)
class Node:
    """One line. Its text holds only names that the tape made up, so nothing of a model's becomes code."""

    name: str
    expression: str
    reads: list[Node]
    # Whether it comes after the native call.
    late: bool
    # Whether it changes a tensor, and so runs even if nothing reads it.
    effect: bool = False
    # Whether it is a condition under which the rest of the tape holds.
    guard: bool = False
    # Whether it may change from scan to scan, as a row count does.
    volatile: bool = False
    # The torch operation that it calls, for the report.
    operation: str = ""
    # The native value that equals it, or the level whose indices it is.
    value: Value | None = None
    level: Level | None = None
    # Its result and the model's tensors that went into this, if it does not depend on the input.
    constant: Tensor | None = None
    sources: list[Tensor] = field(default_factory=list)

    @property
    def is_torch(self) -> bool:
        """Whether it is a torch operation whose result the native call does not give."""
        return bool(self.operation) and not (self.late and self.value)


class Tape:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.namespace: dict[str, Any] = {}
        self.late = False
        self.is_open = True
        self.refusal: str | None = None
        # The symbols that were read as indices since the last operation, and the instructions that did it.
        self.indexed: list[tuple[Symbol, Any]] = []

    def refuse(self, reason: str) -> Refusal:
        """The exception to raise. The reason is kept, in case a bare `except` swallows it."""
        self.refusal = self.refusal or reason
        return Refusal(self.refusal)

    def add(self, template: str, *parts: object, **fields: Any) -> Node:
        """Appends a line. Each `{}` stands for a node, or for any other object as it is."""
        reads = [part for part in parts if type(part) is Node]
        expression = template.format(*map(self.name, parts))
        fields.setdefault("volatile", any(node.volatile for node in reads))
        self.nodes.append(Node(f"v{len(self.nodes)}", expression, reads, self.late, **fields))
        return self.nodes[-1]

    def name(self, part: object) -> str:
        if type(part) is Node:
            return part.name
        name = f"c{len(self.namespace)}"
        self.namespace[name] = part
        return name

    def require(self, template: str, *parts: object, **fields: Any) -> None:
        self.add(template, *parts, guard=True, **fields)

    def settle(self, instruction: Any = None) -> None:
        """Pins the symbols that were read as indices, unless torch did so in parsing this call."""
        indexed, self.indexed = self.indexed, []
        for symbol, reader in indexed:
            if reader != instruction:
                symbol.pin()

    def ancestors(self, *results: Node) -> list[Node]:
        """The lines that lead to the results, in order. What the native call gives needs no other line."""
        needed = set(results)
        for node in reversed(self.nodes):
            if node in needed and not (node.late and node.value):
                needed.update(node.reads)
        return [node for node in self.nodes if node in needed]


def calling_instruction() -> Any:
    """Where the caller of this function was called from."""
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


class Symbol:
    """A number that may differ at the next call. Arithmetic on it is recorded, and a decision is guarded."""

    def __init__(self, tape: Tape, node: Node, number: Any) -> None:
        self.tape, self.node, self.number = tape, node, number

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.number)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Having this method lets a symbol pass torch's argument parser and reach the recorder.
        args, kwargs = tree_map(lambda leaf: leaf.pin() if type(leaf) is cls else leaf, (args, kwargs or {}))
        return function(*args, **kwargs)

    def pin(self) -> Any:
        """The number itself, which the rest of the tape then depends on."""
        if self.tape.is_open:
            if self.node.volatile:
                raise self.tape.refuse("its Python code uses a row count or a tensor's value as a number")
            self.tape.require("{} == {}", self.node, self.number)
        return self.number

    def __bool__(self) -> bool:
        if self.tape.is_open:
            self.tape.require("{}" if self.number else "not {}", self.node)
        return bool(self.number)

    def __index__(self) -> int:
        if self.tape.is_open:
            self.tape.indexed.append((self, calling_instruction()))
        return operator.index(self.number)

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.pin())

    def __format__(self, specification: str) -> str:
        return format(self.pin(), specification)

    def __neg__(self) -> Any:
        return self._combine(operator.sub, 0, self)

    def _combine(self, function: Callable[[Any, Any], Any], *operands: Any) -> Any:
        if not all(isinstance(operand, (int, float)) for operand in operands):
            return NotImplemented
        number = function(*map(concrete, operands))
        if not self.tape.is_open or (operands[0] is operands[1] and function in (operator.eq, operator.ne)):
            return number
        parts = (operand.node if type(operand) is Symbol else operand for operand in operands)
        return Symbol(self.tape, self.tape.add("{}({}, {})", function, *parts), number)


def _define(name: str, reflected: bool) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Symbol, f"__{name}__", lambda self, other: self._combine(function, self, other))
    if reflected:
        setattr(Symbol, f"__r{name}__", lambda self, other: self._combine(function, other, self))


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "and", "or"):
    _define(_name, True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define(_name, False)


class Size(tuple[Any, ...]):
    """A shape that may hold symbols, as `torch.Size` cannot."""

    def numel(self) -> Any:
        return functools.reduce(operator.mul, self, 1)


def has_symbol(thing: Any) -> bool:
    if type(thing) is slice:
        thing = thing.start, thing.stop, thing.step
    if isinstance(thing, (list, tuple, dict)):
        return any(map(has_symbol, thing.values() if isinstance(thing, dict) else thing))
    return type(thing) is Symbol


def concrete(thing: Any) -> Any:
    """An argument with this call's numbers in place of its symbols."""
    kind = type(thing)
    if kind is Symbol:
        return thing.number
    if kind is list:
        return [*map(concrete, thing)]
    if kind is tuple or kind is Size:
        return tuple(map(concrete, thing))
    if kind is dict:
        return {key: concrete(value) for key, value in thing.items()}
    if kind is slice:
        return slice(*concrete((thing.start, thing.stop, thing.step)))
    return thing
