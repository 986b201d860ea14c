"""The voxeliser, also in data-loader workers."""

import multiprocessing

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import sparsefold.pytorch as sp
from samples import assert_near, assert_same, scatter
from sparsefold.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id


def first_seen(points, size, low, grid, max_voxels, max_points):
    """The cells in z, y, x order with their kept points, and each point's voxel."""
    voxels, ids = {}, []
    for point in points.numpy():
        cell = np.floor((point[:3] - np.float32(low)) / np.float32(size))
        key = tuple(cell[::-1].astype(int).tolist()) if ((cell >= 0) & (cell < grid)).all() else None
        if key is not None and (key in voxels or len(voxels) < max_voxels):
            voxels.setdefault(key, []).append(point.tolist())
        ids.append(list(voxels).index(key) if key in voxels else -1)
    return {cell: kept[:max_points] for cell, kept in voxels.items()}, ids


@pytest.mark.parametrize("empty_mean", [False, True])
@pytest.mark.parametrize("max_voxels", [20, 1000])
def test_random_points(device, max_voxels, empty_mean):
    points = torch.rand(400, 4) * 2.4 - 1.2
    voxelizer = PointToVoxel([0.25, 0.5, 1], [-1, -1, -1, 1, 1, 1], 4, max_voxels, 3, device)
    voxels, indices, counts, ids = voxelizer.generate_voxel_with_id(points.to(device), empty_mean=empty_mean)
    expected, expected_ids = first_seen(points, [0.25, 0.5, 1], -1, [8, 4, 2], max_voxels, 3)
    assert voxelizer.grid_size == [2, 4, 8]
    assert_same(indices.cpu(), torch.tensor(list(expected), dtype=torch.int32))
    assert_same(counts.cpu(), torch.tensor([len(kept) for kept in expected.values()], dtype=torch.int32))
    assert_same(ids.cpu(), torch.tensor(expected_ids))
    padded = [
        kept + [(np.mean(kept, 0) * empty_mean).tolist()] * (3 - len(kept)) for kept in expected.values()
    ]
    assert_near(voxels, torch.tensor(padded))


def test_points_on_the_borders_of_cells(device):
    line = [0, 0.3, 0.7, float(np.nextafter(np.float32(1), 0)), 1, float("nan"), 0.31]
    points = torch.tensor(line, device=device)[:, None]
    _, indices, _, ids = PointToVoxel([0.1], [0, 1], 1, 9, 1, device).generate_voxel_with_id(points)
    assert (indices.flatten().tolist(), ids.tolist()) == ([0, 3, 7, 9], [0, 1, 2, 3, -1, -1, 1])
    voxels, _, counts, ids = PointToVoxel([0.1], [0, 1], 1, 2, 1, device).generate_voxel_with_id(points)
    assert (counts.tolist(), ids.tolist()) == ([1, 1], [0, 1, -1, -1, -1, -1, 1])
    assert_same(voxels[:, 0], points[:2])
    assert gather_features_by_pc_voxel_id(counts * 5, ids, -3).tolist() == [5, 5, -3, -3, -3, -3, 5]


def test_no_points(device):
    results = PointToVoxel([1, 1], [0, 0, 4, 4], 3, 9, 2, device)(torch.zeros(0, 3, device=device))
    assert [result.shape for result in results] == [(0, 2, 3), (0, 2), (0,)]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"\[0.0\] must be positive"):
        PointToVoxel([0], [0, 1], 1, 9, 1)
    with pytest.raises(ValueError, match="voxels is -1"):
        PointToVoxel([1], [0, 1], 1, -1, 1)
    with pytest.raises(ValueError, match=r"\[5, 2\]"):
        PointToVoxel([1], [0, 1], 1, 9, 1)(torch.zeros(5, 2))


class Scans(torch.utils.data.Dataset):
    """Voxelises and convolves in whichever process asks."""

    def __init__(self):
        self.clouds = torch.rand(4, 20_000, 16)
        self.voxelizer = PointToVoxel([0.05] * 3, [0, 0, 0, 1, 1, 1], 16, 8000, 2)
        self.layer = sp.SubMConv3d(16, 16, 3).requires_grad_(False)

    def __len__(self):
        return len(self.clouds)

    def __getitem__(self, number):
        voxels, indices, counts = self.voxelizer(self.clouds[number])
        x = sp.SparseConvTensor(voxels[:, 0], torch.nn.functional.pad(indices, (1, 0)), [20] * 3, 1)
        return [voxels, indices, counts, self.layer(x).features]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_after_the_parent_has_computed(device, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    sp.SubMConv3d(16, 16, 3).to(device)(scatter(device))
    scans = Scans()
    expected = [scans[number] for number in range(len(scans))]
    assert_same(
        list(DataLoader(scans, None, num_workers=2, multiprocessing_context=method, timeout=200)), expected
    )
