"""Times a layer on coords that crowd or defeat a naive hash table, at several sizes.

Each time should grow no faster than the rows.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

OPTIONS = ("--channels", "16", "--pass", "all", "--peak-tflops", "1", "--bandwidth", "1", "--json")


def scenes(rows: int) -> dict[str, NDArray[np.int64]]:
    """Each scene's z, y and x."""
    random, number, zero = np.random.default_rng(0), np.arange(rows), np.zeros(rows, np.int64)
    return {
        "scattered": random.integers(0, round((8 * rows) ** (1 / 3)), (rows, 3)),
        "one site": np.column_stack([zero, zero, zero]),
        "64 sites": random.integers(0, 4, (rows, 3)),
        "multiples of 8,192": np.column_stack([number % 128, number // 128 % 128, number // 128**2]) * 8192,
        "outside the grid": np.column_stack([-1024 * number, zero, zero]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the sparsefold program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()

    print(f"{'scene':<20}{'rows':>10}{'map ms':>10}{'passes ms':>11}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "voxels.npy")
        for rows in arguments.rows:
            for name, cells in scenes(rows).items():
                np.save(file, np.pad(cells, [(0, 0), (1, 0)]))
                bench = [arguments.command, "bench", file, "--device", arguments.device, *OPTIONS]
                results = json.loads(subprocess.check_output(bench))["results"]
                passes = sum(result["milliseconds"] for result in results)
                print(
                    f"{name:<20}{rows:>10}{results[0]['map_milliseconds']:>10.2f}{passes:>11.2f}", flush=True
                )


if __name__ == "__main__":
    main()
