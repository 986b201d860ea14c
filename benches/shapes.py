"""Times single layers of many shapes and sizes on a GPU, to show where speed falls off a cliff.

Usage: python benches/shapes.py VOXELS.npy [MODULE]

The voxels are integer rows of (batch, z, y, x). MODULE has spconv's interface, and is ours by default.
"""

from __future__ import annotations

import importlib
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch


class Shape(NamedTuple):
    inputs: int
    outputs: int
    kernel: int = 3
    groups: int = 1
    rows: int = 100_000
    dtype: torch.dtype = torch.float16


SHAPES = [
    *(Shape(width, width) for width in (4, 16, 24, 48, 64, 96, 128, 192, 512, 1024)),
    *(Shape(inputs, outputs) for inputs, outputs in ((3, 64), (64, 3), (67, 131), (256, 32), (32, 256))),
    *(Shape(64, 64, kernel) for kernel in (2, 5, 7)),
    *(Shape(width, width, kernel, width) for width, kernel in ((64, 3), (96, 3), (256, 3), (64, 7))),
    *(Shape(width, width, dtype=torch.bfloat16) for width in (64, 128)),
    *(Shape(64, 64, rows=rows) for rows in (5_000, 50_000, 500_000, 5_000_000)),
]


def resized(voxels: torch.Tensor, rows: int) -> torch.Tensor:
    """So many voxels: copies of the scene as further samples, and a slab of the last."""
    samples = int(voxels[:, 0].max()) + 1
    copies = [
        voxels + torch.tensor([copy * samples, 0, 0, 0]).to(voxels) for copy in range(-(-rows // len(voxels)))
    ]
    joined = torch.cat(copies)
    kept = (joined[:, 0].long() * 2**32 + joined[:, 3]).argsort(stable=True)[:rows]
    return joined[kept.sort().values]


def gpu_milliseconds(step: Callable[[], object]) -> float:
    """The median time between two events. Work queued ahead hides the host's."""
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(2_000_000)
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times[2:])


def measure(module: str, voxels: torch.Tensor, shape: Shape) -> str:
    spconv = importlib.import_module(module)
    indices = resized(voxels, shape.rows)
    batch, *grid = (indices.max(0).values + 1).tolist()
    layer = spconv.SubMConv3d(*shape[:3], groups=shape.groups, bias=False, indice_key="map").to(
        "cuda", shape.dtype
    )
    features = torch.randn(shape.rows, shape.inputs, device="cuda", dtype=shape.dtype, requires_grad=True)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.no_grad():
        fresh = gpu_milliseconds(
            lambda: layer(spconv.SparseConvTensor(features, indices.clone(), grid, batch))
        )
    peak = (torch.cuda.max_memory_allocated() - before) / 2**20

    first = layer(spconv.SparseConvTensor(features, indices, grid, batch))
    mapped, upstream = first.replace_feature(features), torch.randn_like(first.features)
    forward = gpu_milliseconds(lambda: layer(mapped))
    both = gpu_milliseconds(
        lambda: torch.autograd.grad(layer(mapped).features, (features, layer.weight), upstream)
    )
    name = f"{shape.inputs}x{shape.outputs} k{shape.kernel} g{shape.groups} {str(shape.dtype)[6:]}"
    return f"{name:26}{shape.rows:9}{fresh:13.3f}{forward:9.3f}{both:18.3f}{peak:10.1f}"


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    voxels = torch.from_numpy(np.load(sys.argv[1])).int().cuda()
    print(
        f"{'layer':26}{'voxels':>9}{'map+forward':>13}{'forward':>9}{'forward+backward':>18}{'peak MiB':>10}"
    )
    for shape in SHAPES:
        print(measure([*sys.argv, "sparsefold.pytorch"][2], voxels, shape), flush=True)


if __name__ == "__main__":
    main()
