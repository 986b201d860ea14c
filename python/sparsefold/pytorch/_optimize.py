"""`optimize` and `export`, with the arguments that are spconv's own."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._graph.accelerator import check_model, optimize
from .._graph.accelerator import restore as _restore
from .._graph.export import export_model
from .._graph.int8 import Int8, Int8Layer, Int8Report
from .._graph.program import Options
from .._graph.report import Report
from .utils import PointToVoxel

__all__ = ["Int8", "Int8Layer", "Int8Report", "Options", "Report", "_restore", "export", "optimize"]

# Stored pickles look for those names in these modules.
sys.modules.update(
    {f"{__name__}.{name}": sys.modules[__name__] for name in ("int8", "module", "program", "report")}
)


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
    dtype: torch.dtype | None = None,
    sensor_frame: bool = False,
) -> Int8Report | None:
    """Writes an eval-mode model as one safetensors file, which runs without Python. The write is atomic.

    `example` is the model's argument, or a tuple of them. The file takes any grid, batch size and rows.
    Its outputs are the tensors in the model's result, named by their paths there; `outputs` picks some.
    `classes` names the channels of the first. `voxelizer` and `features` say how the input is made of points:
    each channel is `"mean:C"`, the mean of column C, `"offset:A"`, that mean's distance in voxels from
    the centre, or `"count"`, the share of the voxel's slots that are filled. The default is every mean.
    With `int8` the file is calibrated, and the findings are returned. With `dtype` it computes in that type.
    `sensor_frame` says that the model needs its sensor at the origin, so that no cloud is tiled for it.
    """
    check_model(model, dtype)
    if features is not None and voxelizer is None:
        raise ValueError("features says how voxels are made of points, so it needs a voxelizer")

    if sensor_frame and voxelizer is None:
        raise ValueError("sensor_frame says where the voxels lie, so it needs a voxelizer")

    def entries(shape: list[int]) -> dict[str, Any]:
        voxelization = voxelizer and _voxelization(voxelizer, features, shape)
        if voxelization and sensor_frame:
            voxelization["sensor_frame"] = True
        return {"classes": [*(classes or ())], "voxelization": voxelization}

    native, report = export_model(model, example, outputs, int8, dtype, entries)
    native.save(os.fspath(path))
    return report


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
