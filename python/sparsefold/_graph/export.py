"""Makes a model's file from the graph that `torch.export` finds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

from .._native import Model, Network
from .._torch import internals
from .._torch.operators import ops
from .._torch.tracing import TRACING
from .analysis import Analysis
from .arguments import dense_tensors, is_empty_scan, is_sparse, leaves, rebuilt, sparse_tensors
from .int8 import Int8, Int8Report, as_arguments, quantize
from .nodes import Refusal, Retreat, describe, fake, holds_from, is_call, name_of, storages, user_line
from .program import copy_graph
from .segment import Segment, Value
from .state import Change, State
from .tracing import untraceable
from .verification import Reference


def export_model(
    model: nn.Module,
    example: Any,
    names: Sequence[str] | None,
    int8: Int8 | None,
    dtype: torch.dtype | None,
    entries: Callable[[list[int]], dict[str, Any]],
) -> tuple[Model, Int8Report | None]:
    """The native model, and what calibration found. `entries` gives the file's other entries for a grid."""
    try:
        with torch.no_grad():
            exported = _Exported(model, as_arguments(example), names)
            native = exported.model(dtype, entries)
            if int8 is None:
                return native, None
            return quantize(
                native, [exported.input_of(model, scan, at) for at, scan in enumerate(int8.scans)], int8.keep
            )
    except Refusal as refusal:
        raise ValueError(f"the model cannot be exported, because {refusal}") from None
    except Retreat:
        raise ValueError(
            "a layer has no rows for the example, so nothing can be checked; pass a larger one"
        ) from None


def _with_two_rows(tensors: list[Tensor]) -> list[Tensor]:
    """Tracers take a size of one for a constant, so a scan of one row gets it twice."""
    matrices = [tensor for tensor in tensors if tensor.ndim == 2]
    if any(len(matrix) != 1 for matrix in matrices):
        return tensors
    return [tensor.repeat(2, 1) if tensor.ndim == 2 else tensor for tensor in tensors]


def _grid_as_sizes(sparse: Any) -> Tensor:
    """An empty tensor whose sizes are a sparse tensor's grid, so that the tracer keeps those symbolic."""
    return torch.empty(0, *sparse._parts()[2], device="cpu")


@dataclass
class _Notes:
    """What a traced `forward` was asked for, and what it found."""

    arguments: Any
    names: Sequence[str] | None
    results: list[str] = field(default_factory=list)
    """The paths of all the tensors in the model's result."""
    is_sparse: dict[str, bool] = field(default_factory=dict)
    """For those that were asked for."""
    changes: list[Change] = field(default_factory=list)
    """What the call changed in the model."""


class _Flat(nn.Module):
    """A model as a function from tensors to tensors. Its other arguments are fixed at the example's."""

    def __init__(self, model: nn.Module, notes: _Notes) -> None:
        super().__init__()
        # The tracer must not take the example's tensors for attributes, nor undo what `forward` notes.
        self.model, self.notes = model, lambda: notes

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        internals.keep_whole_stacks()
        notes, inputs = self.notes(), iter(tensors)
        replacements: dict[int, Any] = {id(old): next(inputs) for old in dense_tensors(notes.arguments)}
        for sparse, sizes in zip(sparse_tensors(notes.arguments), inputs):
            features, indices = (replacements[id(part)] for part in sparse._parts()[:2])
            replacements[id(sparse)] = sparse._with_parts(features, indices, [*sizes.shape[1:]])
        arguments = rebuilt(notes.arguments, replacements)
        given, state = {id(leaf): leaf for _, leaf in leaves(arguments)}, State(self.model)
        try:
            result = self.model(*arguments)
        finally:
            notes.changes = state.restore()
        # What a model was given in a dictionary, and hands back in it, is no result.
        results = {name: leaf for name, leaf in leaves(result) if name == "output" or id(leaf) not in given}
        notes.results, flat = [*results], []
        for name in filter(results.__contains__, results if notes.names is None else notes.names):
            features, *sites = results[name]._parts() if is_sparse(results[name]) else [results[name]]
            notes.is_sparse[name] = bool(sites)
            flat += [features, ops.sites(*sites, 0)] if sites else [features]
        return flat


