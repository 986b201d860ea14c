//! Keeping some of a sparse tensor's rows.

use sparsefold_core::{
    Call, DType, Result, Role,
    ops::{Tensors, prune::Prune},
};

use super::{Compute, gather::gather};
use crate::{floats::widened, memory::view_mut, threads::Team};

impl Compute for Prune {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (Some(scores), [features, Some(numbers), Some(places), Some(coords)]) =
            (call.inputs.optional(1), outputs.slots())
        else {
            unreachable!("the definition checks the scores, and describes these")
        };
        let is_kept =
            |score: f32| if scores.dtype() == DType::I32 { score != 0.0 } else { score > self.threshold };
        let scores = widened(scores)?;
        let kept = || (0..).zip(&scores).filter(|&(_, &score)| is_kept(score)).map(|(row, _)| row);
        let rows = kept().count();
        call.allocate(Role::Output, numbers, rows)?;
        call.allocate(Role::Output, places, scores.len())?;
        let places = view_mut::<i32>(places);
        places.fill(-1);
        for ((place, number), row) in (0..).zip(view_mut::<i32>(numbers)).zip(kept()) {
            (*number, places[row as usize]) = (row, place);
        }
        for (input, output) in
            call.inputs.optional(0).zip(features).into_iter().chain([(call.inputs.sites[0].coords(), coords)])
        {
            call.allocate(Role::Output, output, rows)?;
            gather(team, input, numbers, output);
        }
        Ok(())
    }
}
