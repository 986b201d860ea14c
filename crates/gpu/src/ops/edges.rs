//! The steps before and after a network. They are no operations: they write memory that their caller owns, and
//! allocate none. `edges.c` describes their tables.

use sparsefold_core::{DType, Result, Sites, Tensor, Voxelizer};

use crate::{
    Backend, Program, Source,
    queue::{
        Queue,
        argument::{Records, Rows, elements},
    },
};

/// One of those steps, with the tensors that it reads and last the one that it writes.
#[expect(missing_docs, reason = "the fields are the kernels' parameters")]
pub enum Edge<'a> {
    /// Turns records of `[given, stride]` bytes into rows of `f32`.
    UnpackPoints { bytes: &'a Tensor, live: Option<&'a Tensor>, fields: &'a Tensor, points: &'a Tensor },
    /// Makes a network's input of what a voxeliser gave.
    MakeFeatures {
        voxelizer: &'a Voxelizer,
        sites: &'a Sites,
        means: &'a Tensor,
        counts: &'a Tensor,
        recipe: &'a Tensor,
        features: &'a Tensor,
    },
    /// Writes two words of a recording's records.
    CountRows {
        given: usize,
        live: Option<&'a Tensor>,
        rows_at: usize,
        excess_at: usize,
        records: &'a Tensor,
    },
    /// Turns those records into flags and row counts.
    Summarize { records: &'a Tensor, rules: &'a Tensor, flags: usize, counts: &'a Tensor },
}

fn program() -> Program {
    Program::typed(Source::shared("edges"), DType::F32)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program()])
}

impl Edge<'_> {
    pub(crate) fn enqueue<B: Backend>(&self, queue: &Queue<'_, B>) -> Result<()> {
        let program = &program();
        match *self {
            Self::UnpackPoints { bytes, live, fields, points } => {
                let (given, stride, columns) = (bytes.rows(), bytes.columns(), points.columns());
                queue.for_each(
                    program,
                    "unpack_points",
                    points.len(),
                    &[bytes, &given, &live, &stride, fields, &columns, &elements(points), points],
                )
            }
            Self::MakeFeatures { voxelizer, sites, means, counts, recipe, features } => {
                #[rustfmt::skip]
                return queue.for_each(program, "make_features", features.len(), &[
                    means, &means.columns(), counts, &voxelizer.max_points(), sites.coords(), &sites.grid().axes(),
                    &Rows::of(sites), &voxelizer.low(), &voxelizer.size(), recipe, &features.columns(), features,
                ]);
            }
            Self::CountRows { given, live, rows_at, excess_at, records } => {
                queue.launch(program, "count_rows", 1, &[&given, &live, &rows_at, &excess_at, records])
            }
            Self::Summarize { records, rules, flags, counts } => queue.for_each(
                program,
                "summarize",
                counts.len(),
                &[&Records(records), rules, &rules.rows(), &flags, &counts.len(), counts],
            ),
        }
    }
}
