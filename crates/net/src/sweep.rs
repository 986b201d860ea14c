//! A simulated LiDAR sweep of a street, cast ray by ray.
//!
//! The sensor is at the origin, x runs along the street and z points up. Lengths are in metres.

use std::{array, f32::consts::TAU};

use crate::Random;

const BEAMS: usize = 64;
const STEPS_PER_TURN: usize = 1800;
/// The lowest and the highest beam, in degrees.
const ELEVATIONS: [f32; 2] = [-24.8, 2.0];
const GROUND: f32 = -1.73;
const MAX_RANGE: f32 = 80.0;
const RANGE_NOISE: f32 = 0.02;

/// An upright box with rounded corners.
#[derive(Clone, Copy)]
struct Solid {
    centre: [f32; 3],
    size: [f32; 3],
    /// The sine and cosine of its turn about z.
    turn: (f32, f32),
    /// From 0 for a box to 1 for an ellipsoid.
    rounding: f32,
    /// How far a ray may get inside it: 0 for a hard surface, and more for leaves and windows.
    depth: f32,
    reflectance: f32,
}

impl Solid {
    /// A hard box that stands on the ground at `[x, y]`.
    fn standing([x, y]: [f32; 2], size: [f32; 3], turn: f32, reflectance: f32) -> Self {
        let centre = [x, y, GROUND + size[2] / 2.0];
        Self { centre, size, turn: turn.sin_cos(), rounding: 0.0, depth: 0.0, reflectance }
    }

    /// A part of it. `base`, the middle of the part's underside, and `size` are in shares of its own size.
    fn part(&self, base: [f32; 3], size: [f32; 3], rounding: f32) -> Self {
        let [[ahead, aside, up], size] =
            [base, size].map(|shares| array::from_fn(|axis| shares[axis] * self.size[axis]));
        let ([x, y, _], (sin, cos)) = (self.centre, self.turn);
        let centre =
            [x + cos * ahead - sin * aside, y + sin * ahead + cos * aside, GROUND + up + size[2] / 2.0];
        Self { centre, size, rounding, ..*self }
    }

    /// A vector in the frame in which its box spans -1 to 1 on each axis.
    fn scaled(&self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        let (sin, cos) = self.turn;
        let turned = [cos * x + sin * y, cos * y - sin * x, z];
        array::from_fn(|axis| 2.0 * turned[axis] / self.size[axis])
    }

    /// The distances at which a ray from the origin enters and leaves its box, going by the first `axes` axes.
    fn span(&self, direction: [f32; 3], axes: usize) -> Option<(f32, f32)> {
        let (mut entry, mut exit) = (0f32, f32::INFINITY);
        for (centre, step) in self.scaled(self.centre).into_iter().zip(self.scaled(direction)).take(axes) {
            let (a, b) = ((centre - 1.0) / step, (centre + 1.0) / step);
            (entry, exit) = (entry.max(a.min(b)), exit.min(a.max(b)));
        }
        (entry < exit).then_some((entry, exit))
    }

    /// The distance at which it stops a ray from the origin, if it does.
    fn hit(&self, direction: [f32; 3], random: &mut Random) -> Option<f32> {
        let (entry, exit) = self.span(direction, 3)?;
        // A ball about its middle cuts the corners off.
        let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let (centre, step) = (self.scaled(self.centre), self.scaled(direction));
        let nearest = dot(centre, step) / dot(step, step);
        let miss = array::from_fn(|axis| centre[axis] - nearest * step[axis]);
        let room = 3.0 - 2.0 * self.rounding - dot(miss, miss);
        let half = (room > 0.0).then(|| (room / dot(step, step)).sqrt())?;
        let stop = entry.max(nearest - half) + self.depth * random.between(0.0, 1.0).powi(2);
        (stop < exit.min(nearest + half)).then_some(stop)
    }
}

/// Makes the solids of one thing within its bounding box.
type Shape = fn(Solid) -> Vec<Solid>;

fn block(bounds: Solid) -> Vec<Solid> {
    vec![bounds]
}

