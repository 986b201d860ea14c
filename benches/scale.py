"""Measures how the command line's time and memory grow from 10 million to 100 million points.

It needs 12 GB of room in TMPDIR.

Usage: python benches/scale.py target/release/sparsefold [OPTIONS FOR `run`...]
"""

from __future__ import annotations

import io
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = Path(__file__).parents[1] / "examples" / "street" / "street.safetensors"
SIZES = (10_000_000, 100_000_000)
# A tile is as dense as a drone's survey, and so many make one flight line.
TILE_POINTS, TILE_SIDE, LINE_TILES = 100_000, 30.0, 25


def tiles(points: int) -> Iterator[NDArray[np.float32]]:
    """Rolling ground: x, y, z and intensity. It comes in tiles, so this process stays small."""
    random = np.random.default_rng(0)
    for tile in range(points // TILE_POINTS):
        x, y = random.uniform(0, TILE_SIDE, (2, TILE_POINTS))
        x += tile % LINE_TILES * TILE_SIDE
        y += tile // LINE_TILES * TILE_SIDE
        yield np.column_stack([x, y, np.sin(x / 9) * np.cos(y / 7), random.random(TILE_POINTS)]).astype("<f4")


def ply(points: int) -> Iterator[bytes]:
    fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
    yield f"ply\nformat binary_little_endian 1.0\nelement vertex {points}\n{fields}end_header\n".encode()
    yield from (tile.tobytes() for tile in tiles(points))


def las(points: int) -> Iterator[bytes]:
    start = struct.pack("<4s20xBB68xHIIBHI20x", b"LASF", 1, 2, 227, 227, 0, 0, 20, points)
    yield start + struct.pack("<6d48x", 0.001, 0.001, 0.001, 0, 0, 0)
    yield from (np.pad(tile * 1000, ((0, 0), (0, 1))).astype("<i4").tobytes() for tile in tiles(points))


def csv(points: int) -> Iterator[bytes]:
    # Python takes longer to format numbers than the reader to parse them, so one tile is repeated.
    text = io.BytesIO()
    np.savetxt(text, next(tiles(points)), "%.3f", ",")
    yield b"x,y,z,intensity\n"
    yield from [text.getvalue()] * (points // TILE_POINTS)


def measure(*command: str | Path) -> str:
    """A command's times, and its peak resident memory, which is never below this process's own."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    wall, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.2f} s, {busy:.2f} s of processor time, {usage.ru_maxrss / 1024:.0f} MiB"


def main(binary: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for points in SIZES:
            for writer in (csv, ply, las):
                scan = Path(folder, f"scan.{writer.__name__}")
                with scan.open("wb") as file:
                    file.writelines(writer(points))
                commands = {"inspect": [scan]}
                if writer is las:
                    commands["run"] = [scan, "--model", MODEL, "--out", Path(folder, "labels.las"), *options]
                for name, arguments in commands.items():
                    figures = measure(binary, name, *arguments)
                    print(f"{points:>11,} points, {name} {scan.name}: {figures}", flush=True)
                scan.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
