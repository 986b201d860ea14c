"""Writes a model's file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..utils import PointToVoxel
from .graph import Value
from .int8 import Int8, Int8Report, as_arguments
from .module import require_eval
from .program import Options, Program
from .recording import Recording
from .tape import Node, Refusal, concrete

_CONVERSIONS = {"to", "type", "int", "float", "half", "bfloat16"}


def export(
    model: nn.Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    voxelizer: PointToVoxel | None = None,
    features: Sequence[str] | None = None,
    int8: Int8 | None = None,
) -> Int8Report | None:
    """Writes an eval-mode model as one safetensors file, which runs without Python. The write is atomic.

    `example` is the model's argument, or a tuple of them. The file takes any grid, batch size and rows.
    Its outputs are the tensors in the model's result, named by their paths there; `outputs` picks some.
    `classes` names the channels of the first. `voxelizer` and `features` say how the input is made of points:
    each channel is `"mean:C"`, the mean of column C, `"offset:A"`, that mean's distance in voxels from
    the centre, or `"count"`, the share of the voxel's slots that are filled. The default is every mean.
    With `int8` the file is calibrated, and the findings are returned.
    """
    require_eval(model)
    if features is not None and voxelizer is None:
        raise ValueError("features says how voxels are made of points, so it needs a voxelizer")
    try:
        if model._forward_hooks or model._forward_pre_hooks:
            raise Refusal("it has forward hooks")
        with torch.no_grad():
            recording = Recording(model, as_arguments(example), {})
            values, graph = _outputs(recording, outputs), recording.recorder.graph
            _check_self_contained(recording)
            program, shape = Program(recording, Options()), concrete(graph.input.level.shape)
            voxelization = voxelizer and _voxelization(voxelizer, features, shape)
            native = graph.model(values, classes=[*(classes or ())], voxelization=voxelization)
            native, report = program.calibrate(native, int8) if int8 else (native, None)
    except Refusal as refusal:
        raise ValueError(f"the model cannot be exported, because {refusal}") from None
    native.save(os.fspath(path))
    return report


def _outputs(recording: Recording, names: Sequence[str] | None) -> dict[str, Value]:
    results = recording.boundary.results
    values: dict[Value, str] = {}
    for name in results if names is None else names:
        if name not in results:
            raise ValueError(f"the model has no output named {name!r}; it has {[*results]}")
        node = recording.recorder.node_of(results[name])
        if node.value is None or node.value is recording.recorder.graph.input:
            steps = [
                *dict.fromkeys(line.operation for line in recording.tape.ancestors(node) if line.is_torch)
            ]
            raise Refusal(
                f"its output {name!r} needs PyTorch for {', '.join(steps) or 'its input'}; "
                f"pass outputs= with some of {[*results]}"
            )
        values.setdefault(node.value, name)
    if not values:
        raise Refusal("it returns no tensor")
    return {name: value for value, name in values.items()}


def _check_self_contained(recording: Recording) -> None:
    tape, entrance = recording.tape, recording.recorder.entrance
    before = tape.ancestors(*(part for part in entrance[:2] if isinstance(part, Node)))
    if steps := {node.operation for node in before if node.is_torch} - _CONVERSIONS:
        raise Refusal(f"it needs PyTorch for {', '.join(sorted(steps))} before its first sparse layer")
    if any(node.guard and node.volatile for node in tape.nodes):
        raise Refusal("it branches on a row count or on a tensor's values")
    if not len(recording.recorder.example):
        raise Refusal("its example has no rows")


def _voxelization(
    voxelizer: PointToVoxel, features: Sequence[str] | None, shape: list[int]
) -> dict[str, Any]:
    margin = [extent - own for extent, own in zip(shape, voxelizer.grid_size)]
    if len(shape) != voxelizer.ndim or min(margin) < 0:
        raise ValueError(
            f"the example's spatial shape, {shape}, must hold the voxeliser's, {voxelizer.grid_size}"
        )
    if features is None:
        features = [f"mean:{column}" for column in range(voxelizer.num_point_features)]
    return {
        **dict(zip(("size", "low", "high"), voxelizer._box)),
        "max_voxels": int(voxelizer.max_num_voxels),
        "max_points": int(voxelizer.max_num_points_per_voxel),
        "margin": margin,
        "features": [*map(_feature, features)],
    }


def _feature(text: str) -> Any:
    if text == "count":
        return text
    if match := re.fullmatch(r"(mean|offset):([0-9]+)", text):
        return {match[1]: int(match[2])}
    raise ValueError(f'there is no feature {text!r}; use "mean:COLUMN", "offset:AXIS" or "count"')
