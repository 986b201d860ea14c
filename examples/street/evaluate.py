"""Labels sweeps that training never saw, and prints each class's intersection over union."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from simulator import CLASSES, sweep

# Training counts its seeds up from 0.
FIRST_SEED = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=Path(__file__).with_name("street.safetensors"))
    parser.add_argument("--command", default="sparsefold", help="the program (default: %(default)s)")
    parser.add_argument("--scans", type=int, default=32, help="sweeps to label (default: %(default)s)")
    parser.add_argument("--least", type=float, default=0, help="fail if a class scores lower")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scans, answers = [Path(folder, f"{number}.npy") for number in range(arguments.scans)], []
        for seed, scan in enumerate(scans, FIRST_SEED):
            points, labels = sweep(seed)
            np.save(scan, points)
            answers.append(labels)
        run = (
            arguments.command,
            "run",
            *scans,
            "--model",
            arguments.model,
            "--out",
            Path(folder, "{}.labels.npy"),
        )
        subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
        found = np.concatenate([np.load(scan.with_suffix(".labels.npy"))[:, 3] for scan in scans])

    # A point outside the model's range has no label, and so counts as a miss.
    truth, scores = np.concatenate(answers), {}
    for label, name in enumerate(CLASSES):
        scores[name] = np.sum((found == label) & (truth == label)) / np.sum(
            (found == label) | (truth == label)
        )
        print(f"{name:<12}{scores[name]:.3f}")
    if not all(score >= arguments.least for score in scores.values()):
        sys.exit(f"a class scores below {arguments.least}")


if __name__ == "__main__":
    main()