class _Exported:
    """A model's graph, in which everything from one sparse tensor to the outputs is native."""

    def __init__(self, model: nn.Module, arguments: Any, names: Sequence[str] | None) -> None:
        if is_empty_scan(arguments):
            raise Refusal("its example has no rows")
        self.arguments, self.names, notes = arguments, names, _Notes(arguments, names)
        self.inputs = [
            *_with_two_rows(dense_tensors(arguments)),
            *map(_grid_as_sizes, sparse_tensors(arguments)),
        ]
        flat = _Flat(model, notes)
        self.module, self.fixed, paths = _export(flat, self.inputs)
        _refuse_state(flat, self.inputs, self.module)
        self.results = notes.results
        if missing := [name for name in names or () if name not in self.results]:
            raise ValueError(f"the model has no output named {missing[0]!r}; it has {self.results}")

        graph = copy_graph(self.module)
        self.placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        # A file's weights never change, so all its constants are as good as literals.
        weights = {node: path for node, path in zip(self.placeholders, paths) if path}
        self.analysis = Analysis(graph, weights, dict(zip(self.placeholders, self.fixed)), is_general=True)
        returned = iter([*graph.nodes][-1].args[0])
        self.nodes: dict[str, Node] = {}
        self.outputs: dict[str, Value] = {}
        for name, has_sites in notes.is_sparse.items():
            self._add_output(name, next(returned), next(returned) if has_sites else None)
        if not self.outputs:
            raise Refusal("it returns no tensor")
        self.segment: Segment = next(iter(self.outputs.values())).segment
        self._check_input()
        self._check_rest(graph)

    def _add_output(self, name: str, features: Node, coords: Node | None) -> None:
        analysis = self.analysis
        value: Any = (
            analysis.features_on(features, analysis.levels[coords]) if coords else analysis.form(features)
        )
        if not self._is_result(value):
            cause = self._obstacle(features, coords, value)
            what = (
                f"needs PyTorch for {describe(cause)}"
                if is_call(cause)
                else "is its input, or lies on other sites"
            )
            remedy = f"; pass outputs= with some of {self.results}" if len(self.results) > 1 else ""
            raise Refusal(f"its output {name!r} {what}{remedy}")
        # A tensor that the result holds twice is written once, unless both of its names were asked for.
        if value not in self.outputs.values():
            self.outputs[name], self.nodes[name] = value, features
        elif self.names:
            self.outputs[name], self.nodes[name] = value.segment.copy(value), features

    def _is_result(self, form: Any) -> bool:
        """Whether a form is the result of one of the first segment's layers, on sites that have a grid."""
        is_layer = type(form) is Value and form.inputs and form.segment in self.analysis.segments[:1]
        return bool(is_layer and form.level and form.level.grid is not None)

    def _obstacle(self, features: Node, coords: Node | None, value: Any) -> Node:
        """The operation because of which an output is no such result."""
        analysis = self.analysis
        if type(value) is Value and value.segment in analysis.segments[1:]:
            return analysis.cause(value.segment)
        if coords and self._is_result(analysis.form(features)):
            return analysis.origin(coords.all_input_nodes[0])
        is_apart = type(value) is Value and value.segment not in analysis.segments
        return analysis.origin(value.segment.features if is_apart else features)

    def _check_input(self) -> None:
        """The file's input is the sparse tensor that the model is given, or assembles of its arguments."""
        features, coords, *grid = self.segment.operands()
        indices, given = coords.args[0], sparse_tensors(self.arguments)
        cause = features if is_call(features) else _alteration(indices, may_assemble=not given)
        for write, changed in self.analysis.writes.items():
            if changed & storages(features, indices):
                cause = cause or write
        if cause is not None:
            raise Refusal(f"it needs PyTorch for {describe(cause)} before its first sparse layer")
        # A grid that is computed from the rows has no size yet, and is left to whoever runs the file.
        sizes = [internals.example_size(fake(extent)) for extent in grid]
        if given and None not in sizes and sizes not in [sparse._parts()[2] for sparse in given]:
            layer = describe(self.segment.start or coords)
            raise Refusal(
                f"it puts its input on another grid, {sizes[1:]} in a batch of {sizes[0]}, for {layer}"
            )

    def _check_rest(self, graph: torch.fx.Graph) -> None:
        """Refuses what the model does beside computing its outputs."""
        own = set(self.placeholders[: len(self.fixed)])
        for node in filter(is_call, graph.nodes):
            changed = self.analysis.writes.get(node, ())
            if any(self.analysis.aliases[memory][0] in own for memory in changed):
                raise Refusal(f"it keeps state from call to call, with {describe(node)}")
        if (line := _branch_on(fake(self.segment.features).shape[0])) is not None:
            raise Refusal(f"it branches on a row count, or uses one as a number{line}")

    def _reference(self, last: Node | None = None) -> Reference:
        """What the graph computes of its example."""
        served = {self.nodes[name]: value for name, value in self.outputs.items()}
        reference = Reference(self.module, [self.segment], served)
        reference.run_to([*self.fixed, *(tensor.clone() for tensor in self.inputs)], last)
        return reference

    def model(self, dtype: torch.dtype | None, entries: Callable[[list[int]], dict[str, Any]]) -> Model:
        """The native model, once it has reproduced the graph's results for the example."""
        reference, evaluate = self._reference(), functools.partial(self.analysis.evaluate, inputs={})
        others = entries(reference.input_of(self.segment)[2][1:])
        return reference.checked_model(self.segment, self.outputs, evaluate, Network, dtype, **others)[0]

    def input_of(self, model: nn.Module, scan: Any, number: int) -> list[Any]:
        """What a calibration scan brings to the file."""
        given = sparse_tensors(scan)
        if len(given) == 1 and len(dense_tensors(scan)) == 2:
            input = [*given[0]._parts()]
        else:
            # The graph has the example's numbers in place of the scan's, so the scan needs its own.
            other = self if scan is self.arguments else _Exported(model, scan, self.names)
            input = other._reference(other.segment.start).input_of(other.segment)
        example = fake(self.segment.features)
        if (input[0].dtype, input[0].device) != (example.dtype, example.device):
            raise Refusal(f"calibration scan {number} differs from the example in type or device")
        return input


