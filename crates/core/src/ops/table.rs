//! A rulebook written out.

use serde::Deserialize;

use super::{Definition, Geometry, Inputs, Signature, Tensors};
use crate::{DType, Result};

/// For each offset and output row, the input row that it reads, or -1: `i32`, `[offsets, output rows]`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Table;

impl Definition for Table {
    fn signature(&self) -> &'static Signature {
        &const { Signature { geometry: Geometry::Rulebook, ..Signature::new("table", &[]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        Tensors::describe(DType::I32, &[inputs.rulebook().offsets(), inputs.rulebook().output().rows()])
    }
}
