"""From points to voxels, and back. The module's name is spconv's."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from .._native import Voxelizer
from .._torch.eager import outside_graph


class PointToVoxel:
    """Sorts points into voxels, with the same result on every device.

    Voxels come in the order of their first points, and keep their first points. Once there are
    `max_num_voxels` no new ones start. `coors_range_xyz` lists the low corner and then the high one.
    The object holds only its settings, so it is cheap to pickle and safe in data-loader workers.
    """

    def __init__(
        self,
        vsize_xyz: Iterable[float],
        coors_range_xyz: Iterable[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        size, corners = [float(x) for x in vsize_xyz], [float(x) for x in coors_range_xyz]
        self.ndim = len(size)
        self.device = torch.device(device)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self._box = size, corners[: self.ndim], corners[self.ndim :]
        # Like the indices, these four run from the last column to the first.
        self.grid_size = self._voxelizer().shape
        self.grid_stride = [math.prod(self.grid_size[axis + 1 :]) for axis in range(self.ndim)]
        self.vsize = size[::-1]
        self.coors_range = self._box[1][::-1] + self._box[2][::-1]

    def _voxelizer(self) -> Voxelizer:
        return Voxelizer(*self._box, self.max_num_voxels, self.max_num_points_per_voxel)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    @outside_graph
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Voxelises `[points, num_point_features]`, in float32.

        Returns the voxels' points `[voxels, max points, features]`, their int32 indices in z, y, x order,
        their int32 counts, and each point's voxel as int64, or -1. Unused slots hold zeros, whatever
        `clear_voxels` says, or with `empty_mean` the voxel's mean.
        """
        if not isinstance(pc, Tensor):
            raise TypeError(f"the point cloud is a {type(pc).__name__}, not a tensor")
        if pc.device.type != self.device.type:
            raise ValueError(
                f"the point cloud is on {pc.device}, but the voxeliser was made for {self.device}"
            )
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features:
            raise ValueError(
                f"the point cloud has shape {list(pc.shape)}; it must be [points, {self.num_point_features}]"
            )
        voxels, coords, counts, means, ids = self._voxelizer().voxelize(pc.float())
        if empty_mean:
            used = torch.arange(voxels.shape[1], device=pc.device) < counts[:, None]
            voxels = voxels.where(used[..., None], means[:, None])
        return voxels, coords[:, 1:].contiguous(), counts, ids.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Gives each point the features of its voxel, or `invalid_value` if it has none."""
    # The id -1 picks this last row.
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(seg_res_features.device)]
