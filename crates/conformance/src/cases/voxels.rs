//! The voxeliser: its cells, order, caps and ids.

use sparsefold::{DType, Voxelizer};

use crate::{
    Case,
    Tier::{Normal, Slow, Small},
    array::Array,
    oracle::voxels::Lattice,
    trial::{Check, Trial},
};

pub const ROOM: Lattice = Lattice {
    size: &[0.3, 0.1, 0.7],
    low: &[-1.2, 0.0, -3.0],
    high: &[1.2, 0.7, 1.2],
    max_voxels: usize::MAX,
    max_points: 5,
};

pub fn cases() -> Vec<Case> {
    let street =
        Lattice { size: &[0.05, 0.05, 0.1], low: &[0.0, -40.0, -3.0], high: &[70.4, 40.0, 1.0], ..ROOM };
    let line = Lattice { size: &[0.1], low: &[-50.0], high: &[50.0], ..ROOM };
    let plane = Lattice { size: &[0.16, 0.3], low: &[0.0, -3.0], high: &[4.0, 3.1], max_points: 32, ..ROOM };
    let sweeps = Lattice { size: &[0.3, 0.3, 0.3, 1.0], low: &[0.0; 4], high: &[1.5, 1.8, 2.1, 3.0], ..ROOM };
    let mut cases: Vec<_> = [
        ("room", Small, ROOM, 300, 4),
        ("capped", Small, Lattice { max_voxels: 37, max_points: 2, ..ROOM }, 300, 4),
        ("no-points", Small, ROOM, 0, 4),
        ("one-point", Normal, ROOM, 1, 3),
        ("no-voxels", Normal, Lattice { max_voxels: 0, ..ROOM }, 300, 4),
        ("one-cell", Normal, Lattice { size: &[2.4, 0.7, 4.2], ..ROOM }, 5000, 4),
        ("crowded", Normal, Lattice { max_points: 100, ..ROOM }, 30_000, 4),
        ("street", Normal, Lattice { max_voxels: 16_000, ..street }, 60_000, 4),
        ("vast", Normal, Lattice { size: &[1e-4; 3], ..street }, 3000, 4),
        ("1d", Normal, line, 3000, 1),
        ("2d", Normal, plane, 3000, 9),
        ("4d", Normal, sweeps, 3000, 5),
        ("millions", Slow, street, 3_000_000, 4),
    ]
    .into_iter()
    .map(|(name, tier, lattice, points, columns)| {
        Case::new(format!("voxels/{name}"), tier, move |trial| {
            check(trial, lattice, &cloud(trial, lattice, points, columns))
        })
    })
    .collect();
    cases.push(Case::new("voxels/all-outside", Normal, |trial| {
        check(trial, ROOM, &Array::new(DType::F32, &[100, 4], [-7.0; 400]))
    }));
    cases.push(Case::new("voxels/misaligned", Normal, |trial| {
        trial.misalign()?;
        check(trial, ROOM, &cloud(trial, ROOM, 300, 4))
    }));
    cases
}

/// Points in and around the lattice. Many lie within a unit in the last place of a cell's face, where
/// multiplying by a reciprocal or an approximate division picks another cell.
pub fn cloud(trial: &Trial, lattice: Lattice, points: usize, columns: usize) -> Array {
    let mut random = trial.random();
    let mut values = Vec::with_capacity(points * columns);
    for position in 0..points * columns {
        let (point, axis) = (position / columns, position % columns);
        let value = if axis >= lattice.size.len() {
            random.f32()
        } else if point % 5 == 4 {
            values[point / 2 * columns + axis]
        } else {
            let (low, high) = (lattice.low[axis], lattice.high[axis]);
            let face = low + random.u32(..=lattice.cells(axis)) as f32 * lattice.size[axis];
            // A device may flush subnormal numbers, so the face at zero is not approached from its sides.
            let nudged = |nudged: f32| if nudged.is_normal() { nudged } else { face };
            match random.u8(..100) {
                0 => [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -1e30, 1e12][random.usize(..6)],
                1..15 => face,
                15..25 => nudged(face.next_down()),
                25..30 => nudged(face.next_up()),
                _ => low + (1.1 * random.f32() - 0.05) * (high - low),
            }
        };
        values.push(value);
    }
    Array::new(DType::F32, &[points, columns], values)
}

pub fn check(trial: &Trial, lattice: Lattice, cloud: &Array) -> Check {
    let voxelizer = Voxelizer::new(lattice.size, lattice.low, lattice.high)?
        .with_max_voxels(lattice.max_voxels)
        .with_max_points(lattice.max_points)?;
    let (actual, expected) =
        (trial.device().voxelize(&voxelizer, &trial.upload(cloud)?)?, lattice.voxelize(cloud));
    trial.expect_sites("the voxels' sites", &actual.sites, &expected.scene)?;
    trial.expect("the list of ids", &actual.ids, &expected.ids.into())?;
    trial.expect("the list of counts", &actual.counts, &expected.counts.into())?;
    trial.expect("the tensor of points", &actual.points, &expected.points.into())?;
    trial.expect("the tensor of means", &actual.means, &expected.means.into())
}
