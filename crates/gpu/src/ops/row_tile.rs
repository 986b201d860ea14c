//! The layout that `row_tile.h` describes.

use sparsefold_core::DType;

use crate::{Program, Source, program::vector_width};

/// How the threads of a work-group share the rows of a matrix.
#[derive(Clone, Copy)]
pub(super) struct RowTile {
    channels: usize,
    width: usize,
    across: usize,
    /// Whether a thread keeps its vectors in registers.
    pub(super) is_kept: bool,
    /// The rows that a line of threads takes at once.
    rows: usize,
    /// The lines of threads in a work-group.
    lines: usize,
}

impl RowTile {
    /// For a kernel that reads one matrix.
    pub(super) fn for_one_matrix(channels: usize, threads: usize) -> Self {
        Self::new(channels, threads, 4, 8)
    }

    /// For one whose threads hold two matrices' vectors, and two sums for each of their channels.
    pub(super) fn for_gradients(channels: usize, threads: usize) -> Self {
        Self::new(channels, threads, 2, 4)
    }

    /// The layout in which a thread has about `vectors` of them in flight, and keeps at most `most_vectors` of one row.
    fn new(channels: usize, threads: usize, vectors: usize, most_vectors: usize) -> Self {
        /// Neighbouring threads should read this many neighbouring vectors, which makes whole sectors of memory.
        const LEAST_ACROSS: usize = 8;
        /// The widest line that needs no shared memory on any GPU that can swap values within a warp.
        const WARP: usize = 32;
        let width = vector_width(channels);
        let all = channels / width;
        let sharing = |each: usize| all.div_ceil(each).next_power_of_two();
        let across = sharing(vectors)
            .clamp(LEAST_ACROSS, WARP)
            .max(sharing(most_vectors))
            .min(sharing(1))
            .min(threads);
        let own = all.div_ceil(across);
        Self {
            channels,
            width,
            across,
            is_kept: own <= most_vectors,
            rows: (vectors / own).max(1),
            lines: threads / across,
        }
    }

    pub(super) fn program(self, source: Source, dtype: DType) -> Program {
        Program::typed(source, dtype)
            .define_size("CHANNELS", self.channels)
            .define_size("WIDTH", self.width)
            .define_size("ACROSS", self.across)
            .define("KEPT", self.is_kept)
            .define_size("ROWS", self.rows)
    }

    /// The batches that work-groups make of so many rows.
    pub(super) fn batches(self, rows: usize) -> usize {
        rows.div_ceil(self.lines * self.rows)
    }
}
