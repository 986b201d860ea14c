"""Runs one optimised network on scan after scan from several threads, and shows whether memory grows.

Usage: python benches/endurance.py [--device cuda] [--scans 10000] [--threads 4] [--rows 60000]
"""

from __future__ import annotations

import argparse
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import sparsefold.pytorch as spconv

sys.path.insert(0, str(Path(__file__).parent / "yardstick"))
import networks

CHANNELS = 6
DISTINCT_SCANS = 50
REPORTS = 10

Scan = tuple[torch.Tensor, torch.Tensor, list[int]]


def rolling_ground(rows: int, device: str, dtype: torch.dtype) -> Scan:
    """Features, indices and a grid that just holds them."""
    side = 32 + int((2 * rows) ** 0.5)
    cells = torch.randperm(side * side)[:rows]
    y, x = cells // side, cells % side
    z = (16 + 7 * torch.sin(y / 19) + 7 * torch.cos(x / 23)).long()
    indices = torch.stack([torch.zeros_like(z), z, y, x], 1).int()
    return torch.randn(rows, CHANNELS).to(device, dtype), indices.to(device), [32, side, side]


def memory(device: str) -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    figures = {"host": resident}
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        figures |= {"torch's tensors": torch.cuda.memory_allocated(), "the whole card": total - free}
    return ", ".join(f"{name} {size / 2**20:.1f} MiB" for name, size in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--scans", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--rows", type=int, default=60_000, help="the most voxels of a scan")
    args = parser.parse_args()

    torch.manual_seed(0)
    dtype = torch.float16 if args.device == "cuda" else torch.float32
    model = networks.unet(spconv, CHANNELS).to(args.device, dtype).eval()
    fast = spconv.optimize(model)
    sizes = [*torch.randint(args.rows, (DISTINCT_SCANS - 1,)).tolist(), 0]
    scans = [rolling_ground(rows, args.device, dtype) for rows in sizes]

    @torch.no_grad()
    def run(network: torch.nn.Module, number: int) -> torch.Tensor:
        return network(spconv.SparseConvTensor(*scans[number % DISTINCT_SCANS], 1)).features

    expected = [run(model, number).float() for number in range(DISTINCT_SCANS)]

    def error(number: int) -> float:
        wanted = expected[number % DISTINCT_SCANS]
        return float((run(fast, number) - wanted).norm() / wanted.norm().clamp(min=1e-9))

    start, step = time.perf_counter(), max(args.scans // REPORTS, 1)
    with ThreadPoolExecutor(args.threads) as pool:
        for done in range(step, args.scans + 1, step):
            worst = torch.tensor(list(pool.map(error, range(done - step, done)))).max()
            seconds = time.perf_counter() - start
            print(
                f"{done} scans in {seconds:.1f} s: {memory(args.device)}; worst error {worst:.1e}", flush=True
            )


if __name__ == "__main__":
    main()
