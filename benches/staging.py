"""Checks and times the yardstick's U-Net on staged tensors, against the CPU.

Usage: python benches/staging.py SCENES [--tensors cuda] [--device opencl:0] [--scene scannet] [--half]

The tensors lie on one of torch's devices, and the sparse layers compute on the named one. Without `--device`,
sparsefold picks it. The CPU always works in float32, on all of torch's threads. The exit status is 1 if the
results differ by more than rounding.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from yardstick import networks, scenes

import sparsefold
import sparsefold.pytorch as sp

CHANNELS = 6
# As a share of the CPU's norm, for outputs and then for gradients. Rounding moves a few values across a
# ReLU's threshold, which changes gradients far more than outputs.
TOLERANCES = {False: (1e-4, 2e-2), True: (2e-2, 2e-1)}

Work = Callable[[], list[Tensor]]


def scan(batch: scenes.Batch, features: Tensor, device: str) -> Callable[[], sp.SparseConvTensor]:
    """Each tensor has indices of its own, so that no call reuses a map."""
    features, indices = features.to(device), torch.from_numpy(batch.indices).to(device)
    return lambda: sp.SparseConvTensor(features, indices.clone(), batch.shape, batch.size)


def training(model: nn.Module, input: Callable[[], sp.SparseConvTensor], half: bool) -> Work:
    parameters = [*model.train().parameters()]

    def step() -> list[Tensor]:
        with torch.autocast(parameters[0].device.type, torch.float16, half):
            output = model(input()).features
        # A mean over all the rows would make float16 gradients underflow.
        gradients = torch.autograd.grad(output.float().square().sum() / 256, parameters)
        return [output.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

    return step


def inference(model: nn.Module, input: Callable[[], sp.SparseConvTensor], half: bool) -> Work:
    fast = sp.optimize(model.eval(), dtype=torch.float16 if half else None)

    @torch.no_grad()
    def run() -> list[Tensor]:
        output = fast(input()).features
        if not fast.report.whole:
            sys.exit(f"the model is not one native call:\n{fast.report}")
        return [output]

    return run


def measure(work: Work, repeats: int) -> tuple[list[Tensor], float]:
    """The results, and the median milliseconds of the calls after the first two."""
    times = []
    for _ in range(2 + repeats):
        start = time.perf_counter()
        results = work()
        results[-1].flatten()[0].item()
        times.append(time.perf_counter() - start)
    return [result.float().cpu() for result in results], statistics.median(times[2:]) * 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--tensors", default="cuda")
    parser.add_argument("--device")
    parser.add_argument("--scene", default="scannet")
    parser.add_argument("--rows", type=int, help="keeps only so many voxels")
    parser.add_argument("--half", action="store_true", help="the staged layers compute in float16")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    batch = scenes.load(args.scenes, args.scene, 1)
    batch = scenes.Batch(batch.indices[: args.rows], batch.shape, batch.size)
    model, features = networks.unet(sp, CHANNELS), torch.randn(len(batch.indices), CHANNELS)
    print(f"{len(features)} voxels, tensors on {args.tensors}, {torch.get_num_threads()} threads on the CPU")
    agree = True
    for job in (training, inference):
        on_cpu = job(copy.deepcopy(model), scan(batch, features, "cpu"), False)
        staged = job(copy.deepcopy(model).to(args.tensors), scan(batch, features, args.tensors), args.half)
        expected, cpu_time = measure(on_cpu, args.repeats)
        with sparsefold.policy(device=args.device):
            found, staged_time = measure(staged, args.repeats)
        errors = [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(found, expected)]
        agree &= all(error <= most for error, most in zip(errors, TOLERANCES[args.half]))
        differences = ", ".join(
            f"{what} {error:.1e}" for what, error in zip(("outputs", "gradients"), errors)
        )
        print(
            f"{job.__name__}: staged {staged_time:.1f} ms, CPU {cpu_time:.1f} ms, "
            f"{cpu_time / staged_time:.2f}x; differences: {differences}"
        )
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
