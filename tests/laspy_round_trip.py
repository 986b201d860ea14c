"""Checks that laspy finds in a labelled LAS or LAZ file all that it finds in the original.

Usage: python tests/laspy_round_trip.py target/debug/sparsefold [FILE...]

With no file, it makes one of each point format, with random records, extra bytes and a reference system.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np
import pyproj

MODEL = Path(__file__).parents[1] / "examples" / "street" / "street.safetensors"
# The descriptions of the extra bytes and of the compression, and a cloud-optimised file's index.
REWRITTEN = {("LASF_Spec", 4), ("laszip encoded", 22204), ("copc", 1), ("copc", 1000)}


def surveys(folder: Path) -> Iterator[Path]:
    random, count = np.random.default_rng(0), 300
    for point_format in range(11):
        header = laspy.LasHeader(point_format=point_format)
        header.scales, header.offsets = np.array([0.01, 0.01, 0.001]), np.array([636000.0, 849000.0, 400.0])
        header.add_extra_dims([laspy.ExtraBytesParams("normal", "3f4"), laspy.ExtraBytesParams("id", "u8")])
        header.add_crs(pyproj.CRS.from_epsg(2994))
        header.vlrs.append(laspy.VLR("site", 7, "notes", b"flown at dawn"))
        records = bytearray(random.bytes(count * header.point_format.size))
        survey = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(records, header.point_format))
        survey.X, survey.Y, survey.Z = random.integers(0, 3000, (3, count))
        survey.normal = random.normal(size=(count, 3))
        if point_format >= 6:
            survey.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("site", 8, "more notes", b"in light wind")])
        survey.write(folder / f"format{point_format}.las")
        yield folder / f"format{point_format}.las"


def contents(survey: laspy.LasData) -> dict[str, object]:
    header, records = survey.header, [*survey.vlrs, *(survey.evlrs or [])]
    kept = [record for record in records if (record.user_id, record.record_id) not in REWRITTEN]
    return {
        "format": (header.version, header.point_format.id, header.global_encoding.value),
        "scales and offsets": (*header.scales, *header.offsets),
        "crs": header.parse_crs(),
        "records": [(each.user_id, each.record_id, each.record_data_bytes()) for each in kept],
        **{name: np.array(survey[name]).tobytes() for name in header.point_format.dimension_names},
    }


def main(binary: str, *files: str) -> None:
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        results = [Path(folder, "labelled.las"), Path(folder, "labelled.laz")]
        for file in files or surveys(Path(folder)):
            command = [binary, "run", file, "--model", MODEL, "--out", results[0], "--out", results[1]]
            if (run := subprocess.run(command, capture_output=True, text=True)).returncode:
                faults.append(f"{file}: {run.stderr}")
                continue
            expected = contents(laspy.read(file))
            for result in results:
                survey = laspy.read(result)
                found = contents(survey)
                wrong = [name for name in expected if found.get(name) != expected[name]]
                if not np.array_equal(survey.label < 0, np.array(survey.withheld, bool)):
                    wrong.append("label")
                faults += [f"{file} as {result.suffix}: {name} differs" for name in wrong]
            print(f"compared {len(expected)} parts of {Path(file).name}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
