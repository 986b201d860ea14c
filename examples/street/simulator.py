"""Labelled LiDAR sweeps of random streets, cast ray by ray.

Each seed gives another street and another sensor: its height, tilt, beams, noise and dropouts all vary, so
that a network must learn shapes and cannot learn one scan pattern. Lengths are in metres, and z points up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Triple = tuple[float, float, float]

CLASSES = ("ground", "vehicle", "structure", "vegetation")
GROUND, VEHICLE, STRUCTURE, VEGETATION = range(len(CLASSES))
REACH = 70.0


@dataclass
class Solid:
    """An upright box with rounded corners, whose underside is centred on `base`."""

    label: int
    base: Triple
    size: Triple
    turn: float = 0.0
    rounding: float = 0.0
    """From 0 for a box to 1 for an ellipsoid."""
    free_path: float = 0.0
    """How far a ray gets inside it on average: 0 for a hard surface, more for leaves and fences."""
    gloss: float = 0.0
    """The share of its echoes that never return, as from glass and black paint."""

    def distances(self, sensor: Floats, rays: Floats, random: Generator) -> Floats:
        """How far each ray travels before this solid stops it, or infinity."""
        half, sin, cos = np.array(self.size) / 2, np.sin(self.turn), np.cos(self.turn)
        to_unit_cube = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) / half
        start, steps = (sensor - self.base - (0, 0, half[2])) @ to_unit_cube, rays @ to_unit_cube
        with np.errstate(divide="ignore", invalid="ignore"):
            middle, spread = -start / steps, 1 / np.abs(steps)
            near, far = (middle - spread).max(-1), (middle + spread).min(-1)
            if self.rounding:
                squares = (steps**2).sum(-1)
                middle = -(steps @ start) / squares
                spread = np.sqrt(middle**2 - (start @ start - 3 + 2 * self.rounding) / squares)
                near, far = np.maximum(near, middle - spread), np.minimum(far, middle + spread)
        stop = near + random.exponential(self.free_path, near.shape)
        return np.where((near > 0) & (stop < far), stop, np.inf)


def vehicle(random: Generator, x: float, y: float, turn: float) -> Iterator[Solid]:
    """A car, or now and then a van or a lorry."""
    between = random.uniform
    is_car = random.random() < 0.85
    length, width = (
        (between(3.5, 5), between(1.6, 1.95)) if is_car else (between(4.8, 7.5), between(1.9, 2.4))
    )
    waist, roof = (between(0.8, 1.1), between(1.35, 1.85)) if is_car else (between(1, 1.3), between(1.9, 2.9))
    gloss = between(0, 0.7) ** 2

    def place(ahead: float, aside: float, z: float) -> Triple:
        return (
            x + ahead * np.cos(turn) - aside * np.sin(turn),
            y + ahead * np.sin(turn) + aside * np.cos(turn),
            z,
        )

    yield Solid(VEHICLE, (x, y, 0.22), (length, width, waist - 0.22), turn, between(0.3, 0.7), gloss=gloss)
    cabin = length * (between(0.55, 0.8) if is_car else 0.85), width * 0.92, 2 * (roof - waist)
    # The cabin's lower half is hidden in the body, so that only its top is rounded.
    floor = max(2 * waist - roof, 0.3)
    yield Solid(
        VEHICLE,
        place(-length * 0.07, 0, floor),
        (*cabin[:2], roof - floor),
        turn,
        rounding=between(0.6, 0.9) if is_car else between(0.1, 0.5),
        free_path=between(0, 1.2) if is_car else 0,
        gloss=between(0, 0.5),
    )
    for ahead in (-0.31, 0.31):
        for aside in (-0.43, 0.43):
            yield Solid(VEHICLE, place(ahead * length, aside * width, 0), (0.65, 0.25, 0.65), turn, 0.7)


def building(random: Generator, x: float, y: float, length: float, side: float) -> Iterator[Solid]:
    """A block whose front is at `y`, with pillars, bays and balconies."""
    between = random.uniform
    depth, height = between(6, 16), between(2.5, 14)
    turn = random.normal(0, 0.04 if random.random() < 0.75 else 0.3)
    centre = x, y + side * (depth + length * abs(np.sin(turn))) / 2, 0
    yield Solid(
        STRUCTURE, centre, (length, depth, height), turn, 0, between(0, 0.2) ** 2, between(0, 0.5) ** 2
    )
    size = between(0.3, 3), between(0.3, 2.4), between(0.3, 1) * height
    bottom = random.choice([0, between(2, 3)])
    for along in np.arange(-length / 2, length / 2, between(3, 6)) if random.random() < 0.5 else ():
        yield Solid(STRUCTURE, (x + along, y, bottom), size, turn)


def plant(random: Generator, x: float, y: float) -> Iterator[Solid]:
    """A tree or a bush."""
    between = random.uniform
    is_tree = random.random() < 0.55
    spread, bottom = (between(2, 6), between(1.6, 3.5)) if is_tree else (between(0.8, 3), -0.3)
    free_path = between(0.3, 2.5) if is_tree else between(0.1, 0.6)
    if is_tree:
        girth = between(0.15, 0.6)
        yield Solid(VEGETATION, (x, y, 0), (girth, girth, bottom + 1.5), between(0, 3))
    for _ in range(random.integers(1, 4)):
        dx, dy = random.normal(0, spread / 5, 2)
        size = spread * between(0.7, 1.2), spread * between(0.7, 1.2), spread * between(0.6, 1.2) + 0.4
        yield Solid(VEGETATION, (x + dx, y + dy, bottom + between(0, 0.4)), size, 0, 1, free_path)


def post(random: Generator, x: float, y: float) -> Iterator[Solid]:
    """A lamp, a sign or a bollard."""
    between = random.uniform
    girth, height = between(0.06, 0.3), random.choice([between(0.8, 1.3), between(2.2, 8)], p=[0.25, 0.75])
    yield Solid(STRUCTURE, (x, y, 0), (girth, girth, height))
    if 2 < height < 4:
        yield Solid(STRUCTURE, (x, y, height - 0.7), (0.05, between(0.4, 1.2), 0.7), between(0, 3))


def boundary(random: Generator, x: float, y: float, length: float) -> Iterator[Solid]:
    """A wall, a fence or a hedge."""
    between = random.uniform
    kind, height = random.random(), between(0.6, 2.6)
    if kind < 0.5:
        yield Solid(STRUCTURE, (x, y, 0), (length, between(0.15, 0.4), height))
    elif kind < 0.7:
        yield Solid(STRUCTURE, (x, y, 0), (length, 0.04, height), free_path=between(0.03, 0.15))
    else:
        yield Solid(VEGETATION, (x, y, 0), (length, between(0.8, 2), height), 0, 0.3, between(0.15, 0.5))


def stretches(random: Generator, lengths: tuple[float, float], gap: float) -> Iterator[tuple[float, float]]:
    """The middles and lengths of things in a row along the street, with this mean gap."""
    end = -REACH
    while (end := end + random.exponential(gap) + (length := random.uniform(*lengths))) < REACH:
        yield end - length / 2, length


def roadside(random: Generator, side: float) -> Iterator[Solid]:
    """All that lies on one side of the sensor's lane, from the traffic outwards."""
    between = random.uniform
    kerb = between(2.5, 7) if random.random() < 0.7 else between(7, 18)
    plots = kerb + between(1, 5)
    fronts = plots + random.choice([0, between(2, 8), between(8, 25)])

    across = random.random() < 0.25 and kerb > 7
    for x, _ in stretches(random, (2.4, 3) if across else (5.2, 6.5), between(1, 20)) if kerb > 3.5 else ():
        turn = random.normal(across * np.pi / 2, 0.06) + np.pi * random.integers(2)
        yield from vehicle(random, x, side * (kerb - (2.6 if across else 1.1)), turn)
    for x, _ in stretches(random, (7, 8), between(15, 60)):
        if abs(x) > 6:
            yield from vehicle(random, x, side * between(1.2, max(kerb - 3.5, 1.3)), random.normal(0, 0.2))

    for x, length in stretches(random, (10, 50), 4):
        yield Solid(GROUND, (x, side * (kerb + 15), 0), (length, 30, between(0.03, 0.22)))
    for x, length in stretches(random, (4, 20), 15):
        lawn = length, between(2, 10), between(0.1, 0.35)
        yield Solid(GROUND, (x, side * (plots + lawn[1] / 2), 0), lawn, free_path=between(0.2, 1))
    for x, _ in stretches(random, (2, 3), between(5, 25)):
        yield from post(random, x, side * between(kerb + 0.2, plots))
    for x, length in stretches(random, (3, 20), between(5, 60)):
        yield from boundary(random, x, side * plots, length)
    for x, _ in stretches(random, (2, 4), between(1, 16)):
        yield from plant(random, x, side * between(kerb + 1, fronts + 1))
    for x, length in stretches(random, (6, 35), between(1, 20)):
        yield from building(random, x, side * fronts, length, side)
    for x, _ in stretches(random, (2, 4), between(3, 30)):
        yield from plant(random, x, side * between(fronts, fronts + 30))


