//! A sample of programs that covers every kernel, for building a target with no card present.

use sparsefold_core::{Channels, DType, MAX_AXES, Pass, Plan, PostOp, Problem, Result, Rule, Window};

use crate::{
    Program, Target,
    batch_norm::batch_norm_program,
    chain::{Chain, apply_program},
    dense::dense_program,
    map::map_program,
    solvers, sources,
    tensors::paste_program,
};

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
    use sources::*;
    let mut programs = [&SCAN, &RADIX_SORT, &SAMPLE_SORT, &PAIRS].map(Program::new).to_vec();
    for axes in [3, MAX_AXES] {
        programs.extend([&INDEX, &LINKS, &CELLS, &VOXELIZE].map(|source| Program::spatial(source, axes)));
    }
    for &dtype in DType::FLOATS {
        programs.extend(
            [&ROWS, &DUPLICATES, &POOL, &GLOBAL_POOL, &SUM_PARTIALS]
                .map(|source| Program::typed(source, dtype)),
        );
        programs.extend([paste_program(DType::F32, dtype), dense_program(3, dtype)]);
    }
    let curves = [PostOp::Gelu, PostOp::GeluTanh, PostOp::Silu, PostOp::Cast(DType::I8), PostOp::Sigmoid];
    programs.push(apply_program(DType::F16, &Chain::new(&curves, DType::BF16)?, 4));
    programs.push(crate::blas::program(&Chain::usual(DType::F16)));
    programs.extend(
        [(DType::F16, 4), (DType::F32, 1)].map(|(dtype, width)| batch_norm_program(dtype, DType::F32, width)),
    );
    let strided = Window::new(&[3; 3])?.with_stride(&[2])?;
    for rule in [Rule::Strided, Rule::Transposed] {
        programs.extend([map_program(&strided, rule, None), Program::windowed(&REACH, &strided, rule)]);
    }
    programs.push(map_program(&Window::new(&[7; 3])?, Rule::Strided, Some(171)));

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
