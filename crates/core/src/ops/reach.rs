//! The output sites of a strided or transposed layer.

use super::{Definition, Geometry, Inputs, Signature, SiteRule, Tensors};
use crate::{Grid, MAX_AXES, Result, Rule, Rulebook, Sites, Window, require};

/// The cells that would read one of the input's rows through some offset, each once.
///
/// In a grid they are in ascending order. On a lattice they are in the order of the first row, and then the first offset,
/// that reaches each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    /// The layer's window.
    pub window: Window,
    /// Whether the layer is strided or transposed.
    pub rule: Rule,
    /// The cells on each axis by which the grid exceeds a dense layer's, as with output padding. It may be negative.
    pub growth: [i64; MAX_AXES],
    /// Whether a strided layer on a lattice keeps only the cells that it would make of the smallest grid that starts at
    /// zero and ends with the input's last row on each axis.
    pub is_trimmed: bool,
}

impl Reach {
    /// That of a strided layer.
    pub fn strided(window: Window) -> Self {
        Self { window, rule: Rule::Strided, growth: [0; MAX_AXES], is_trimmed: false }
    }

    /// That of a strided layer on a lattice, whose rows stand in for the bounds of a grid.
    pub fn trimmed(window: Window) -> Self {
        Self { is_trimmed: true, ..Self::strided(window) }
    }

    /// That of a transposed layer.
    pub fn transposed(window: Window, growth: impl IntoIterator<Item = i64>) -> Self {
        let mut growth = growth.into_iter();
        let growth = std::array::from_fn(|_| growth.next().unwrap_or(0));
        Self { rule: Rule::Transposed, growth, ..Self::strided(window) }
    }

    /// The layer's rulebook, from its input to the sites that this operation has made of them.
    pub fn rulebook(&self, input: &Sites, output: &Sites) -> Result<Rulebook> {
        match self.rule {
            Rule::Strided => Rulebook::strided_onto(input, output, &self.window),
            Rule::Transposed => Rulebook::transposed_onto(input, output, &self.window),
        }
    }
}

impl Definition for Reach {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Sites,
                sites: SiteRule::FromCoords,
                ..Signature::new("reach", &[])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let may_trim =
            inputs.sites[0].grid().is_lattice() && self.rule == Rule::Strided && self.window.list().is_none();
        require!(
            may_trim || !self.is_trimmed,
            "only a strided layer with a box of offsets, on a lattice, can be trimmed"
        );
        Ok(Tensors::default())
    }

    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        self.window.grown_grid(&inputs[0], self.rule, self.growth)
    }

    fn orders_sites(&self, _: &Inputs<'_>) -> bool {
        true
    }
}
