//! Moving sites, putting sparse tensors one after another, and reading coords as features.

use sparsefold_core::{
    Call, Result, Role, Tensor,
    ops::{
        Inputs, Tensors,
        apply::Apply,
        coords::{Coords, Move, Stack},
    },
};

use super::Compute;
use crate::{
    memory::{view, view_mut},
    threads::Team,
};

/// Allocates `output`, and fills it with the rows of the parts.
fn stack<'a>(
    call: &Call<'_>,
    role: Role,
    parts: impl Iterator<Item = &'a Tensor>,
    output: &mut Tensor,
) -> Result<()> {
    call.allocate(role, output, call.inputs.sites.iter().map(|part| part.rows()).sum())?;
    let mut rest = view_mut::<u8>(output);
    for part in parts {
        let own;
        (own, rest) = rest.split_at_mut(part.bytes());
        own.copy_from_slice(view(part));
    }
    Ok(())
}

/// Fills any features of the result, and returns its coords.
fn stack_features<'t>(call: &Call<'_>, outputs: &'t mut Tensors) -> Result<&'t mut Tensor> {
    let [features, Some(coords)] = outputs.slots() else {
        unreachable!("an operation that makes sites has coords")
    };
    features.map_or(Ok(()), |features| {
        stack(call, Role::Output, call.inputs.tensors.iter().flatten().copied(), features)
    })?;
    Ok(coords)
}

impl Compute for Move {
    fn compute(&self, _: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (old, coords) = (call.inputs.sites[0].coords(), stack_features(call, outputs)?);
        call.allocate(Role::Rulebook, coords, old.rows())?;
        let rows = view_mut::<i32>(coords).chunks_exact_mut(1 + self.axes().len());
        for (new, old) in rows.zip(view::<i32>(old).chunks_exact(old.columns())) {
            new[0] = old[0];
            for (position, axis) in new[1..].iter_mut().zip(self.axes()) {
                *position = old[1 + axis.from].wrapping_mul(axis.scale).wrapping_add(axis.shift);
            }
        }
        Ok(())
    }
}

impl Compute for Stack {
    fn compute(&self, _: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        stack(
            call,
            Role::Rulebook,
            call.inputs.sites.iter().map(|part| part.coords()),
            stack_features(call, outputs)?,
        )
    }
}

impl Compute for Coords {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let coords = [Some(call.inputs.sites[0].coords())];
        Apply.compute(team, &Call::new(call.context, Inputs::new(&coords)), outputs)
    }
}
