//! Sites on the host, and the kinds of them that cases use.

use std::collections::HashSet;

use fastrand::Rng;
use sparsefold::{DType, Grid, Result};

use crate::array::Array;

/// Rows of coords, batch index first, in a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scene {
    /// The batch size, then the extent of each axis, or zeros for a lattice.
    pub extents: Vec<u32>,
    pub rows: Vec<Vec<i32>>,
}

/// What is special about a scene.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Distinct cells in random order.
    Clean,
    /// Sites that the device itself put in order, for which it may take short cuts.
    Ordered,
    /// A quarter of the rows repeat a site.
    Duplicates,
    /// Half of the rows lie on one site.
    Crowded,
    /// Some rows lie outside the grid or the batch, up to the ends of `i32`.
    Strays,
    /// The grid has far more than 2^32 cells, so that no bitmap can index it.
    Vast,
    /// A vast grid with duplicates and strays.
    Hostile,
    /// No rows.
    Empty,
    /// Duplicates around the origin of a lattice. Not every operation takes a lattice, so `ALL` has none.
    Lattice,
    /// Hostile rows on a lattice.
    HostileLattice,
}

impl Flavor {
    pub const ALL: [Self; 8] = [
        Self::Clean,
        Self::Ordered,
        Self::Duplicates,
        Self::Crowded,
        Self::Strays,
        Self::Vast,
        Self::Hostile,
        Self::Empty,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// A scene of about this many rows, in which about a third of a row's neighbours are present.
    pub fn scene(self, random: &mut Rng, axes: usize, rows: usize) -> Scene {
        if let Self::Lattice | Self::HostileLattice = self {
            let mut scene = if self == Self::Lattice { Self::Duplicates } else { Self::Hostile }
                .scene(random, axes, rows);
            if self == Self::Lattice {
                scene.rows.iter_mut().flat_map(|row| &mut row[1..]).for_each(|position| *position -= 3);
            }
            scene.extents[1..].fill(0);
            return scene;
        }
        let is_vast = matches!(self, Self::Vast | Self::Hostile);
        let room = if is_vast { rows / 3 } else { 3 * rows / 2 };
        let side = ((room as f64).powf(1.0 / axes as f64).ceil() as u32).max(3);
        let extents: Vec<u32> = match is_vast {
            // Powers of two make distant cells collide in any key that is cut to 32 bits.
            true => [32].into_iter().chain(vec![1 << (48 / axes).min(28); axes]).collect(),
            false => [2].into_iter().chain((0..axes as u32).map(|axis| side + axis % 2)).collect(),
        };
        let distinct = match self {
            Self::Empty => 0,
            Self::Crowded => rows / 2,
            Self::Duplicates | Self::Hostile => rows - rows / 4,
            _ => rows,
        };
        let mut scene = Scene::clustered(random, &extents, side, distinct);
        if matches!(self, Self::Strays | Self::Hostile) {
            scene.add_strays();
        }
        let originals = if self == Self::Crowded { 1 } else { scene.rows.len() };
        if self != Self::Empty {
            (distinct..rows).for_each(|_| scene.rows.push(scene.rows[random.usize(..originals)].clone()));
        }
        random.shuffle(&mut scene.rows);
        scene
    }
}

impl Scene {
    pub fn new<const N: usize>(extents: [u32; N], rows: &[[i32; N]]) -> Self {
        Self { extents: extents.to_vec(), rows: rows.iter().map(|row| row.to_vec()).collect() }
    }

    /// Distinct cells anywhere in the grid, in random order.
    pub fn scattered(random: &mut Rng, extents: &[u32], rows: usize) -> Self {
        Self::clustered(random, extents, u32::MAX, rows)
    }

    /// Distinct cells in boxes at the start, middle and end of the grid, in the first, middle and last sample.
    fn clustered(random: &mut Rng, extents: &[u32], side: u32, rows: usize) -> Self {
        let mut seen = HashSet::new();
        let mut scene = Self { extents: extents.to_vec(), rows: Vec::new() };
        while scene.rows.len() < rows {
            let (sample, place) = (random.usize(..3), random.usize(..3));
            let batch = extents[0];
            let mut row =
                vec![if batch > 8 { [0, batch / 2, batch - 1][sample] } else { random.u32(..batch) }];
            row.extend(extents[1..].iter().map(|&extent| match extent / 4 > side {
                true => [0, extent / 2, extent - side][place] + random.u32(..side),
                false => random.u32(..extent),
            }));
            if seen.insert(row.clone()) {
                scene.rows.push(row.into_iter().map(|position| position as i32).collect());
            }
        }
        scene
    }

    /// Adds copies of rows with one coordinate moved outside. They neighbour the grid's faces and each other,
    /// and the two ends of `i32` would be neighbours if a sum wrapped.
    fn add_strays(&mut self) {
        for (column, &extent) in self.extents.iter().enumerate() {
            let end = extent as i32;
            for position in [-2, -1, end, end + 1, i32::MIN, i32::MIN + 1, i32::MAX - 1, i32::MAX] {
                let mut stray = self.rows[column].clone();
                stray[column] = position;
                self.rows.push(stray.clone());
                let other = if column == 1 { self.extents.len() - 1 } else { 1 };
                stray[other] ^= 1;
                self.rows.push(stray);
            }
        }
    }

    pub fn axes(&self) -> usize {
        self.extents.len() - 1
    }

    pub fn is_lattice(&self) -> bool {
        self.extents[1] == 0
    }

    /// Keeps the first of equal rows, and in a grid puts those that lie inside it in order.
    pub fn distinct(extents: Vec<u32>, rows: impl Iterator<Item = Vec<i32>>) -> Self {
        let (mut scene, mut seen) = (Self { extents, rows: Vec::new() }, HashSet::new());
        scene.rows = rows
            .filter(|row| (scene.is_lattice() || scene.contains(row)) && seen.insert(row.clone()))
            .collect();
        if !scene.is_lattice() {
            scene.rows.sort();
        }
        scene
    }

    pub fn contains(&self, row: &[i32]) -> bool {
        row.iter().zip(&self.extents).all(|(&position, &extent)| (0..extent as i32).contains(&position))
    }

    pub fn grid(&self) -> Result<Grid> {
        Grid::with_shape(self.extents[0], &self.extents[1..])
    }

    pub fn coords(&self) -> Array {
        Array::new(DType::I32, &[self.rows.len(), self.extents.len()], self.rows.iter().flatten().copied())
    }
}