def street(random: Generator) -> Iterator[Solid]:
    """Solids on level ground along the x axis. Some streets end at a building."""
    for side in (-1.0, 1.0):
        yield from roadside(random, side)
        if random.random() < 0.35:
            size = 10, random.uniform(15, 60), random.uniform(3, 12)
            yield Solid(STRUCTURE, (side * random.uniform(18, 55), 0, 0), size, random.normal(0, 0.2))


def cast(random: Generator, solids: Iterator[Solid]) -> tuple[Floats, NDArray[np.int64]]:
    """One turn of a random sensor: its echoes, with the sensor as their origin, and their labels."""
    between = random.uniform
    beams, steps = random.choice([32, 40, 64, 64, 64, 96]), random.integers(900, 2000)
    elevation = np.radians(np.linspace(between(-31, -20), between(1.5, 12), beams))
    azimuth = np.linspace(-np.pi, np.pi, steps, endpoint=False)
    level = np.cos(elevation)
    parts = np.outer(np.cos(azimuth), level), np.outer(np.sin(azimuth), level), np.sin(elevation)
    rays, sensor = np.stack(np.broadcast_arrays(*parts), -1), np.array([0, 0, between(1.3, 2.3)])

    nearest = np.where(rays[..., 2] < 0, -sensor[2] / rays[..., 2], np.inf)
    labels, gloss = np.full(nearest.shape, GROUND), np.full(nearest.shape, between(0, 0.5) ** 2)
    for solid in solids:
        # Only the rays that pass over its footprint can meet it.
        (x, y, _), (length, width, _) = solid.base, solid.size
        sin, cos = np.sin(azimuth - solid.turn), np.cos(azimuth - solid.turn)
        aside, ahead = y * np.cos(azimuth) - x * np.sin(azimuth), x * np.cos(azimuth) + y * np.sin(azimuth)
        crosses = 2 * np.abs(aside) < length * np.abs(sin) + width * np.abs(cos)
        (columns,) = np.nonzero(crosses & (ahead > -max(length, width) / 2))
        distances = solid.distances(sensor, rays[columns], random)
        column, beam = np.nonzero(distances < nearest[columns])
        hits = columns[column], beam
        nearest[hits], labels[hits], gloss[hits] = distances[column, beam], solid.label, solid.gloss

    # Echoes fade with distance, and each beam has its own error of calibration.
    fading = np.where(labels == GROUND, between(35, 120), between(70, 150))
    is_seen = (nearest < REACH) & (random.random(nearest.shape) > gloss + (nearest / fading) ** 3)
    nearest += random.normal(0, between(0.005, 0.035), nearest.shape) + random.normal(0, 0.02, beams)
    rays[..., 2] += random.normal(0, between(0, 0.002), beams)
    return rays[is_seen] * nearest[is_seen, None], labels[is_seen]


def sweep(seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The points of one sweep as x, y and z, and each one's index into `CLASSES`."""
    random = np.random.default_rng(seed)
    points, labels = cast(random, street(random))

    # Bending the finished scan makes slopes and hills far more cheaply than casting rays at them would.
    plan = points[:, :2].copy()
    points[:, 2] += plan @ random.normal(0, 0.02, 2)
    for wavelength, height in ((90, 0.5), (30, 0.12), (8, 0.025)):
        wave, phase = random.normal(0, 4.5 / wavelength, 2), random.uniform(0, 2 * np.pi)
        points[:, 2] += random.uniform(0, height) * (np.sin(plan @ wave + phase) - np.sin(phase))

    heading = random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.normal(0, 0.05)
    points[:, :2] = plan @ [[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]]
    return points.astype(np.float32), labels
