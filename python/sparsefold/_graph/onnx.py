"""Makes an ONNX model, in which each native segment is one node of sparsefold's own domain.

`torch.onnx.export` never sees a sparse layer. It gets the graph with the segments cut out: their results
are further inputs, and what they read is further outputs. The segments' nodes then close those gaps.
"""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from .._native import Model, Network
from ..onnx import DOMAIN, OPSET
from .analysis import Analysis
from .arguments import dense_tensors, is_sparse, leaves, sparse_tensors
from .export import _branch_on, _export, _Flat, _grid_as_sizes, _Notes, _refuse_state
from .int8 import as_arguments
from .nodes import Refusal, Retreat, describe, fake, is_call, name_of
from .partition import Partition
from .program import copy_graph
from .segment import Segment
from .verification import Reference

# Gives the model file's `voxelization` for the spatial shape that the first sparse layer reads.
Voxelization = Callable[["list[int]"], "dict[str, Any]"]


def export_onnx(
    model: nn.Module, example: Any, names: Sequence[str] | None, voxelization: Voxelization | None
) -> onnx.ModelProto:
    arguments = as_arguments(example)
    try:
        with torch.no_grad():
            traced = _Traced(model, arguments, names)
            proto, cuts = traced.dense_parts(), traced.cuts
    except Refusal as refusal:
        raise ValueError(f"the model cannot be exported, because {refusal}") from None
    except Retreat:
        raise ValueError(
            "a layer has no rows for the example, so nothing can be checked; pass a larger one"
        ) from None

    graph = proto.graph
    results = _close(graph, graph.input, len(traced.inputs))
    operands = _close(graph, graph.output, len(traced.output_names))
    for number, cut in enumerate(cuts):
        reads, writes = operands[2 * number :][:2], [results.pop(0) for _ in cut.results]
        graph.node.append(_node("SparseNetwork", f"sparse{number}", reads, writes, **cut.attributes()))
    if voxelization:
        _add_voxelizer(graph, voxelization(cuts[0].grid[1:]))
    proto.opset_import.append(helper.make_opsetid(DOMAIN, OPSET))
    ordered = onnx_ir.from_proto(proto)
    ordered.graph.sort()
    return onnx_ir.to_proto(ordered)


class _OnOneGrid(_Flat):
    """Dense layers need known sizes, so the grid and the batch size are the example's."""

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return super().forward(*tensors, *map(_grid_as_sizes, sparse_tensors(self.notes().arguments)))


class _Separate(Partition):
    """Only tensors pass from node to node, so no two segments share a rulebook."""

    def splits(self) -> list[str]:
        return []

    @staticmethod
    def _has_outside_sites(segment: Segment) -> bool:
        return False