def _export(flat: _Flat, tensors: list[Tensor]) -> tuple[torch.fx.GraphModule, list[Tensor], list[str]]:
    """The graph, with the values and paths of its first inputs, which are the model's tensors."""
    sizes = _free_sizes(tensors)
    TRACING.is_active = True
    try:
        program = torch.export.export(flat, tuple(tensors), dynamic_shapes=(tuple(sizes),), strict=False)
    except Exception as error:
        raise untraceable(error) from error
    finally:
        TRACING.is_active = False
    held = {**program.state_dict, **program.constants}
    targets = [spec.target for spec in program.graph_signature.input_specs if spec.target]
    return (
        program.graph_module,
        [held[target] for target in targets],
        [target.removeprefix("model.") if target not in program.constants else "" for target in targets],
    )


def _refuse_state(flat: _Flat, inputs: list[Tensor], graph: torch.fx.GraphModule) -> None:
    """Refuses a model whose next call could depend on this one.

    Many only leave results in their attributes. Such a model gives the same graph whatever those held before.
    """
    model, notes = flat.model, flat.notes()
    if not notes.changes:
        return
    entries, state = [change.entry for change in notes.changes if change.entry], State(model)
    try:
        for dictionary, key in entries:
            dictionary[key] = object()
        again = type(flat)(model, _Notes(notes.arguments, notes.names))
        if len(entries) == len(notes.changes) and _export(again, inputs)[0].code == graph.code:
            return
    except Refusal:
        pass
    finally:
        state.restore()
    raise Refusal(f"it keeps state from call to call, in {notes.changes[0].path}")


def _free_sizes(tensors: list[Tensor]) -> list[dict[int, Any] | None]:
    if hasattr(torch.export.Dim, "AUTO"):
        return [dict.fromkeys(_free_axes(tensor), torch.export.Dim.AUTO) or None for tensor in tensors]
    # An older torch must be told which sizes are equal, so there only the rows are free.
    rows, free = max(len(tensor) for tensor in tensors if tensor.ndim == 2), torch.export.Dim("rows", min=2)
    return [{0: free} if tensor.shape[:1] == (rows,) else None for tensor in tensors]


def _free_axes(tensor: Tensor) -> list[int]:
    """Those whose sizes may vary: a grid's, or else the rows. Tracers fix a size of one."""
    axes = range(tensor.ndim if tensor.shape[:1] == (0,) else min(tensor.ndim, 1))
    return [axis for axis in axes if tensor.shape[axis] > 1]


def _alteration(indices: Any, may_assemble: bool) -> Node | None:
    """The operation, if any, by which indices are not simply an argument's."""
    if not is_call(indices):
        return None
    name = name_of(indices)
    if name in ("to", "_to_copy", "contiguous", "clone", "detach", "alias"):
        is_exact = fake(indices).dtype in (torch.int32, torch.int64, fake(indices.args[0]).dtype)
        return _alteration(indices.args[0], may_assemble) if is_exact else indices
    # Programs that keep the samples' offsets make the batch column themselves.
    parts: Any = indices.args[0] if name == "cat" and indices.args[1:] in ((1,), (-1,)) else ()
    if may_assemble and len(parts) == 2 and fake(parts[0]).shape[1] == 1:
        return _alteration(parts[1], False)
    return indices  # type: ignore[no-any-return]


def _branch_on(rows: Any) -> str | None:
    """Where the trace came to depend on the number of rows, if it did."""
    if not isinstance(rows, torch.SymInt):
        return ""
    sizes: Any = rows.node.shape_env
    symbol = rows.node.expr
    for guard in sizes.guards:
        condition = sizes.replace(guard.expr)
        is_about_rows = symbol in condition.free_symbols or (
            symbol.is_Integer and rows.node._expr in guard.expr.free_symbols
        )
        if is_about_rows and (symbol.is_Integer or not holds_from(2, condition, symbol)):
            frame = guard.sloc.framework_loc
            return user_line([(frame.filename, frame.lineno)]) if hasattr(frame, "filename") else ""
    return "" if symbol.is_Integer else None
