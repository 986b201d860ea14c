//! A simulated LiDAR sweep of a street, cast ray by ray.
//!
//! The sensor is at the origin, x runs along the street and z points up. Lengths are in metres.

use std::f32::consts::TAU;

use crate::Random;

const BEAMS: usize = 64;
const STEPS_PER_TURN: usize = 1800;
/// The lowest and the highest beam, in degrees.
const ELEVATIONS: [f32; 2] = [-24.8, 2.0];
const GROUND: f32 = -1.73;
const MAX_RANGE: f32 = 80.0;
const RANGE_NOISE: f32 = 0.02;

/// An upright box.
struct Solid {
    centre: [f32; 3],
    half_size: [f32; 3],
    /// The sine and cosine of its turn about z.
    turn: (f32, f32),
    reflectance: f32,
}

impl Solid {
    /// A box that stands on the ground at `[x, y]`.
    fn standing([x, y]: [f32; 2], size: [f32; 3], turn: f32, reflectance: f32) -> Self {
        let half_size = size.map(|extent| extent / 2.0);
        Self { centre: [x, y, GROUND + half_size[2]], half_size, turn: turn.sin_cos(), reflectance }
    }

    /// The distance at which a ray from the origin enters the box, if it does. A ray with no z meets the
    /// box's footprint.
    fn hit(&self, direction: &[f32]) -> Option<f32> {
        let (sin, cos) = self.turn;
        let turned = |v: &[f32]| [cos * v[0] + sin * v[1], cos * v[1] - sin * v[0]];
        let centre = turned(&self.centre).into_iter().chain([self.centre[2]]);
        let direction = turned(direction).into_iter().chain(direction.get(2).copied());
        let (mut entry, mut exit) = (0f32, f32::INFINITY);
        for ((centre, half), step) in centre.zip(self.half_size).zip(direction) {
            let (a, b) = ((centre - half) / step, (centre + half) / step);
            (entry, exit) = (entry.max(a.min(b)), exit.min(a.max(b)));
        }
        (entry < exit).then_some(entry)
    }
}

/// Buildings, parked and moving vehicles, and poles, on both sides of the sensor's lane.
fn street(random: &mut Random) -> Vec<Solid> {
    let mut solids = Vec::new();
    for side in [-1.0, 1.0] {
        // Each row: the distance from the lane, the largest size, the largest gap and the reflectance.
        let rows = [
            (19.0, [22.0, 14.0, 15.0], 12.0, 0.35),
            (8.5, [0.3, 0.3, 7.0], 25.0, 0.5),
            (6.5, [5.5, 2.2, 2.1], 10.0, 0.7),
            (3.4, [5.5, 2.2, 2.1], 45.0, 0.7),
        ];
        for (distance, largest, gap, reflectance) in rows {
            let mut x = -MAX_RANGE;
            while x < MAX_RANGE {
                let size = largest.map(|extent: f32| extent * random.between(0.7, 1.0));
                x += random.between(0.1, 1.0) * gap + size[0];
                let place = [x - size[0] / 2.0, side * distance * random.between(0.92, 1.08)];
                let turn = random.between(-0.08, 0.08);
                solids.push(Solid::standing(place, size, turn, reflectance * random.between(0.6, 1.2)));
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
        let ahead: Vec<_> = solids.iter().filter(|solid| solid.hit(&[cos, sin]).is_some()).collect();
        for beam in 0..BEAMS {
            let [lowest, highest] = ELEVATIONS;
            let (up, level) =
                (lowest + (highest - lowest) * beam as f32 / (BEAMS - 1) as f32).to_radians().sin_cos();
            let direction = [level * cos, level * sin, up];
            let ground = (up < 0.0).then_some((GROUND / up, GROUND_REFLECTANCE));
            let hits = ahead.iter().filter_map(|solid| Some((solid.hit(&direction)?, solid.reflectance)));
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