@dataclass
class _Cut:
    """One segment, with what it gives for the example: each output's features and then its indices."""

    model: Model
    grid: list[int]
    results: list[Tensor]
    have_rows: list[bool]
    """Whether each of those has a row for each site, so that its length varies."""

    def attributes(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(path := f"{folder}/model")
            file = Path(path).read_bytes()
        return {
            "model": helper.make_tensor("", TensorProto.UINT8, [len(file)], file, True),
            "grid": self.grid,
        }


class _Traced:
    """A model's graph, divided into segments and the rest."""

    def __init__(self, model: nn.Module, arguments: Any, names: Sequence[str] | None) -> None:
        self.inputs, notes = dense_tensors(arguments), _Notes(arguments, names)
        if any(
            tensor.ndim == 2 and len(tensor) < 2
            for leaf in sparse_tensors(arguments)
            for tensor in leaf._parts()[:2]
        ):
            raise Refusal("its example has no rows, or only one, which a tracer takes for a constant")
        flat = _OnOneGrid(model, notes)
        module, self.fixed, paths = _export(flat, self.inputs)
        _refuse_state(flat, self.inputs, module)
        if missing := [name for name in names or () if name not in notes.results]:
            raise ValueError(f"the model has no output named {missing[0]!r}; it has {notes.results}")
        self.input_names = _input_names(arguments, self.inputs)
        self.output_names = [
            name + ending
            for name, has_sites in notes.is_sparse.items()
            for ending in ("", ".indices")[: 1 + has_sites]
        ]

        graph = copy_graph(module)
        placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        self.weight_names = [node.name for node in placeholders[: len(self.fixed)]]
        weights = {node: path for node, path in zip(placeholders, paths) if path}
        analysis = Analysis(graph, weights, dict(zip(placeholders, self.fixed)), is_general=True)
        self.partition = partition = _Separate(module, analysis, shares_rulebooks=False)
        self._check(placeholders[len(self.fixed) :])

        reference = Reference(module, partition.segments, partition.served)
        reference.run_to([*self.fixed, *(tensor.clone() for tensor in self.inputs)], partition.last_native)
        self.cuts = [self._cut(segment, reference) for segment in partition.segments]

    def _check(self, inputs: list[torch.fx.Node]) -> None:
        for node in filter(self.partition.in_torch.__contains__, self.partition.nodes):
            name = name_of(node) if is_call(node) else ""
            if name.startswith("sparsefold::") and name != "sparsefold::sites":
                raise Refusal(
                    f"{describe(node)} cannot be native; is its strided layer before a step that is not?"
                )
        for matrix in (fake(node) for node in inputs if fake(node).ndim == 2 and fake(node).shape[0] > 1):
            if (line := _branch_on(matrix.shape[0])) is not None:
                raise Refusal(f"it branches on a row count, or uses one as a number{line}")

    def _cut(self, segment: Segment, reference: Reference) -> _Cut:
        values, input = self.partition.outputs[segment], reference.input_of(segment)
        evaluate = functools.partial(self.partition.analysis.evaluate, inputs={})
        outputs = {str(number): value for number, value in enumerate(values)}
        model, network = reference.checked_model(segment, outputs, evaluate, Network, None)
        ran = network.run(*input)
        assert ran is not None
        cut = _Cut(model, [*input[2]], [], [])
        for value, (features, indices, _) in zip(values, ran[0]):
            has_sites = value.level is not segment.samples
            if has_sites and len(indices) < 2:
                raise Refusal(f"its example leaves fewer than two rows after {value.name}; use a real scan")
            cut.results += [features, indices]
            cut.have_rows += [has_sites and not value.dense_axes, has_sites]
        return cut

    def dense_parts(self) -> onnx.ModelProto:
        tensors = [*self.inputs, *(result for cut in self.cuts for result in cut.results)]
        are_free = [tensor.ndim > 0 and len(tensor) > 1 for tensor in self.inputs]
        are_free += [has_rows for cut in self.cuts for has_rows in cut.have_rows]
        sizes = tuple({0: torch.export.Dim.AUTO} if is_free else None for is_free in are_free)
        # Two results may share their memory, and a tracer would take them for one input.
        example = tuple(tensor.clone() for tensor in tensors)
        program = torch.export.export(
            _DenseParts(self).eval(), example, dynamic_shapes=(sizes,), strict=False
        )
        results = (
            f"sparse{number}.result{at}"
            for number, cut in enumerate(self.cuts)
            for at in range(len(cut.results))
        )
        operands = (
            f"sparse{number}.{name}" for number in range(len(self.cuts)) for name in ("features", "indices")
        )
        exported = torch.onnx.export(
            program,
            input_names=[*self.input_names, *results],
            output_names=[*self.output_names, *operands],
            verbose=False,
        )
        assert exported is not None
        return exported.model_proto


class _DenseParts(nn.Module):
    """From the model's inputs and the segments' results, to its outputs and the segments' operands."""

    def __init__(self, traced: _Traced) -> None:
        super().__init__()
        # The tracer must not look inside.
        self.traced = lambda: traced
        for name, weight in zip(traced.weight_names, traced.fixed):
            self.register_buffer(name, weight.detach())

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        traced = self.traced()
        gaps = _Gaps(traced.cuts, tensors[len(traced.inputs) :])
        weights = [getattr(self, name) for name in traced.weight_names]
        outputs = traced.partition.forward(gaps, [*weights, *tensors[: len(traced.inputs)]])
        return [tensor.clone() for tensor in (*outputs, *gaps.operands)]


class _Gaps:
    """What a partitioned graph calls in place of its segments."""

    def __init__(self, cuts: list[_Cut], results: Sequence[Tensor]) -> None:
        each = iter(results)
        self.results = [[(next(each), next(each)) for _ in cut.results[::2]] for cut in cuts]
        self.operands: list[Any] = [None] * (2 * len(cuts))

    def run_segment(self, number: int, features: Tensor, coords: Tensor, grid: list[int]) -> Any:
        # The graph may go on to change them in place.
        self.operands[2 * number : 2 * number + 2] = features.clone(), coords.clone()
        return [(features.clone(), indices.clone()) for features, indices in self.results[number]]

    def commit(self) -> None:
        pass


def _input_names(arguments: Any, tensors: list[Tensor]) -> list[str]:
    """A lone sparse tensor's parts are `features` and `indices`. Any other tensor goes by its path."""
    names: dict[int, str] = {}
    is_lone = len(sparse_tensors(arguments)) == 1
    for path, leaf in leaves(arguments):
        if is_sparse(leaf):
            for part, name in zip(leaf._parts(), ("features", "indices")):
                names.setdefault(id(part), name if is_lone else f"input.{path}.{name}")
        else:
            names.setdefault(id(leaf), f"input.{path}")
    return [names[id(tensor)] for tensor in tensors]


def _close(graph: onnx.GraphProto, ends: Any, kept: int) -> list[str]:
    """Makes all but the first of a graph's inputs or outputs inner values, and returns their names."""
    names = [value.name for value in ends[kept:]]
    graph.value_info.extend(ends[kept:])
    del ends[kept:]
    return names


def _node(kind: str, name: str, inputs: list[str], outputs: list[str], **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(kind, inputs, outputs, name, domain=DOMAIN, **attributes)


def _add_voxelizer(graph: onnx.GraphProto, voxelization: dict[str, Any]) -> None:
    """Replaces the graph's two inputs with `points`, and adds the output `point_voxels`."""
    integers = TensorProto.INT32, TensorProto.INT64
    inputs = sorted(graph.input, key=lambda value: value.type.tensor_type.elem_type in integers)
    widths = [[dimension.dim_value for dimension in value.type.tensor_type.shape.dim[1:]] for value in inputs]
    needed = [[len(voxelization["features"])], [1 + len(voxelization["size"])]]
    if widths != needed:
        raise ValueError(
            f"a voxelizer makes features of {needed[0][0]} channels and indices of {needed[1][0]} columns, "
            "so the example's tensors must be just those; "
            f"it has {[value.name for value in graph.input]} with the widths {widths}"
        )
    made = ["voxels.features", "voxels.indices"]
    graph.node.append(
        _node(
            "Voxelize", "voxels", ["points"], [*made, "point_voxels"], voxelization=json.dumps(voxelization)
        )
    )
    for source, value in zip(made, inputs):
        graph.node.append(
            helper.make_node("Cast", [source], [value.name], to=value.type.tensor_type.elem_type)
        )
    _close(graph, graph.input, 0)
    graph.input.append(helper.make_tensor_value_info("points", TensorProto.FLOAT, ["points", "columns"]))
    graph.output.append(helper.make_tensor_value_info("point_voxels", TensorProto.INT32, ["points"]))
