"""Exports a whole detector to ONNX, and checks ONNX Runtime's heat maps against PyTorch's.

Usage: python examples/detector/detector.py detector.onnx [DEVICE]

The weights are random, and the scans are simulated. The sparse nodes can run on any device.
"""

from __future__ import annotations

import sys

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

import sparsefold.onnx
import sparsefold.pytorch as spconv
from sparsefold.pytorch.utils import PointToVoxel

VOXELIZER = PointToVoxel([0.2, 0.2, 0.4], [-25.6, -25.6, -3.2, 25.6, 25.6, 3.2], 4, 40_000, 10)


def stage(inputs: int, outputs: int, stride: int) -> spconv.SparseSequential:
    if stride == 1:
        first = spconv.SubMConv3d(inputs, outputs, 3, bias=False)
    else:
        first = spconv.SparseConv3d(inputs, outputs, 3, stride, 1, bias=False)
    second = spconv.SubMConv3d(outputs, outputs, 3, bias=False)
    return spconv.SparseSequential(
        first, nn.BatchNorm1d(outputs), nn.ReLU(), second, nn.BatchNorm1d(outputs), nn.ReLU()
    )


def dense(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU())


class Detector(nn.Module):
    """A sparse backbone, a dense neck at two scales, and a centre head for three classes."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = spconv.SparseSequential(stage(4, 8, 1), stage(8, 16, 2), stage(16, 16, 2))
        self.fine = dense(nn.Conv2d(64, 32, 3, padding=1))
        self.coarse = nn.Sequential(
            dense(nn.Conv2d(32, 32, 3, 2, 1)), dense(nn.ConvTranspose2d(32, 32, 2, 2))
        )
        self.shared = dense(nn.Conv2d(64, 32, 3, padding=1))
        self.heat, self.box = nn.Conv2d(32, 3, 1), nn.Conv2d(32, 8, 1)

    def forward(self, voxels: spconv.SparseConvTensor) -> dict[str, Tensor]:
        # Seen from above, the cells of a column become channels.
        fine = self.fine(self.backbone(voxels).dense().flatten(1, 2))
        shared = self.shared(torch.cat([fine, self.coarse(fine)], 1))
        return {"heat": self.heat(shared).sigmoid(), "box": self.box(shared)}


def scan(points: int) -> Tensor:
    """Clumps of x, y, z and intensity, of which some lie outside the range."""
    centres = torch.randn(30, 4) * torch.tensor([14, 14, 1, 0.2])
    return centres[torch.randint(30, [points])] + torch.randn(points, 4) * torch.tensor([0.8, 0.8, 0.4, 0.1])


def voxelize(points: Tensor) -> spconv.SparseConvTensor:
    kept, cells, counts = VOXELIZER(points)
    return spconv.SparseConvTensor(
        kept.sum(1) / counts[:, None], nn.functional.pad(cells, (1, 0)), VOXELIZER.grid_size, 1
    )


@torch.no_grad()
def main(path: str, device: str | None = None) -> None:
    torch.manual_seed(0)
    model = Detector()
    # A few passes give the batch norms real statistics, so that the heat maps depend on the scan.
    for _ in range(20):
        model(voxelize(scan(2_000)))
    spconv.export_onnx(model.eval(), voxelize(scan(5_000)), path, voxelizer=VOXELIZER)

    options = sparsefold.onnx.register(onnxruntime.SessionOptions(), device=device)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for points in map(scan, (20_000, 0, 1, 700)):
        expected = model(voxelize(points))
        heat, box = session.run(["heat", "box"], {"points": points.numpy()})
        np.testing.assert_allclose(heat, expected["heat"], rtol=0, atol=1e-5)
        np.testing.assert_allclose(box, expected["box"], rtol=1e-4, atol=1e-4)
        error = np.abs(heat - expected["heat"].numpy()).max()
        print(f"{len(points):>6} points: heat up to {heat.max():.3f}, within {error:.0e} of PyTorch's")


if __name__ == "__main__":
    main(*sys.argv[1:])
