//! Moving sites, putting sparse tensors one after another, and reading coords as features.

use sparsefold_core::{
    Call, DType, MAX_AXES, Result, Role, Tensor,
    ops::{
        Inputs, Tensors,
        apply::Apply,
        coords::{Coords, Move, Stack},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    queue::{
        Queue,
        argument::{Arguments, Rows, ToArguments},
    },
};

fn program(dtype: DType) -> Program {
    Program::typed(Source::shared("coords"), dtype)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::I32)])
}

/// The `AXIS_PARAMETERS` of every possible axis.
impl ToArguments for Move {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.axes().iter().cycle().take(MAX_AXES).try_for_each(|axis| {
            (1 + axis.from).push(arguments)?;
            [axis.scale, axis.shift].iter().try_for_each(|number| number.cast_unsigned().push(arguments))
        })
    }
}

/// The rows of the result, which are those of all the parts unless a tape bounds them.
fn room<'a>(call: &Call<'a>) -> Rows<'a> {
    let extents = call.sites_to_make().extents.as_ref();
    Rows(
        extents.map_or_else(
            || call.inputs.sites.iter().map(|part| part.rows()).sum(),
            |extents| extents.most_rows,
        ),
        extents,
    )
}

impl<B: Backend> Queue<'_, B> {
    /// Fills `output` with the rows that are in use of each part, which lie on the call's sites.
    fn stack<'a>(
        &self,
        call: &Call<'_>,
        parts: impl Iterator<Item = &'a Tensor>,
        room: &Rows<'_>,
        output: &Tensor,
    ) -> Result<()> {
        let ends = self.words(Role::Workspace, call.inputs.sites.len())?;
        parts.zip(call.inputs.sites).enumerate().try_for_each(|(number, (part, sites))| {
            // Even an empty part must say where it ends.
            #[rustfmt::skip]
            return self.for_each(&program(output.dtype()), "append_rows", part.len().max(1), &[
                part, &Rows::of(sites), &output.columns(), &number, &ends, room, output,
            ]);
        })
    }

    /// Allocates the outputs, fills any features, and returns the coords.
    fn stack_features<'t>(&self, call: &Call<'_>, outputs: &'t mut Tensors) -> Result<&'t Tensor> {
        let ([features, Some(coords)], Rows(rows, _)) = (outputs.slots(), room(call)) else {
            unreachable!("an operation that makes sites has coords")
        };
        if let Some(features) = features {
            call.allocate(Role::Output, features, rows)?;
            self.stack(call, call.inputs.tensors.iter().flatten().copied(), &Rows(rows, None), features)?;
        }
        call.allocate(Role::Rulebook, coords, rows).map(|()| &*coords)
    }
}

impl Enqueue for Move {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let (sites, coords) = (call.inputs.sites[0], queue.stack_features(call, outputs)?);
        let old = sites.coords();
        #[rustfmt::skip]
        return queue.aside(|| queue.for_each(&program(DType::I32), "move_coords", old.rows(), &[
            old, &old.columns(), &Rows::of(sites), self, &room(call), &coords.columns(), coords,
        ]));
    }
}

impl Enqueue for Stack {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let coords = queue.stack_features(call, outputs)?;
        queue.aside(|| {
            queue.stack(call, call.inputs.sites.iter().map(|part| part.coords()), &room(call), coords)
        })
    }
}

impl Enqueue for Coords {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let coords = [Some(call.inputs.sites[0].coords())];
        Apply.enqueue(queue, &Call::new(call.context, Inputs::new(&coords)), outputs)
    }
}
