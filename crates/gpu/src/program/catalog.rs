//! A sample of programs that covers every kernel, for building a target with no card present.

use sparsefold_core::{Channels, DType, Grid, MAX_AXES, Pass, Plan, Problem, Result, Rule, Window};

use crate::{Program, Source, Target, geometry::map::map_program, ops, solvers};

/// One program of a target.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The program.
    pub program: Program,
    /// The plan that it carries out, if it is a solver's.
    pub plan: Option<Plan>,
}

/// Every kernel file for a target, in each number of axes and type that changes its code, and each solver
/// with its default tiling for layers of common widths. Programs for other shapes differ only in constants.
pub fn catalog(target: &Target) -> Result<Vec<Entry>> {
    let mut programs =
        ["scan", "radix_sort", "sample_sort", "pairs"].map(Source::shared).map(Program::new).to_vec();
    for axes in [3, MAX_AXES] {
        programs.extend(
            ["index", "links", "cells", "distinct"].map(|name| Program::spatial(Source::shared(name), axes)),
        );
    }
    let strided = Window::new(&[3; 3])?.with_stride(&[2])?;
    programs.extend([Rule::Strided, Rule::Transposed].map(|rule| map_program(&strided, rule, None)));
    programs.push(map_program(&Window::new(&[7; 3])?, Rule::Strided, Some(171)));
    let (lattice, cross) = (Grid::lattice(1, 3)?, Window::listed(&[[0, 1, 0], [0, -1, 0]])?);
    programs.push(Program::spatial(Source::shared("index"), 3).indexing(&lattice));
    programs
        .extend([strided, cross].map(|window| map_program(&window, Rule::Strided, None).indexing(&lattice)));
    programs.extend(ops::sample_programs()?);

    let mut entries: Vec<_> = programs.into_iter().map(|program| Entry { program, plan: None }).collect();
    for problem in problems() {
        for solver in solvers::of(target) {
            if let Some(&tiling) = solver.tilings(target, &problem).first() {
                let program = solver.kernel(target, &problem, tiling).program;
                if entries.iter().all(|entry| entry.program != program) {
                    entries.push(Entry { program, plan: Some(Plan::new(solver.name(), tiling)) });
                }
            }
        }
    }
    Ok(entries)
}

fn problems() -> impl Iterator<Item = Problem> {
    let layers = [
        (DType::F16, 1, 4, 16),
        (DType::F16, 1, 64, 64),
        (DType::F16, 1, 256, 256),
        (DType::F16, 32, 1, 1),
        (DType::F32, 8, 2, 4),
        (DType::BF16, 1, 128, 96),
        (DType::F32, 1, 128, 128),
        (DType::F32, 1, 96, 128),
        (DType::I8, 1, 128, 128),
    ];
    layers.into_iter().flat_map(|(dtype, groups, input, output)| {
        let (channels, tf32) = (Channels { groups, input, output }, dtype == DType::F32 && input == 96);
        let passes: &[_] =
            if dtype == DType::I8 { &[Pass::Forward] } else { &[Pass::Forward, Pass::WeightGradient] };
        passes.iter().map(move |&pass| Problem {
            pass,
            dtype,
            tf32,
            two_of_four: pass == Pass::Forward,
            channels,
            offsets: 27,
            rows: 1 << 18,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shared_kernel_file_is_in_the_catalog() {
        let entries = catalog(&Target::new("any", 100, 64 << 10)).unwrap();
        for (path, _) in sparsefold_kernels_common::FILES.iter().filter(|(path, _)| path.ends_with(".c")) {
            let is_built =
                entries.iter().any(|entry| path.ends_with(&format!("/{}.c", entry.program.name())));
            assert!(is_built, "no compiler is tried on {path}");
        }
    }
}
