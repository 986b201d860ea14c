"""Real scans turned into batches of voxels, the way their usual pipelines do it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Batch:
    indices: np.ndarray  # int32 rows of (batch, z, y, x), shuffled within each sample
    shape: list[int]
    size: int


def _surface_samples(path: Path, count: int) -> np.ndarray:
    rows = [line.split() for line in path.read_text().splitlines() if line[:2] in ("v ", "f ")]
    vertices = np.array([row[1:4] for row in rows if row[0] == "v"], float)
    faces = np.array([[int(v.split("/")[0]) - 1 for v in row[1:4]] for row in rows if row[0] == "f"])
    corners = vertices[faces]
    area = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    rng = np.random.default_rng(0)
    chosen = corners[rng.choice(len(faces), count, p=area / area.sum())]
    points = np.einsum("nk,nkd->nd", rng.dirichlet((1, 1, 1), count), chosen)
    return points / np.ptp(points, axis=0).max()


def _source(folder: Path, name: str) -> tuple[np.ndarray, Vector, tuple[Vector, Vector] | None]:
    """The scan's points, its voxel size, and the box it is cropped to, if any."""
    if name == "kitti":
        points = np.fromfile(folder / "kitti.bin", np.float32).reshape(-1, 4)
        return points, (0.05, 0.05, 0.1), ((0, -40, -3), (70.4, 40, 1))
    if name == "nuscenes":
        points = np.fromfile(folder / "nuscenes-10-sweeps.f16.bin", np.float16).reshape(-1, 5)
        return points, (0.075, 0.075, 0.2), ((-54, -54, -5), (54, 54, 3))
    if name == "scannet":
        return np.fromfile(folder / "scannet.bin", np.float32).reshape(-1, 6), (0.02,) * 3, None
    if name == "bunny":
        return _surface_samples(folder / "bunny.obj", 2_000_000), (1 / 256,) * 3, None
    raise ValueError(f"no scene named {name}")


def load(folder: Path, name: str, size: int, turn: float = 0) -> Batch:
    """A batch of `size` copies of one scan, each turned by another angle about the z axis."""
    points, voxel, box = _source(folder, name)
    rng = np.random.default_rng(0)
    samples = []
    for sample in range(size):
        cos, sin = np.cos(turn + 0.37 * sample), np.sin(turn + 0.37 * sample)
        xyz = points[:, :3].astype(float) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        if box:
            xyz = xyz[((xyz >= box[0]) & (xyz < box[1])).all(1)]
        cells = np.floor((xyz - (box[0] if box else xyz.min(0))) / voxel).astype(np.int64)
        keys = rng.permutation(np.unique(cells @ np.array([1, 1 << 20, 1 << 40])))
        samples.append(
            np.stack([np.full_like(keys, sample), keys >> 40, keys >> 20 & 0xFFFFF, keys & 0xFFFFF], 1)
        )
    indices = np.concatenate(samples).astype(np.int32)
    if box:
        x, y, z = np.round(np.subtract(box[1], box[0]) / voxel).astype(int).tolist()
        return Batch(indices, [z + 1, y, x], size)
    return Batch(indices, ((indices[:, 1:].max(0) // 32 + 1) * 32).tolist(), size)


if __name__ == "__main__":
    import sys

    if len(sys.argv) != 5:
        sys.exit("usage: scenes.py DIR kitti|nuscenes|scannet|bunny BATCH_SIZE OUT.npy")
    batch = load(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    np.save(sys.argv[4], batch.indices)
    print(f"{len(batch.indices)} voxels in a grid of {batch.shape}")
