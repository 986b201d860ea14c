"""Point-cloud files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


@dataclasses.dataclass(frozen=True, eq=False)
class PointCloud:
    """The finite points of a file."""

    positions: NDArray[np.float64]
    """`[points, 3]`: x, y and z, with all the digits that a survey needs, in the file's units."""
    fields: tuple[str, ...]
    """The names of a point's other values, in lower case."""
    values: NDArray[np.float32]
    """`[points, fields]`, rounded."""
    dropped: int
    """The points that were left out because their position is not finite."""
    attributes: Mapping[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    """Every field in its own type, and also a LAS file's time, flags and extra bytes."""
    withheld: int = 0
    """The points that were left out because their LAS file marks them as withheld."""
    metres: tuple[float, ...] | None = (1.0, 1.0, 1.0)
    """The length of one unit of x, of y and of z, or None if the positions are in degrees."""
    crs: str | None = None
    """The reference system that the file states: its well-known text, or else `EPSG:N` or its name."""

    def __len__(self) -> int:
        return len(self.positions)

    def field(self, name: str) -> NDArray[np.float32]:
        """One field or attribute of every point, rounded."""
        if name in self.fields:
            return self.values[:, self.fields.index(name)]
        if name not in self.attributes:
            raise KeyError(f"the cloud has no field {name!r}; it has {list(self.attributes or self.fields)}")
        return self.attributes[name].astype(np.float32)

    def to_rows(
        self, origin: Sequence[float] = (0, 0, 0), fields: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Rows for a voxeliser: x, y and z in metres as seen from `origin`, and then these fields, or all.

        The origin is subtracted before rounding, so the rows are precise wherever the cloud lies. It is
        in the file's units.
        """
        if self.metres is None:
            raise ValueError("the positions are in degrees, and a voxel needs lengths; project them first")
        others = [self.values] if fields is None else [self.field(name) for name in fields]
        return np.column_stack([((self.positions - origin) * self.metres).astype(np.float32), *others])


def read_points(
    path: str | os.PathLike[str],
    *,
    columns: int | None = None,
    value_type: str | None = None,
    decimal: str | None = None,
    xyz: Sequence[str | int] | None = None,
    units: str | Sequence[str] | None = None,
) -> PointCloud:
    """Reads a PLY, PCD, LAS, LAZ, E57, PTX, `.npy`, OBJ or raw `.bin` file, or a table of text.

    `columns` and `value_type`, such as `"float16"`, give the layout of a raw file that is not KITTI's or
    nuScenes'. `decimal` is the decimal mark of a table whose numbers do not show it. `xyz` names the columns
    of x, y and z, or numbers them from 1. `units`, such as `"ft"` or one for each axis, replaces the file's.
    A damaged or ambiguous file raises a `ValueError` that names the cause.
    """
    axes = None if xyz is None else xyz.split(",") if isinstance(xyz, str) else list(map(str, xyz))
    lengths = None if units is None else [units] * 3 if isinstance(units, str) else list(units)
    parts = _native.read_points(path, columns, value_type, decimal, axes, lengths)
    positions = np.frombuffer(parts["positions"], np.float64).reshape(-1, 3)
    return PointCloud(
        positions,
        tuple(parts["fields"]),
        np.frombuffer(parts["values"], np.float32).reshape(len(positions), len(parts["fields"])),
        parts["dropped"],
        {
            name: np.frombuffer(values, f"<{kind[0]}{int(kind[1:]) // 8}")
            for name, kind, values in parts["attributes"]
        },
        parts["withheld"],
        parts["metres"] and tuple(parts["metres"]),
        parts["crs"],
    )
