//! Which rows a layer joins.

use std::sync::{Arc, atomic::AtomicUsize};

use crate::{Derived, Result, Rule, Sites, Window, require};

/// For each offset and each target row, the source row that it reads.
///
/// That is the lowest source row in the same sample at the position which the rule gives, or none. The one
/// exception is the `centre` offset, through which each row reads itself.
#[derive(Debug)]
#[non_exhaustive]
pub struct Map {
    /// The rows that are read.
    pub sources: Sites,
    /// The rows that are written.
    pub targets: Sites,
    /// The geometry.
    pub window: Window,
    /// Which way the geometry is applied.
    pub rule: Rule,
    /// In a submanifold map, whose sources are its targets, the offset that stays in place.
    pub centre: Option<usize>,
    /// The backend's tables of this map.
    pub derived: Derived,
    /// How many products will go through it, or zero if nobody has said.
    pub expected_uses: AtomicUsize,
}

impl Map {
    fn reversed(&self) -> Self {
        let (sources, targets) = (self.targets.clone(), self.sources.clone());
        let (derived, expected_uses) = Default::default();
        Self { sources, targets, rule: self.rule.reversed(), derived, expected_uses, ..*self }
    }
}

/// The pairs of input and output rows that a layer joins through each offset of its window.
///
/// A rulebook builds the tables that an operation needs when it first needs them, and keeps them. Share
/// one, or its clones, between all the layers that have the same sites and window.
#[derive(Clone, Debug)]
pub struct Rulebook {
    forward: Arc<Map>,
    backward: Arc<Map>,
}

impl Rulebook {
    /// The rulebook of a submanifold layer, whose output has the rows of its input.
    ///
    /// A row reads the cells at `(tap - kernel / 2) * dilation` from its own, or at `tap * dilation` for listed
    /// taps. The window's stride and padding play no part.
    pub fn submanifold(sites: &Sites, window: &Window) -> Result<Self> {
        let (window, centre) = window.centred();
        Self::new(sites, sites, &window, Rule::Strided, centre)
    }

    /// The rulebook of a strided layer that writes the given output sites, in their order.
    pub fn strided_onto(input: &Sites, output: &Sites, window: &Window) -> Result<Self> {
        Self::new(input, output, window, Rule::Strided, None)
    }

    /// The rulebook of a transposed layer that writes the given output sites, in their order.
    pub fn transposed_onto(input: &Sites, output: &Sites, window: &Window) -> Result<Self> {
        Self::new(input, output, window, Rule::Transposed, None)
    }

    /// The rulebook in which each row of `output` reads the lowest row of `input` that has its coords.
    #[doc(hidden)]
    pub fn matching(input: &Sites, output: &Sites) -> Result<Self> {
        Self::strided_onto(input, output, &Window::point(input.grid().axes())?)
    }

    fn new(
        input: &Sites,
        output: &Sites,
        window: &Window,
        rule: Rule,
        centre: Option<usize>,
    ) -> Result<Self> {
        window.check_axes(input.grid())?;
        window.check_axes(output.grid())?;
        let (from, to) = (input.device(), output.device());
        require!(from == to, "the input sites are on {from} and the output sites on {to}; use one device");
        let (sources, targets) = (input.clone(), output.clone());
        let (derived, expected_uses) = Default::default();
        let forward = Map { sources, targets, window: *window, rule, centre, derived, expected_uses };
        Ok(Self { backward: Arc::new(forward.reversed()), forward: Arc::new(forward) })
    }

    /// The rulebook of the inverse layer, which joins the same pairs through the same offsets from this
    /// layer's output back to its input. Both share their tables.
    pub fn inverse(&self) -> Self {
        Self { forward: self.backward.clone(), backward: self.forward.clone() }
    }

    /// The sites that the layer reads.
    pub fn input(&self) -> &Sites {
        &self.forward.sources
    }

    /// The sites that the layer writes.
    pub fn output(&self) -> &Sites {
        &self.forward.targets
    }

    /// The number of offsets in the window.
    pub fn offsets(&self) -> usize {
        self.forward.window.offsets()
    }

    /// The same rulebook with none of its tables built.
    #[doc(hidden)]
    pub fn unbuilt(&self) -> Self {
        Self { forward: Arc::new(self.backward.reversed()), backward: Arc::new(self.forward.reversed()) }
    }

    /// The map whose targets are the output rows.
    #[doc(hidden)]
    pub fn forward(&self) -> &Map {
        &self.forward
    }

    /// The map whose targets are the input rows, and whether its offsets are numbered in reverse.
    ///
    /// A submanifold map with odd kernel sizes is its own mirror image, so it serves both ways.
    #[doc(hidden)]
    pub fn backward(&self) -> (&Map, bool) {
        let Map { centre, window, .. } = &*self.forward;
        let mirrored = centre.is_some() && window.list().is_none() && window.offsets() % 2 == 1;
        (if mirrored { &self.forward } else { &self.backward }, mirrored)
    }
}
