//! Adding sparse tensors whose sites differ.

use sparsefold_core::{
    Call, DType, Result, Role, Rulebook, Sites, Tensor, Window,
    ops::{Tensors, reach::Reach, union::Union},
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    geometry::index::Links,
    program::vector_width,
    queue::{
        Operand, Queue,
        argument::{Arguments, Rows, ToArguments},
    },
};

fn program(parts: DType, output: DType, width: usize) -> Program {
    Program::typed(Source::shared("union"), parts)
        .define_type("OUTPUT_TYPE", output)
        .define_size("WIDTH", width)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::F16, DType::F32, 4)])
}

/// The `PART_PARAMETERS`.
#[derive(Default)]
struct Part<'a> {
    features: Option<Operand<'a>>,
    lowest: Option<Tensor>,
    links: Links,
}

impl ToArguments for Part<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.features.as_deref().push(arguments)?;
        self.lowest.as_ref().push(arguments)?;
        self.links.push(arguments)
    }
}

impl Enqueue for Union {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let (new, parts) = (call.sites_to_make(), call.inputs.sites);
        let [sums, Some(coords)] = outputs.slots() else {
            unreachable!("an operation that makes sites has coords")
        };
        queue.reach(call, &Reach::strided(Window::point(new.grid.axes())?), coords)?;
        let Some(sums) = sums else { return Ok(()) };
        call.allocate(Role::Output, sums, coords.rows())?;
        if sums.is_empty() {
            return Ok(());
        }
        // SAFETY: `reach` has written distinct cells of the grid, in order, and their number in any record.
        let union = unsafe { Sites::derive(coords.share(), new.grid, true, new.extents.clone())? };
        let part = |number: usize| {
            let Some((sites, features)) = parts.get(number).zip(call.inputs.optional(number)) else {
                return Ok(Part::default());
            };
            let (rulebook, lowest) =
                (Rulebook::matching(sites, &union)?, queue.words(Role::Workspace, union.rows())?);
            queue.aside(|| queue.table(rulebook.forward(), &lowest))?;
            Result::Ok(Part {
                features: Some(queue.aligned(features)?),
                lowest: Some(lowest),
                links: queue.links(sites)?,
            })
        };

        let (channels, mut earlier) = (sums.columns(), None);
        let width = vector_width(channels);
        for first in (0..parts.len()).step_by(2) {
            let is_last = first + 2 >= parts.len();
            let partial = (!is_last)
                .then(|| call.context.allocate(Role::Workspace, DType::F32, sums.shape()))
                .transpose()?;
            let output = partial.as_ref().unwrap_or(sums);
            #[rustfmt::skip]
            queue.for_each(&program(sums.dtype(), output.dtype(), width), "add_parts", sums.len() / width, &[
                &part(first)?, &part(first + 1)?, &earlier.as_ref(), &Rows::of(&union), &channels, output,
            ])?;
            earlier = partial;
        }
        Ok(())
    }
}
