//! The forward pass and the input gradient of large layers on Hopper.

use sparsefold_core::{Channels, DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    implicit_gemm::{CHUNK_BYTES, steps, waves},
    tile_width,
};

const SOURCE: Source = super::source("persistent_wgmma");

const MOST_STAGES: u32 = 10;

#[derive(Debug)]
pub(super) struct PersistentWgmma;

/// The problem with its rows as the kernel reads them.
///
/// Rows of an odd number of chunks start within a sector, and each of their chunks then takes a request to the L2 cache.
/// One more chunk may make whole short lines of them. Even on a sparse scan that repays its copy if one request then does
/// for three, or if several tiles of columns read each row.
fn padded(problem: &Problem) -> Problem {
    let (mut padded, size) = (*problem, problem.dtype.size());
    let row = (problem.channels.input * size).next_multiple_of(CHUNK_BYTES);
    let is_short = (row + CHUNK_BYTES).is_multiple_of(64);
    let is_repaid = is_short && problem.offsets > 8 && (row < 64 || is_split(problem));
    padded.channels.input = if is_repaid { row + CHUNK_BYTES } else { row } / size;
    padded
}

/// Enough for the jobs that are in the stages, and for a few whose sources are still on their way.
fn jobs(problem: &Problem, tiling: &Tiling) -> u32 {
    tiling.stages.div_ceil(problem.channels.input.div_ceil(tiling.depth as usize) as u32) + 3
}

fn shared_bytes(problem: &Problem, tiling: &Tiling) -> u32 {
    const BARRIERS: u32 = 16;
    let [rows, columns] = tiling.block;
    let (stage, job) = ((rows + columns) * tiling.depth * problem.dtype.size() as u32, 16 + 4 * rows);
    tiling.stages * (stage + BARRIERS) + jobs(problem, tiling) * (job + BARRIERS)
}

fn columns(problem: &Problem) -> u32 {
    tile_width(problem.channels.output, &[32, 64, 96, 128, 160])
}

fn is_split(problem: &Problem) -> bool {
    problem.channels.output > columns(problem) as usize
}

fn is_tall(target: &Target, problem: &Problem) -> bool {
    let waves = waves(target, problem, [256, columns(problem)]);
    // With many offsets a few tiles are far heavier than the rest, and only several waves even that out.
    problem.offsets <= 8 || waves >= if is_split(problem) { 1.5 } else { 3.0 }
}

/// The bytes of each row that a stage holds. Short lines leave less of the ring empty where a row ends within a long one.
fn line_bytes(problem: &Problem) -> u32 {
    let row = problem.channels.input * problem.dtype.size();
    // They take more requests, which costs more than that gains if rows are long or straddle sectors.
    let ends_early = row.is_multiple_of(32) && (1..=64).contains(&(row % 128)) && (128..512).contains(&row);
    if row <= 64 || ends_early { 64 } else { 128 }
}

impl Solver for PersistentWgmma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let Problem { pass, dtype, channels: Channels { groups, output, .. }, .. } = *problem;
        if pass == Pass::WeightGradient || dtype == DType::F32 || groups > 1 || !output.is_multiple_of(8) {
            return Vec::new();
        }
        let problem = &padded(problem);
        let (columns, depth) = (columns(problem), line_bytes(problem) / dtype.size() as u32);
        let deepest = |rows| {
            let tiling = |stages| Tiling::new([rows, columns], [rows / 2, columns], depth, stages);
            (2..=MOST_STAGES).rev().map(tiling).find(|it| shared_bytes(problem, it) <= target.shared_bytes)
        };
        let heights = if is_tall(target, problem) { [256, 128] } else { [128, 256] };
        heights.into_iter().filter_map(deepest).collect()
    }

    /// The shorter a tile's reduction, the more tiles it takes to repay the start. The bounds are fitted to an H100.
    fn leads(&self, target: &Target, problem: &Problem) -> bool {
        let waves = waves(target, problem, [128, columns(problem)]);
        let Channels { input, output, .. } = problem.channels;
        match (output, steps(&padded(problem))) {
            _ if problem.offsets <= 8 => output >= 96 && waves >= if input >= 256 { 1.5 } else { 3.0 },
            (..=16, _) | (_, ..12) => false,
            (_, 12..16) => waves >= 6.0,
            (_, 16..32) => waves >= 3.0,
            (..=64, 32..) => waves >= 0.75,
            (_, 32..) => waves >= 1.5,
        }
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        let problem = &padded(problem);
        let kernel = TiledKernel::new(SOURCE, problem, tiling, 1, 512);
        TiledKernel {
            program: kernel.program.define("JOBS", jobs(problem, &tiling)),
            resident_groups: 1,
            is_persistent: true,
            ..kernel
        }
        .with_shared_bytes(shared_bytes(problem, &tiling))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_are_one_chunk_short_of_whole_lines_are_padded_if_they_are_read_often() {
        let read = |dtype, inputs, outputs, offsets| {
            let problem = format!("forward/{dtype}/g1/c{inputs}x{outputs}/k{offsets}/r65536");
            padded(&problem.parse().unwrap()).channels.input
        };
        let widths = [4, 20, 24, 32, 40, 56];
        assert_eq!(widths.map(|inputs| read("f16", inputs, 160, 27)), [8, 32, 32, 32, 40, 56]);
        assert_eq!(widths.map(|inputs| read("f16", inputs, 168, 27)), [8, 32, 32, 32, 40, 64]);
        assert_eq!([read("f16", 24, 32, 8), read("i8", 24, 32, 27), read("i8", 48, 32, 27)], [24, 32, 64]);
    }
}
