//! Picking rows by their numbers.

use sparsefold_core::{
    Call, Result, Tensor,
    ops::{
        Tensors,
        gather::{Broadcast, Gather},
    },
};

use super::Compute;
use crate::{
    floats::CHUNK,
    memory::{view, view_mut},
    threads::Team,
};

impl Compute for Gather {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let [input, rows] = call.inputs.required();
        gather(team, input, rows, outputs.result());
        Ok(())
    }
}

impl Compute for Broadcast {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let [pooled] = call.inputs.required();
        gather(team, pooled, call.inputs.sites[0].coords(), outputs.result());
        Ok(())
    }
}

/// Each row of `rows` starts with the number of the row to pick.
pub fn gather(team: &Team, input: &Tensor, rows: &Tensor, output: &mut Tensor) {
    if output.is_empty() {
        return;
    }
    let (len, share) = (output.bytes() / rows.rows(), CHUNK.div_ceil(output.len() / rows.rows()));
    let pitch = rows.columns();
    let tasks = view_mut::<u8>(output).chunks_mut(share * len).zip(view::<i32>(rows).chunks(share * pitch));
    team.for_each(tasks, |(bytes, rows)| {
        for (bytes, &row) in bytes.chunks_exact_mut(len).zip(rows.iter().step_by(pitch)) {
            match usize::try_from(row).ok().and_then(|row| view(input).chunks_exact(len).nth(row)) {
                Some(source) => bytes.copy_from_slice(source),
                None => bytes.fill(0),
            }
        }
    });
}
