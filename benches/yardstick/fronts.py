"""Time the yardstick's U-Net through each front: eager, optimised and in training.

    python fronts.py --scenes DIR

Each time is the median of a synchronised call, in milliseconds, and includes making the sparse tensor. The
fronts take turns, so that a drifting clock slows all alike.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import networks
import race
import scenes
import torch
from torch import nn

import sparsefold.minkowski as ME
import sparsefold.pytorch as sp
import sparsefold.torchsparse as ts

CHANNELS = 6
ROUNDS = 3


class Front(NamedTuple):
    conv: Callable[..., nn.Module]
    transposed: Callable[..., nn.Module]
    norm: Callable[..., nn.Module]
    relu: Callable[..., nn.Module]
    cat: Callable[..., Any]


MINKOWSKI = Front(
    lambda *layer, **options: ME.MinkowskiConvolution(*layer, **options, dimension=3),
    lambda *layer: ME.MinkowskiConvolutionTranspose(*layer, dimension=3),
    ME.MinkowskiBatchNorm,
    ME.MinkowskiReLU,
    ME.cat,
)
TORCHSPARSE = Front(
    ts.nn.Conv3d, lambda *layer: ts.nn.Conv3d(*layer, transposed=True), ts.nn.BatchNorm, ts.nn.ReLU, ts.cat
)


class Residual(nn.Module):
    def __init__(self, front: Front, c_in: int, c_out: int) -> None:
        super().__init__()
        self.first, self.first_norm = front.conv(c_in, c_out, 3), front.norm(c_out)
        self.second, self.second_norm = front.conv(c_out, c_out, 3), front.norm(c_out)
        self.project = nn.Sequential(front.conv(c_in, c_out, 1), front.norm(c_out)) if c_in != c_out else None
        self.relu = front.relu(inplace=True)

    def forward(self, x: Any) -> Any:
        y = self.second_norm(self.second(self.relu(self.first_norm(self.first(x)))))
        return self.relu(y + (x if self.project is None else self.project(x)))


class UNet(nn.Module):
    """The layers of `networks.unet`."""

    def __init__(self, front: Front) -> None:
        super().__init__()

        def unit(conv: nn.Module) -> nn.Module:
            return nn.Sequential(conv, front.norm(conv.out_channels), front.relu(inplace=True))

        down_widths, down_depths, up_widths = networks.UNET
        self.stem, self.cat = unit(front.conv(CHANNELS, 32, 5)), front.cat
        self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for i, depth in enumerate(down_depths):
            fine, coarse, up = down_widths[i], down_widths[i + 1], up_widths[i]
            blocks = [Residual(front, coarse, coarse) for _ in range(depth)]
            self.down.append(nn.Sequential(unit(front.conv(fine, coarse, 2, 2)), *blocks))
            self.up.append(unit(front.transposed(up_widths[i + 1], up, 2, 2)))
            self.merge.append(nn.Sequential(Residual(front, up + fine, up), Residual(front, up, up)))
        self.head = front.conv(up_widths[0], 20, 1, bias=True)

    def forward(self, x: Any) -> Any:
        skips = [self.stem(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, merge in zip(reversed(self.up), reversed(self.merge)):
            x = merge(self.cat([up(x), skips.pop()]))
        return self.head(x)


FRONTS: dict[str, tuple[Callable[[], nn.Module], Callable[..., Any]]] = {
    "spconv": (lambda: networks.unet(sp, CHANNELS), sp.SparseConvTensor),
    "MinkowskiEngine": (
        lambda: UNet(MINKOWSKI),
        lambda features, coords, *_: ME.SparseTensor(features, coords),
    ),
    "TorchSparse": (
        lambda: UNet(TORCHSPARSE),
        lambda features, coords, *_: ts.SparseTensor(features, coords),
    ),
}


def step(name: str, mode: str, args: argparse.Namespace) -> Callable[[], None]:
    (build, tensor), training, device = FRONTS[name], mode == "training", args.device
    narrow = torch.float16 if device == "cuda" else torch.float32
    size, dtype = (race.TRAINING_BATCH, torch.float32) if training and device == "cuda" else (1, narrow)
    batches = [scenes.load(args.scenes, "scannet", size, turn) for turn in race.TURNS]
    turns = itertools.cycle(
        (
            torch.randn(len(b.indices), CHANNELS).to(device, dtype),
            torch.from_numpy(b.indices).to(device),
            b.shape,
        )
        for b in batches
    )
    model = build().to(device, dtype).train(training)
    model = sp.optimize(model) if mode == "optimised" else model

    def run() -> None:
        features, indices, shape = next(turns)
        with torch.set_grad_enabled(training), torch.autocast(device, narrow, enabled=dtype != narrow):
            output = model(tensor(features, indices.clone(), shape, size))
        if training:
            model.zero_grad()
            (output.features if name == "spconv" else output.F).float().square().mean().backward()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenes", type=Path, required=True, help="the folder of scans")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    for mode in ("eager", "optimised", "training"):
        steps = {name: step(name, mode, args) for name in FRONTS}
        rounds = [
            {name: race.wall_time(run, args.device)["wall"] for name, run in steps.items()}
            for _ in range(ROUNDS)
        ]
        times = {name: statistics.median(each[name] for each in rounds) for name in FRONTS}
        print(
            f"{mode:10}",
            *(f"{name} {time:.2f} ({time / times['spconv']:.2f}x) " for name, time in times.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
