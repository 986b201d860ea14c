//! The output sites of a strided or transposed layer.

use super::{Definition, Geometry, Inputs, Signature, SiteRule, Tensors};
use crate::{Grid, MAX_AXES, Result, Rule, Rulebook, Sites, Window};

/// The cells that would read one of the input's rows through some offset, each once and in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    /// The layer's window.
    pub window: Window,
    /// Whether the layer is strided or transposed.
    pub rule: Rule,
    /// The cells on each axis by which the grid exceeds a dense layer's, as with output padding. It may be negative.
    pub growth: [i64; MAX_AXES],
}

impl Reach {
    /// That of a strided layer.
    pub fn strided(window: Window) -> Self {
        Self { window, rule: Rule::Strided, growth: [0; MAX_AXES] }
    }

    /// That of a transposed layer.
    pub fn transposed(window: Window, growth: impl IntoIterator<Item = i64>) -> Self {
        let mut growth = growth.into_iter();
        Self { window, rule: Rule::Transposed, growth: std::array::from_fn(|_| growth.next().unwrap_or(0)) }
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

    fn outputs(&self, _: &Inputs<'_>) -> Result<Tensors> {
        Ok(Tensors::default())
    }

    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        self.window.grown_grid(&inputs[0], self.rule, self.growth)
    }

    fn orders_sites(&self, _: &Inputs<'_>) -> bool {
        true
    }
}
