"""Times a network's first inference and then its first training step, on an empty kernel cache.

Usage: python benches/first_call.py SCENES [--network centerpoint]
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from yardstick import networks, scenes

NETWORKS = {"second": ("kitti", 4), "centerpoint": ("nuscenes", 5), "unet": ("scannet", 6)}


def first_call(network: str, batch: scenes.Batch, channels: int, is_training: bool) -> float:
    """The seconds that it takes."""
    # sparsefold reads its environment once, and so is imported only after the cache has been named.
    import sparsefold.pytorch as sp

    dtype = torch.float32 if is_training else torch.float16
    model = getattr(networks, network)(sp, channels).to("cuda", dtype).train(is_training)
    indices = torch.from_numpy(batch.indices).cuda()
    features = torch.randn(len(indices), channels, device="cuda", dtype=dtype)
    torch.cuda.synchronize()
    start = time.perf_counter()
    with torch.set_grad_enabled(is_training), torch.autocast("cuda", torch.float16, is_training):
        output = model(sp.SparseConvTensor(features, indices, batch.shape, batch.size)).features
    if is_training:
        output.float().square().mean().backward()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--network", choices=NETWORKS, default="centerpoint")
    args = parser.parse_args()
    scene, channels = NETWORKS[args.network]
    batch = scenes.load(args.scenes, scene, 1)
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC has a cache of its own.
        os.environ.update(SPARSEFOLD_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        for name, is_training in (("inference", False), ("training step", True)):
            print(f"first {name}: {first_call(args.network, batch, channels, is_training):.2f} s")


if __name__ == "__main__":
    main()
