//! Adding sparse tensors whose sites differ.

use serde::Deserialize;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, SiteRule, Tensors,
    check::{check_exactly, check_features},
    gather::Gather,
    table::Table,
};
use crate::{Grid, MAX_ROWS, Result, Rulebook, invalid, require};

/// The cells that are active in any of the parts, in ascending order, on the smallest grid that holds all of theirs.
/// Rows outside that grid are left out. On a lattice they are in the order of their first rows.
///
/// Given features for each part, it also returns the sum of all the rows at each cell, duplicates included. They are
/// added in `f32`, in the order of the parts and of their rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Union {
    /// Makes it an error if that grid is larger than the first part's.
    pub within_first: bool,
}

impl Definition for Union {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 0,
                is_variadic: true,
                geometry: Geometry::SeveralSites,
                sites: SiteRule::FromCoords,
                ..Signature::new("union", &["a part's features"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        describe_parts(inputs)
    }

    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        let (first, all) = (inputs[0], covering(inputs)?);
        require!(
            !self.within_first || all == first,
            "the parts of a union reach {:?}, beyond the first one's grid of {:?}",
            all.shape(),
            first.shape()
        );
        Ok(all)
    }

    fn orders_sites(&self, _: &Inputs<'_>) -> bool {
        true
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let union = backward.new_sites.ok_or_else(|| invalid!("the gradient of a union needs its sites"))?;
        check_features("the upstream gradient", backward.upstream, union)?;
        let parts = backward.inputs.sites.iter().enumerate().map(|(number, part)| {
            backward.if_wanted(number, || {
                let rows =
                    backward.run(Table, Inputs::default().through(&Rulebook::matching(union, part)?))?;
                backward.run(
                    Gather,
                    Inputs::new(&[Some(backward.upstream), Some(&rows.reshape(&[part.rows()])?)]),
                )
            })
        });
        parts.collect()
    }
}

/// Checks several sparse tensors whose features, if they are given, are alike. It describes those of the result.
pub(super) fn describe_parts(inputs: &Inputs<'_>) -> Result<Tensors> {
    let rows: usize = inputs.sites.iter().map(|part| part.rows()).sum();
    require!(rows <= MAX_ROWS, "the parts have {rows} rows; the limit is {MAX_ROWS}");
    let Some(first) = inputs.optional(0) else { return Ok(Tensors::from_iter([None])) };
    let (features, parts) = (inputs.tensors.len(), inputs.sites.len());
    require!(features == parts, "{parts} sets of sites got {features} tensors of features");
    for (part, sites) in inputs.tensors.iter().flatten().zip(inputs.sites) {
        check_features("a part", part, sites)?;
        check_exactly("a part", part, first.dtype(), &[sites.rows(), first.columns()])?;
    }
    Tensors::describe(first.dtype(), &[0, first.columns()])
}

/// The smallest grid that holds all of these.
pub(super) fn covering(inputs: &[Grid]) -> Result<Grid> {
    inputs[1..].iter().try_fold(inputs[0], |all, part| {
        require!(
            all.axes() == part.axes() && all.is_lattice() == part.is_lattice(),
            "the grids {:?} and {:?} cannot be joined",
            all.shape(),
            part.shape()
        );
        let shape = Vec::from_iter(all.shape().iter().zip(part.shape()).map(|(a, b)| *a.max(b)));
        Grid::with_shape(all.batch().max(part.batch()), &shape)
    })
}
