//! A rulebook written out.

use sparsefold_core::{
    Call, Result,
    ops::{Tensors, table::Table},
};

use super::Compute;
use crate::{pairs::Pairs, threads::Team};

impl Compute for Table {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        Pairs::of(team, call.inputs.rulebook().forward())?.write_table(outputs.result());
        Ok(())
    }
}
