"""Trains a small U-Net to label street scans, and exports it for `sparsefold run --model`.

It is a demonstration: it sees only simulated sweeps. Run `python train.py --help` for the options.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from simulator import CLASSES, sweep
from torch import Tensor, nn

import sparsefold.pytorch as spconv
from sparsefold.pytorch.utils import PointToVoxel

# The grid is 512 by 512 by 64, so that four halvings leave no cell out.
SIZE, LOW, HIGH, MAX_POINTS = (0.25, 0.25, 0.2), (-64, -64, -4.8), (64, 64, 8), 5
VOXELIZER = PointToVoxel(SIZE, LOW + HIGH, 3, 500_000, MAX_POINTS)
# A voxel's height, where its points lie within it, and how full it is. A shape means the same anywhere on
# the map, so x and y are left out, and so is intensity, which no two sensors measure alike.
FEATURES = ("mean:2", "offset:0", "offset:1", "offset:2", "count")
WIDTHS = (16, 16, 32, 32, 32)


def unit(layer: spconv.SparseModule, channels: int) -> spconv.SparseSequential:
    return spconv.SparseSequential(layer, nn.BatchNorm1d(channels), nn.ReLU())


def submanifold(inputs: int, outputs: int, level: int) -> spconv.SparseSequential:
    return unit(spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"level{level}"), outputs)


class UNet(spconv.SparseModule):
    """Scores each class for each voxel."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = submanifold(len(FEATURES), WIDTHS[0], 0)
        self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, (fine, coarse) in enumerate(zip(WIDTHS, WIDTHS[1:])):
            key = f"down{level}"
            shrink = unit(spconv.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=key), coarse)
            self.down.append(spconv.SparseSequential(shrink, submanifold(coarse, coarse, level + 1)))
            self.up.append(
                unit(spconv.SparseInverseConv3d(coarse, fine, 2, bias=False, indice_key=key), fine)
            )
            self.merge.append(submanifold(fine, fine, level))
        self.head = spconv.SparseSequential(nn.Linear(WIDTHS[0], len(CLASSES)))

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        skips = [self.stem(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, merge in zip(reversed(self.up), reversed(self.merge)):
            x = up(x)
            x = merge(x.replace_feature(x.features + skips.pop().features))
        return self.head(x)


def batch(scans: list[tuple[Tensor, Tensor]]) -> tuple[spconv.SparseConvTensor, Tensor]:
    """The voxels of some labelled scans, and the number of points of each class in each voxel."""
    features, coords, votes = [], [], []
    for sample, (points, labels) in enumerate(scans):
        voxels, cells, counts, ids = VOXELIZER.generate_voxel_with_id(points)
        means = voxels.sum(1) / counts[:, None]
        offsets = (means - torch.tensor(LOW)) / torch.tensor(SIZE) - cells.flip(1) - 0.5
        features.append(torch.cat([means[:, 2:], offsets, counts[:, None] / MAX_POINTS], 1))
        coords.append(nn.functional.pad(cells, (1, 0), value=sample))
        ballots = (ids * len(CLASSES) + labels)[ids >= 0]
        votes.append(ballots.bincount(minlength=len(cells) * len(CLASSES)).view(-1, len(CLASSES)))
    x = spconv.SparseConvTensor(torch.cat(features), torch.cat(coords), VOXELIZER.grid_size, len(scans))
    return x, torch.cat(votes)


def view(points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A random sector of a scan, turned, scaled and lifted. Sectors of many streets make a varied batch."""
    angle = torch.rand(()) * 2 * torch.pi
    sin, cos = angle.sin(), angle.cos()
    is_kept = points[:, 0] * cos + points[:, 1] * sin > 0.5 * points[:, :2].norm(dim=1)
    turn = torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]).matrix_power(int(torch.randint(5, ())))
    scale = 1 + 0.04 * torch.randn(3)
    return points[is_kept] @ turn * scale + 0.1 * torch.randn(3), labels[is_kept]


def train(model: UNet, scans: list[tuple[Tensor, Tensor]], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps, pct_start=0.15)
    # Vehicles are the rarest class, and ground the commonest.
    weights = torch.tensor([0.7, 2.0, 1.0, 1.0])
    for step in range(1, steps + 1):
        x, votes = batch([view(*scans[number]) for number in torch.randint(len(scans), (4,))])
        loss = nn.functional.cross_entropy(model(x).features, votes / votes.sum(1, keepdim=True), weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the model file to write")
    parser.add_argument("--scans", type=int, default=200, help="sweeps to simulate (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=1000, help="steps of training (default: %(default)s)")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    scans = [(torch.from_numpy(p), torch.from_numpy(c)) for p, c in map(sweep, range(arguments.scans))]
    model = UNet()
    train(model, scans, arguments.steps)
    example, _ = batch(scans[:1])
    spconv.export(
        model.eval(), example, arguments.out, voxelizer=VOXELIZER, features=FEATURES, classes=CLASSES
    )


if __name__ == "__main__":
    main()