fn car(bounds: Solid) -> Vec<Solid> {
    let body = bounds.part([0.0, 0.0, 0.14], [1.0, 1.0, 0.48], 0.5);
    let cabin = Solid { depth: 1.5, ..bounds.part([-0.07, 0.0, 0.25], [0.7, 0.92, 0.75], 0.75) };
    let corners = [[-0.31, -0.43, 0.0], [-0.31, 0.43, 0.0], [0.31, -0.43, 0.0], [0.31, 0.43, 0.0]];
    corners.map(|base| bounds.part(base, [0.15, 0.14, 0.42], 0.7)).into_iter().chain([body, cabin]).collect()
}

fn bush(bounds: Solid) -> Vec<Solid> {
    vec![Solid { depth: 1.5, ..bounds.part([0.0, 0.0, -0.2], [1.0, 1.0, 1.2], 1.0) }]
}

fn tree(bounds: Solid) -> Vec<Solid> {
    let crown = Solid { depth: 4.0, ..bounds.part([0.0, 0.0, 0.25], [1.0, 1.0, 0.75], 1.0) };
    vec![bounds.part([0.0; 3], [0.08, 0.08, 0.5], 0.0), crown]
}

/// Buildings, plants, poles, and parked and moving cars, on both sides of the sensor's lane.
fn street(random: &mut Random) -> Vec<Solid> {
    let mut solids = Vec::new();
    for side in [-1.0, 1.0] {
        // Each row: the distance from the lane, the largest size, the largest gap and the reflectance.
        let rows: [(Shape, _, _, _, _); 6] = [
            (block, 21.0, [22.0, 14.0, 15.0], 12.0, 0.35),
            (bush, 12.5, [4.0, 2.5, 2.5], 20.0, 0.25),
            (tree, 10.5, [5.0, 5.0, 6.0], 25.0, 0.25),
            (block, 8.5, [0.3, 0.3, 7.0], 25.0, 0.5),
            (car, 6.5, [5.2, 2.2, 1.9], 14.0, 0.7),
            (car, 3.4, [5.2, 2.2, 1.9], 45.0, 0.7),
        ];
        for (shape, distance, largest, gap, reflectance) in rows {
            let mut x = -MAX_RANGE;
            while x < MAX_RANGE {
                let size = largest.map(|extent: f32| extent * random.between(0.75, 1.0));
                x += random.between(0.1, 1.0) * gap + size[0];
                let place = [x - size[0] / 2.0, side * distance * random.between(0.92, 1.08)];
                let turn = random.between(-0.08, 0.08);
                solids.extend(shape(Solid::standing(
                    place,
                    size,
                    turn,
                    reflectance * random.between(0.6, 1.2),
                )));
            }
        }
    }
    solids
}

/// One turn of a 64-beam LiDAR in a random street: about 115,000 points of x, y, z and intensity.
///
/// As in a KITTI scan, the sensor is at the origin and 1.73 m above the ground, with x ahead and z up.
pub fn simulated_sweep(seed: u64) -> Vec<[f32; 4]> {
    const GROUND_REFLECTANCE: f32 = 0.2;
    let mut random = Random::new(seed);
    let solids = street(&mut random);
    let mut points = Vec::with_capacity(BEAMS * STEPS_PER_TURN);
    for step in 0..STEPS_PER_TURN {
        let (sin, cos) = (TAU * step as f32 / STEPS_PER_TURN as f32).sin_cos();
        let ahead: Vec<_> = solids.iter().filter(|solid| solid.span([cos, sin, 0.0], 2).is_some()).collect();
        for beam in 0..BEAMS {
            let [lowest, highest] = ELEVATIONS;
            let (up, level) =
                (lowest + (highest - lowest) * beam as f32 / (BEAMS - 1) as f32).to_radians().sin_cos();
            let direction = [level * cos, level * sin, up];
            let ground = (up < 0.0).then_some((GROUND / up, GROUND_REFLECTANCE));
            let hits = ahead
                .iter()
                .filter_map(|solid| Some((solid.hit(direction, &mut random)?, solid.reflectance)));
            let nearest = hits.chain(ground).min_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((range, reflectance)) = nearest.filter(|&(range, _)| range < MAX_RANGE) {
                let range = range + random.between(-RANGE_NOISE, RANGE_NOISE);
                let [x, y, z] = direction.map(|step| step * range);
                points.push([x, y, z, reflectance + random.between(-0.05, 0.05)]);
            }
        }
    }
    points
}
