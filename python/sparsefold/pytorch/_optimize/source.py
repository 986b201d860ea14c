"""Turns a recording into a Python function, which runs several times faster than a loop over its tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .graph import Value
from .keys import Levels
from .recording import Recording
from .tape import Node

# What the function returns if one of its guards fails, or if the model has changed.
MISS, STALE = object(), object()


def generate(recording: Recording) -> tuple[Callable[..., Any], list[Value], list[str]]:
    """The function, the outputs that its native call must give, and the torch operations that it calls.

    It takes the model's `args` and `kwargs`, the native `run`, the check to hand to that, and `checking`.
    With the last it writes to no argument, and returns only the tensors among the results.
    """
    tape, recorder = recording.tape, recording.recorder
    checked = recorder.collect(list, [*map(recorder.node_of, recording.boundary.tensors)])
    roots = [recording.result, checked, *recording.writes, *recorder.entrance]
    roots += [node for node in tape.nodes if node.guard or node.effect]
    lines = tape.ancestors(*(root for root in roots if isinstance(root, Node)))
    outputs, last = _route(recording, lines), {checked, *recording.writes}
    source = [
        "def call(args, kwargs, run, is_current, checking):",
        *(_statement(node) for node in lines if not node.late),
        f"out = run({', '.join(map(tape.name, recorder.entrance))}, is_current)",
        "if out is None: return STALE",
        *(_statement(node) for node in lines if node.late and node not in last),
        f"if checking: return {checked.expression}",
        *(node.expression for node in recording.writes),
        f"return {tape.name(recording.result)}",
    ]
    namespace = {**tape.namespace, "MISS": MISS, "STALE": STALE}
    exec(compile("\n    ".join(source), "<optimised forward>", "exec"), namespace)
    return namespace.pop("call"), outputs, [*dict.fromkeys(node.operation for node in lines if node.is_torch)]


def _statement(node: Node) -> str:
    return f"if not ({node.expression}): return MISS" if node.guard else f"{node.name} = {node.expression}"


def _route(recording: Recording, lines: list[Node]) -> list[Value]:
    """Chooses the native call's outputs, and writes the lines that read them."""
    recorder, tape = recording.recorder, recording.tape
    outputs: dict[Value, int] = {}
    for node in lines:
        if node.late and node.value is recorder.graph.input:
            node.expression = f"{recorder.entrance[0].name}.detach()"
        elif node.late and node.value:
            node.expression = f"out[{outputs.setdefault(node.value, len(outputs))}][0]"
    returned = []
    for level, node in recorder.exits.items():
        if node in lines:
            # Asking for a level's last value keeps the others fused.
            value = next(
                value for value in (*outputs, *reversed(recorder.graph.layers)) if value.level is level
            )
            node.expression = f"out[{outputs.setdefault(value, len(outputs))}]"
            returned.append(f"{tape.name(level.made_by)}: {node.name}[1]")
    if recording.boundary.levels:
        sites = ", ".join(map(tape.name, recorder.entrance[1:]))
        recording.boundary.levels.expression = f"{tape.name(Levels)}({sites}, {{{', '.join(returned)}}})"
    return [*outputs] or recorder.graph.layers[-1:]
