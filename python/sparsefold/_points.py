"""Point-cloud files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import _native


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The finite points of a file."""

    positions: NDArray[np.float64]
    """`[points, 3]`: x, y and z, with all the digits that a survey needs."""
    fields: tuple[str, ...]
    """The names of a point's other values, in lower case."""
    values: NDArray[np.float32]
    """`[points, fields]`."""
    dropped: int
    """The points that were left out because their position is not finite."""

    def __len__(self) -> int:
        return len(self.positions)

    def field(self, name: str) -> NDArray[np.float32]:
        """One field of every point."""
        if name not in self.fields:
            raise KeyError(f"the cloud has no field {name!r}; it has {list(self.fields)}")
        return self.values[:, self.fields.index(name)]

    def to_rows(
        self, origin: Sequence[float] = (0, 0, 0), fields: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Rows for a voxeliser: x, y and z as seen from `origin`, and then these fields, or else all.

        The origin is subtracted before rounding, so the rows are precise wherever the cloud lies.
        """
        others = [self.values] if fields is None else [self.field(name) for name in fields]
        return np.column_stack([(self.positions - origin).astype(np.float32), *others])


def read_points(
    path: str | os.PathLike[str],
    *,
    columns: int | None = None,
    value_type: str | None = None,
    decimal: str | None = None,
) -> PointCloud:
    """Reads a PLY, PCD, LAS, LAZ, `.npy`, OBJ or raw `.bin` file, or a table of text.

    `columns` and `value_type`, such as `"float16"`, give the layout of a raw file that is not KITTI's or
    nuScenes'. `decimal` is the decimal mark of a table whose numbers do not show it. A damaged or ambiguous
    file raises a `ValueError` that names the cause.
    """
    coordinates, fields, values, dropped = _native.read_points(path, columns, value_type, decimal)
    positions = np.frombuffer(coordinates, np.float64).reshape(-1, 3)
    table = np.frombuffer(values, np.float32).reshape(len(positions), len(fields))
    return PointCloud(positions, tuple(fields), table, dropped)
