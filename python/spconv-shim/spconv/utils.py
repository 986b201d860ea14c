"""The voxelisers that take NumPy data. spconv 1's names must stay absent: programs probe for them first."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext as nullcontext

from cumm import tensorview
from sparsefold.pytorch.utils import PointToVoxel

Voxels = tuple[tensorview.Tensor, ...]


class _Point2Voxel:
    """`PointToVoxel`, for tensorview's arrays."""

    ndim: int
    device: str

    def __init__(
        self,
        vsize_xyz: Iterable[float],
        coors_range_xyz: Iterable[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._voxelizer = PointToVoxel(
            vsize_xyz,
            coors_range_xyz,
            num_point_features,
            max_num_voxels,
            max_num_points_per_voxel,
            self.device,
        )
        if self._voxelizer.ndim != self.ndim:
            raise ValueError(f"vsize_xyz is {vsize_xyz}; a {type(self).__name__} needs {self.ndim} values")
        self.grid_size = self._voxelizer.grid_size

    def _voxelize(self, points: tensorview.Tensor, empty_mean: bool) -> Voxels:
        if not isinstance(points, tensorview.Tensor):
            raise TypeError(f"the points are a {type(points).__name__}; wrap them with tensorview.from_numpy")
        results = self._voxelizer(points._as_torch(), empty_mean=empty_mean)
        return tuple(tensorview.Tensor(result if result.is_cuda else result.numpy()) for result in results)


class _Point2VoxelCPU(_Point2Voxel):
    device = "cpu"

    def point_to_voxel(self, points: tensorview.Tensor, clear_voxels: bool = True) -> Voxels:
        """The voxels' points, indices and counts."""
        return self._voxelize(points, empty_mean=False)

    def point_to_voxel_empty_mean(self, points: tensorview.Tensor, clear_voxels: bool = True) -> Voxels:
        """The same, with each voxel's mean in its unused slots."""
        return self._voxelize(points, empty_mean=True)


class _Point2VoxelGPU(_Point2Voxel):
    device = "cuda"

    def point_to_voxel_hash(
        self,
        points: tensorview.Tensor,
        clear_voxels: bool = True,
        empty_mean: bool = False,
        stream_int: int = 0,
    ) -> Voxels:
        """The voxels' points, indices and counts. The work goes on torch's current stream."""
        return self._voxelize(points, empty_mean)


class Point2VoxelCPU1d(_Point2VoxelCPU):
    ndim = 1


class Point2VoxelCPU2d(_Point2VoxelCPU):
    ndim = 2


class Point2VoxelCPU3d(_Point2VoxelCPU):
    ndim = 3


class Point2VoxelCPU4d(_Point2VoxelCPU):
    ndim = 4


class Point2VoxelGPU1d(_Point2VoxelGPU):
    ndim = 1


class Point2VoxelGPU2d(_Point2VoxelGPU):
    ndim = 2


class Point2VoxelGPU3d(_Point2VoxelGPU):
    ndim = 3


class Point2VoxelGPU4d(_Point2VoxelGPU):
    ndim = 4
