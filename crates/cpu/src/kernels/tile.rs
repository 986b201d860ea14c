//! The register-tiled products, written once for any vector type.
//!
//! A tile is `ROWS` by `VECTORS` registers of sums. Each step loads `VECTORS` registers of one operand and
//! multiplies them by `ROWS` single values of the other.

use std::array;

use super::vector::Vector;
use crate::{
    memory::{LINE_FLOATS, prefetch},
    pairs::{Block, Pair},
};

/// The steps between two tests of a loop.
const UNROLL: usize = 4;

/// `sums[slot] += features[source] * weights[offset]`, for each pair of a block.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub block: Block<'a>,
    /// `depth` values for each source, `feature_stride` apart.
    pub features: *const f32,
    pub feature_stride: usize,
    pub depth: usize,
    /// For each offset and each of the `panels`, `depth` rows of a tile's width, and one more if the vector type
    /// is corrected.
    pub weights: *const f32,
    pub offset_stride: usize,
    pub panel_stride: usize,
    pub panels: usize,
    /// The width of all the panels for each slot, `sum_stride` apart.
    pub sums: *mut f32,
    pub sum_stride: usize,
}

/// `sums[channel] += upstream[step][channel] * features[step]`, over all steps.
#[derive(Clone, Copy)]
pub struct OuterProduct {
    pub depth: usize,
    /// `channels` values for each step, `upstream_stride` apart, which may be read up to a tile further.
    pub upstream: *const f32,
    pub upstream_stride: usize,
    pub channels: usize,
    /// A tile's width of values for each step, `feature_stride` apart.
    pub features: *const f32,
    pub feature_stride: usize,
    /// A tile's width of values for each channel, `sum_stride` apart.
    pub sums: *mut f32,
    pub sum_stride: usize,
}

pub(super) struct Tile<V, const ROWS: usize, const VECTORS: usize>([[V; VECTORS]; ROWS]);

/// Every method needs `V`'s instruction set, and pointers to a tile's width of values.
impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    #[inline(always)]
    pub(super) unsafe fn zero() -> Self {
        // SAFETY: the caller has the instruction set.
        Self([[unsafe { V::splat(0.0) }; VECTORS]; ROWS])
    }

    #[inline(always)]
    unsafe fn load_row(row: *const f32) -> [V; VECTORS] {
        // SAFETY: the caller has the instruction set, and gives the row.
        unsafe {
            let mut vectors = [V::splat(0.0); VECTORS];
            for (number, vector) in vectors.iter_mut().enumerate() {
                *vector = V::load(row.add(number * V::LANES));
            }
            vectors
        }
    }

    /// Adds the product of a column, which is `column[row][at]`, and a row.
    #[inline(always)]
    pub(super) unsafe fn step(&mut self, column: &[*const f32; ROWS], at: usize, row: *const f32) {
        // SAFETY: the caller has the instruction set, and gives both operands.
        unsafe {
            let vectors = Self::load_row(row);
            for (sums, values) in self.0.iter_mut().zip(column) {
                let value = V::splat(*values.add(at));
                for (sum, &vector) in sums.iter_mut().zip(&vectors) {
                    *sum = sum.add_product(value, vector);
                }
            }
        }
    }

    /// Takes the [`UNROLL`] steps from `first` on, whose rows lie one after another.
    #[inline(always)]
    unsafe fn steps(&mut self, column: &[*const f32; ROWS], first: usize, rows: *const f32) {
        // SAFETY: the caller has the instruction set, and gives the operands of all those steps.
        unsafe {
            let row = |step: usize| rows.add((first + step) * VECTORS * V::LANES);
            if !V::HAS_LANE_PRODUCTS {
                for step in 0..UNROLL {
                    self.step(column, first + step, row(step));
                }
                return;
            }
            // One load then serves four steps of a row.
            let mut values = [V::splat(0.0); ROWS];
            for (values, from) in values.iter_mut().zip(column) {
                *values = V::load(from.add(first));
            }
            self.lane_step::<0>(&values, row(0));
            self.lane_step::<1>(&values, row(1));
            self.lane_step::<2>(&values, row(2));
            self.lane_step::<3>(&values, row(3));
        }
    }

    /// Adds the product of a column, which is one lane of each of `values`, and a row.
    #[inline(always)]
    unsafe fn lane_step<const LANE: i32>(&mut self, values: &[V; ROWS], row: *const f32) {
        // SAFETY: the caller has the instruction set, and gives the row.
        unsafe {
            let vectors = Self::load_row(row);
            for (sums, &values) in self.0.iter_mut().zip(values) {
                for (sum, &vector) in sums.iter_mut().zip(&vectors) {
                    *sum = sum.add_lane_product::<LANE>(values, vector);
                }
            }
        }
    }

    /// Adds the first `rows` rows to memory, one after another, so two may have the same destination.
    #[inline(always)]
    pub(super) unsafe fn add_to(&self, rows: usize, destination: impl Fn(usize) -> *mut f32) {
        for (row, sums) in self.0.iter().enumerate() {
            if row < rows {
                let destination = destination(row);
                for (number, sum) in sums.iter().enumerate() {
                    // SAFETY: the caller has the instruction set, and gives the destination.
                    unsafe { sum.add_to(destination.add(number * V::LANES)) };
                }
            }
        }
    }
}

