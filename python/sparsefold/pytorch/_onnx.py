"""`export_onnx`, with the arguments that are spconv's own."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from .._graph.accelerator import check_model
from ._optimize import _voxelization
from .utils import PointToVoxel


def export_onnx(
    model: nn.Module,
    example: Any,
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    voxelizer: PointToVoxel | None = None,
    features: Sequence[str] | None = None,
) -> None:
    """Writes an eval-mode model, dense layers included, as one ONNX file. The write is atomic.

    `sparsefold.onnx.register` lets ONNX Runtime run it. The arguments are as for `export`, but the file takes
    only the example's grid and batch size, with any rows. With a `voxelizer` its input is `points`.
    It needs the packages of `sparsefold[onnx]`.
    """
    from .._graph import onnx

    check_model(model, None)
    if features is not None and voxelizer is None:
        raise ValueError("features says how voxels are made of points, so it needs a voxelizer")
    voxelization = None if voxelizer is None else functools.partial(_voxelization, voxelizer, features)
    contents = onnx.export_onnx(model, example, outputs, voxelization).SerializeToString()
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        Path(folder, "draft").write_bytes(contents)
        Path(folder, "draft").replace(path)
