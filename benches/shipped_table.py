"""Prints a table of the plans that clearly beat the heuristic, from reports of `sparsefold tune --json`.

    python benches/shipped_table.py "cuda sm_90 132" REPORT.json...

Variants are left out, since the best split and order of rows follow a scan's density more than its size.
So is BLAS, for which a first call would have to load a library.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LEAST_GAIN = 1.05
LEFT_OUT = re.compile(r"(-k\d+|-sorted|-unsorted|/library)$")


def lines(device: str, report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for outcome in report["problems"]:
        problem, origin = outcome["problem"], outcome["before_origin"]
        if origin != "heuristic":
            sys.exit(f"{problem} took its plan from the {origin}; empty the tables and turn the database off")
        times = {
            standing["plan"]: 1e3 * standing["milliseconds"]
            for standing in outcome["standings"]
            if not LEFT_OUT.search(standing["plan"])
        }
        best = min(times, key=times.__getitem__, default=None)
        if best and times[outcome["before_plan"]] >= LEAST_GAIN * times[best]:
            yield problem, f"{device} {problem} {best} {times[best]:.1f}"


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    reports = [json.loads(Path(path).read_text()) for path in sys.argv[2:]]
    table = dict(line for report in reports for line in lines(sys.argv[1], report))
    print(*sorted(table.values()), sep="\n")
