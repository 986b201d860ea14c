//! Keeping some of a sparse tensor's rows.

use sparsefold_core::{
    Call, DType, Result, Role,
    ops::{Tensors, prune::Prune},
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    program::type_code,
    queue::{Queue, argument::Rows},
};

fn program(scores: DType) -> Program {
    Program::new(Source::shared("prune")).define("TYPE", type_code(scores))
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::F16)])
}

impl Enqueue for Prune {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let (Some(scores), [features, Some(numbers), Some(places), Some(coords)]) =
            (call.inputs.optional(1), outputs.slots())
        else {
            unreachable!("the definition checks the scores, and describes these")
        };
        let sites = call.inputs.sites[0];
        let flags = queue.words(Role::Workspace, sites.rows())?;
        queue.for_each(
            &program(scores.dtype()),
            "flag_rows",
            sites.rows(),
            &[scores, &self.threshold, &Rows::of(sites), &flags],
        )?;
        let starts = queue.count_flags(&flags)?;
        let room @ Rows(rows, _) = queue.new_rows(call.sites_to_make().extents.as_ref(), &starts)?;
        call.allocate(Role::Output, numbers, rows)?;
        call.allocate(Role::Output, places, sites.rows())?;
        queue.list_flags(&flags, &starts, &room, numbers, Some(places))?;
        // The coords come first, since the next layer's maps wait for them.
        for (input, output) in
            [(sites.coords(), coords)].into_iter().chain(call.inputs.optional(0).zip(features))
        {
            call.allocate(Role::Output, output, rows)?;
            queue.gather(input, numbers, output)?;
        }
        Ok(())
    }
}
