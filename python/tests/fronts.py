"""One small network and its input, for each front but spconv's."""

import torch
from torch import nn

import sparsefold.minkowski as ME
import sparsefold.torchsparse as ts
from sparsefold.flex_gemm.ops.spconv import sparse_submanifold_conv3d
from sparsefold.minkowski.modules.senet_block import SEBasicBlock
from sparsefold.torchsparse import nn as spnn


def scan(device, rows=300, low=-6):
    """Features, and coords of two samples in a random order."""
    coords = torch.cat([torch.randint(2, (rows, 1)), torch.randint(low, low + 12, (rows, 3))], 1).unique(
        dim=0
    )
    return torch.randn(len(coords), 4).to(device), coords[torch.randperm(len(coords))].int().to(device)


class Minkowski(nn.Module):
    def __init__(self):
        super().__init__()
        cross = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=3)
        self.stem = nn.Sequential(
            ME.MinkowskiConvolution(4, 8, kernel_generator=cross, bias=True, dimension=3),
            ME.MinkowskiInstanceNorm(8),
            ME.MinkowskiReLU(inplace=True),
        )
        shortcut = ME.MinkowskiConvolution(8, 8, 1, 2, dimension=3)
        self.body = SEBasicBlock(8, 8, stride=2, downsample=shortcut, reduction=2, D=3)
        self.up = ME.MinkowskiConvolutionTranspose(8, 8, [3, 2, 3], 2, dimension=3)
        self.head = ME.MinkowskiConvolution(16, 3, 1, bias=True, dimension=3)

    def forward(self, x):
        x = self.stem(x)
        return self.head(ME.cat(self.up(self.body(x)), x))

    @staticmethod
    def input(features, coords):
        return (ME.SparseTensor(features, coords),)


class TorchSparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(spnn.Conv3d(4, 8, 3), spnn.BatchNorm(8), spnn.ReLU(True))
        self.body = nn.Sequential(spnn.Conv3d(8, 8, 2, 2), spnn.BatchNorm(8), spnn.Conv3d(8, 8, (3, 1, 2)))
        self.up = spnn.Conv3d(8, 8, 2, 2, transposed=True)
        self.head = spnn.Conv3d(16, 3, 1, bias=True)

    def forward(self, x):
        x = self.stem(x)
        return self.head(ts.cat([self.up(self.body(x)) + x, x]))

    @staticmethod
    def input(features, coords):
        return (ts.SparseTensor(features, coords),)


class FlexGemm(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Parameter(torch.randn(8, 3, 3, 3, 4)),
            nn.Parameter(torch.randn(3, 3, 3, 3, 8)),
        )

    def forward(self, features, coords):
        shape = 2, 4, 12, 12, 12
        features, cache = sparse_submanifold_conv3d(features, coords, shape, self.first)
        return sparse_submanifold_conv3d(features.tanh(), coords, shape, self.second, None, cache)[0]

    @staticmethod
    def input(features, coords):
        return features, coords + coords.new_tensor([0, 6, 6, 6])


NETWORKS = Minkowski, TorchSparse, FlexGemm


def features_of(output):
    return output if torch.is_tensor(output) else output.F
