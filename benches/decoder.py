"""Times a generative decoder of layer norms, SiLUs and 512 to 64 channels, as 3-D generators have.

Usage: python benches/decoder.py ENGINE [--optimize] [--side 24]

ENGINE is `spconv.pytorch` or `sparsefold.pytorch`. The input is a spherical shell in a cube of that side, and
each of three transposed layers makes eight rows of one.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import time
from types import ModuleType
from typing import Any

import torch
from torch import nn

WIDTHS = 512, 256, 128, 64
LATENT_CHANNELS = 8


def decoder(sp: ModuleType) -> nn.Module:
    class Block(sp.SparseModule):
        def __init__(self, width: int) -> None:
            super().__init__()
            layers = []
            for _ in range(2):
                layers += [
                    nn.LayerNorm(width),
                    nn.SiLU(),
                    sp.SubMConv3d(width, width, 3, indice_key=f"{width}"),
                ]
            self.body = sp.SparseSequential(*layers)

        def forward(self, x: Any) -> Any:
            return x.replace_feature(self.body(x).features + x.features)

    layers: list[nn.Module] = []
    for before, width in zip((None, *WIDTHS), WIDTHS):
        if before:
            layers.append(sp.SparseConvTranspose3d(before, width, 2, 2))
        # The blocks of a level share the rulebook that this layer files.
        layers.append(sp.SubMConv3d(width if before else LATENT_CHANNELS, width, 3, indice_key=f"{width}"))
        layers += [Block(width), Block(width)]
    return sp.SparseSequential(*layers, nn.LayerNorm(WIDTHS[-1]), nn.SiLU(), nn.Linear(WIDTHS[-1], 8))


def shell(side: int) -> torch.Tensor:
    cells = torch.cartesian_prod(*[torch.arange(side)] * 3)
    radius = (cells - (side - 1) / 2).norm(dim=1)
    return nn.functional.pad(cells[(radius - 0.45 * side).abs() < 0.5], (1, 0)).int()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--optimize", action="store_true")
    parser.add_argument("--side", type=int, default=24)
    args = parser.parse_args()

    sp = importlib.import_module(args.engine)
    torch.manual_seed(0)
    model, indices = decoder(sp).cuda().half().eval(), shell(args.side).cuda()
    features = torch.randn(len(indices), LATENT_CHANNELS).cuda().half()
    model = sp.optimize(model) if args.optimize else model
    times = []
    for _ in range(30):
        start = time.perf_counter()
        rows = len(model(sp.SparseConvTensor(features, indices.clone(), [args.side] * 3, 1)).features)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(f"{len(indices)} rows in and {rows} out: {statistics.median(times[3:]) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