impl Product<'_> {
    /// # Safety
    ///
    /// The processor must have `V`'s instruction set, and the pointers must be as the fields describe.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const ROWS: usize, const VECTORS: usize>(self) {
        let mut ahead = self.block.pairs().get(2 * ROWS..).unwrap_or_default();
        for (offset, pairs) in self.block.lists() {
            let (whole, rest) = pairs.as_chunks::<ROWS>();
            // SAFETY: the caller's promise covers every part of the pairs.
            unsafe {
                let weights = self.weights.add(offset * self.offset_stride);
                for pairs in whole {
                    self.prefetch_features(ahead.split_off(..ROWS).unwrap_or_default());
                    self.tile::<V, ROWS, VECTORS>(pairs, weights);
                }
                self.prefetch_features(ahead.split_off(..rest.len()).unwrap_or_default());
                match rest.len() {
                    0 => {}
                    1..=3 => self.tile::<V, 3, VECTORS>(rest, weights),
                    _ => self.tile::<V, ROWS, VECTORS>(rest, weights),
                }
            }
        }
    }

    /// Takes from 1 to `ROWS` pairs. The rows past them repeat the last, and are dropped.
    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        pairs: &[Pair],
        weights: *const f32,
    ) {
        // SAFETY: as for `run`.
        unsafe {
            let source = |row: usize| pairs[row.min(pairs.len() - 1)].source as usize;
            let features = array::from_fn(|row| self.features.add(source(row) * self.feature_stride));
            let width = VECTORS * V::LANES;
            // The scattered rows stay in the nearest cache, while the weights stream past them in order.
            for panel in 0..self.panels {
                let weights = weights.add(panel * self.panel_stride);
                let mut tile = Tile::<V, ROWS, VECTORS>::zero();
                if V::IS_CORRECTED {
                    tile.0 = [Tile::<V, ROWS, VECTORS>::load_row(weights.add(self.depth * width)); ROWS];
                }
                let whole = self.depth / UNROLL * UNROLL;
                for first in (0..whole).step_by(UNROLL) {
                    tile.steps(&features, first, weights);
                }
                for step in whole..self.depth {
                    tile.step(&features, step, weights.add(step * width));
                }
                let sums = self.sums.add(panel * width);
                tile.add_to(pairs.len(), |row| sums.add(pairs[row].slot as usize * self.sum_stride));
            }
        }
    }

    /// Starts to fetch the first lines of the pairs' features.
    #[inline(always)]
    fn prefetch_features(&self, pairs: &[Pair]) {
        for pair in pairs {
            let row = self.features.wrapping_add(pair.source as usize * self.feature_stride);
            prefetch(row, 2 * LINE_FLOATS);
            if self.depth > 2 * LINE_FLOATS {
                prefetch(row.wrapping_add(2 * LINE_FLOATS), 2 * LINE_FLOATS);
            }
        }
    }
}

impl OuterProduct {
    /// # Safety
    ///
    /// The processor must have `V`'s instruction set, and the pointers must be as the fields describe.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const ROWS: usize, const VECTORS: usize>(self) {
        for first in (0..self.channels).step_by(ROWS) {
            // SAFETY: the rows past the last channel may be read, and are dropped.
            unsafe {
                let upstream = array::from_fn(|row| self.upstream.add(first + row));
                let mut tile = Tile::<V, ROWS, VECTORS>::zero();
                for step in 0..self.depth {
                    tile.step(
                        &upstream,
                        step * self.upstream_stride,
                        self.features.add(step * self.feature_stride),
                    );
                }
                tile.add_to(self.channels - first, |row| self.sums.add((first + row) * self.sum_stride));
            }
        }
    }
}

/// `sums += a * b`, element by element.
///
/// # Safety
///
/// The processor must have `V`'s instruction set.
#[inline(always)]
pub unsafe fn add_products<V: Vector>(sums: &mut [f32], a: &[f32], b: &[f32]) {
    let (a, b, whole) = (&a[..sums.len()], &b[..sums.len()], sums.len() / V::LANES * V::LANES);
    for at in (0..whole).step_by(V::LANES) {
        // SAFETY: all three slices have a whole vector from `at` on.
        unsafe {
            let product = V::splat(0.0).add_product(V::load(a.as_ptr().add(at)), V::load(b.as_ptr().add(at)));
            product.add_to(sums.as_mut_ptr().add(at));
        }
    }
    for at in whole..sums.len() {
        sums[at] += a[at] * b[at];
    }
}
