//! What every operation says about itself, and what it reads and returns.

use std::ops::{Deref, DerefMut};

use enum_dispatch::enum_dispatch;
use smallvec::SmallVec;

use super::{Backward, Op};
use crate::{DType, Grid, PostOp, Problem, Result, Rulebook, Sites, Tensor, invalid, require};

/// The one definition of an operation.
#[enum_dispatch]
pub trait Definition {
    /// What it reads, and what it does to the sites.
    fn signature(&self) -> &'static Signature;

    /// Checks the types and shapes of inputs that fit the signature, and describes the results as meta tensors.
    ///
    /// Where the rows are those of new sites, it says that there are none. [`Op::check`] adds their coords.
    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors>;

    /// The grid of the sites that it makes, from those of its input sites. A larger input never gives a smaller one.
    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        inputs.first().copied().ok_or_else(|| invalid!("{} has no sites", self.signature().name))
    }

    /// Whether the sites that it makes are distinct and, unless they are on a lattice, inside their grid and in ascending
    /// order.
    fn orders_sites(&self, _inputs: &Inputs<'_>) -> bool {
        false
    }

    /// What its speed depends on, if it has plans to choose from. The policy decides on TF32 later.
    fn problem(&self, _inputs: &Inputs<'_>) -> Result<Option<Problem>> {
        Ok(None)
    }

    /// The gradients of its input tensors, in their order, from that of its first output.
    fn gradient(&self, _backward: &Backward<'_>) -> Result<Tensors> {
        Err(invalid!("{} has no gradient", self.signature().name))
    }
}

/// The part of a definition that is plain data.
#[derive(Debug)]
pub struct Signature {
    /// What profiles and messages call the operation.
    pub name: &'static str,
    /// What messages call each tensor that it reads.
    pub tensors: &'static [&'static str],
    /// How many of the first tensors must be there.
    pub required: usize,
    /// Whether any number of further tensors like the last may follow.
    pub is_variadic: bool,
    /// What tells it where rows lie.
    pub geometry: Geometry,
    /// Whether its first tensor has a row for each sample, and not for each site.
    pub reads_samples: bool,
    /// Whether a chain may follow it, in its own kernel.
    pub takes_chain: bool,
    /// Where the rows of its result lie.
    pub sites: SiteRule,
    /// Whether it is right on a tape, where the rows and the grid that the host knows are only bounds.
    pub is_replayable: bool,
    /// The first of the tensors that it changes in place, if it changes any.
    pub updates_from: Option<usize>,
}

impl Signature {
    /// An operation on these tensors alone, all of which it needs. It keeps the sites, and can be replayed.
    pub const fn new(name: &'static str, tensors: &'static [&'static str]) -> Self {
        Self {
            name,
            tensors,
            required: tensors.len(),
            is_variadic: false,
            geometry: Geometry::None,
            reads_samples: false,
            takes_chain: false,
            sites: SiteRule::Same,
            is_replayable: true,
            updates_from: None,
        }
    }

    /// What messages call a tensor.
    pub fn tensor_name(&self, number: usize) -> &'static str {
        self.tensors.get(number).or(self.tensors.last()).unwrap_or(&"a tensor")
    }
}

/// What tells an operation where rows lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    /// Nothing. Given the sites of its rows all the same, it may skip the rows that a tape does not use. One that
    /// sums over rows needs them there.
    None,
    /// One set of sites.
    Sites,
    /// One or more.
    SeveralSites,
    /// A rulebook.
    Rulebook,
}

/// What an operation does to the sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteRule {
    /// It makes none. Its rows lie on its input's sites, or on its rulebook's output.
    Same,
    /// Its result has a row for each sample.
    Samples,
    /// It makes sites that depend only on its input's coords.
    FromCoords,
    /// It makes sites that also depend on the values of its last tensor.
    FromValues,
}

impl SiteRule {
    /// Whether the operation's last output is the coords of new sites, whose number only the device can tell.
    pub fn makes_sites(self) -> bool {
        matches!(self, Self::FromCoords | Self::FromValues)
    }
}

/// What one run of an operation reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inputs<'a> {
    /// The tensors, in the order of the signature. Optional ones at the end may be left out.
    pub tensors: &'a [Option<&'a Tensor>],
    /// The sites.
    pub sites: &'a [&'a Sites],
    /// The rulebook.
    pub rulebook: Option<&'a Rulebook>,
    /// What follows the operation.
    pub chain: &'a [PostOp<'a>],
}

impl<'a> Inputs<'a> {
    /// These tensors, and nothing else.
    pub fn new(tensors: &'a [Option<&'a Tensor>]) -> Self {
        Self { tensors, ..Self::default() }
    }

    /// Adds the sites.
    pub fn on(self, sites: &'a [&'a Sites]) -> Self {
        Self { sites, ..self }
    }

    /// Adds the rulebook.
    pub fn through(self, rulebook: &'a Rulebook) -> Self {
        Self { rulebook: Some(rulebook), ..self }
    }

    /// Sets the chain.
    pub fn then(self, chain: &'a [PostOp<'a>]) -> Self {
        Self { chain, ..self }
    }

    /// The same geometry and chain with other tensors.
    pub fn with(self, tensors: &'a [Option<&'a Tensor>]) -> Self {
        Self { tensors, ..self }
    }

    /// The first tensors, which the signature requires.
    pub fn required<const N: usize>(&self) -> [&'a Tensor; N] {
        std::array::from_fn(|number| self.tensors[number].expect("the signature requires it"))
    }

    /// A tensor that need not be there.
    pub fn optional(&self, number: usize) -> Option<&'a Tensor> {
        self.tensors.get(number).copied().flatten()
    }

    /// The rulebook, which the signature requires.
    pub fn rulebook(&self) -> &'a Rulebook {
        self.rulebook.expect("the signature requires it")
    }

    /// The grid of each set of sites.
    pub fn grids(&self) -> SmallVec<[Grid; 2]> {
        self.sites.iter().map(|sites| *sites.grid()).collect()
    }
}

/// The results of an operation, or the gradients of its inputs. Optional ones keep their places.
#[derive(Debug, Default)]
pub struct Tensors(SmallVec<[Option<Tensor>; 2]>);

impl Tensors {
    /// The description of a single result.
    pub fn describe(dtype: DType, shape: &[usize]) -> Result<Self> {
        Tensor::meta(dtype, shape).map(Self::from)
    }

    /// The first, for an operation that always has it.
    pub fn result(&mut self) -> &mut Tensor {
        let [result] = self.required();
        result
    }

    /// The first few, for an operation that always has them.
    pub fn required<const N: usize>(&mut self) -> [&mut Tensor; N] {
        self.slots().map(|slot| slot.expect("the definition describes it"))
    }

    /// The first few, whether or not they are there.
    pub fn slots<const N: usize>(&mut self) -> [Option<&mut Tensor>; N] {
        let mut slots = self.0.iter_mut();
        std::array::from_fn(|_| slots.next()?.as_mut())
    }

    /// Takes out the first, for an operation that always has it.
    pub fn into_result(self) -> Tensor {
        let [result] = self.into_slots();
        result.expect("the definition describes it")
    }

    /// Takes out the first few.
    pub fn into_slots<const N: usize>(self) -> [Option<Tensor>; N] {
        let mut slots = self.0.into_iter();
        std::array::from_fn(|_| slots.next()?)
    }
}

impl From<Tensor> for Tensors {
    fn from(tensor: Tensor) -> Self {
        Self::from_iter([Some(tensor)])
    }
}

impl FromIterator<Option<Tensor>> for Tensors {
    fn from_iter<I: IntoIterator<Item = Option<Tensor>>>(tensors: I) -> Self {
        Self(tensors.into_iter().collect())
    }
}

impl Deref for Tensors {
    type Target = SmallVec<[Option<Tensor>; 2]>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Tensors {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Op {
    /// Checks everything about the inputs but their device, and describes the outputs as meta tensors.
    pub fn check(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let signature @ &Signature { name, tensors, required, is_variadic, geometry, .. } = self.signature();
        let (given, most) = (inputs.tensors.len(), tensors.len());
        require!(given <= most || is_variadic, "{name} got {given} tensors, and takes at most {most}");
        let mut needed = 0..if is_variadic { required.max(given) } else { required };
        if let Some(missing) = needed.find(|&number| inputs.optional(number).is_none()) {
            return Err(invalid!("{name} needs {}", signature.tensor_name(missing)));
        }
        let (has_geometry, needs) = match (geometry, inputs.sites.len(), inputs.rulebook) {
            (Geometry::None, sites, rulebook) => (sites <= 1 && rulebook.is_none(), "no rulebook"),
            (Geometry::Sites, sites, rulebook) => (sites == 1 && rulebook.is_none(), "one set of sites"),
            (Geometry::SeveralSites, sites, rulebook) => {
                (sites > 0 && rulebook.is_none(), "at least one set of sites")
            }
            (Geometry::Rulebook, sites, rulebook) => (sites == 0 && rulebook.is_some(), "a rulebook"),
        };
        require!(has_geometry, "{name} needs {needs}");
        require!(signature.takes_chain || inputs.chain.is_empty(), "no chain can follow {name}");
        if let (Geometry::None, [sites], Some(first)) = (geometry, inputs.sites, inputs.optional(0)) {
            super::check::check_rows(signature.tensor_name(0), first, sites)?;
        }
        let mut outputs = self.outputs(inputs)?;
        if signature.sites.makes_sites() {
            let axes = self.grid(&inputs.grids())?.axes();
            outputs.push(Some(Tensor::meta(DType::I32, &[0, 1 + axes])?));
        }
        Ok(outputs)
    }
}

/// Defines `supports` and `run` for a device's list of operations. Each is run by its method of the given name, which
/// gets the listed arguments.
#[macro_export]
macro_rules! implemented {
    (fn run $(<$generic:ident: $bound:path>)? ($($argument:ident: $type:ty),+) by $method:ident for $($op:ident),+ $(,)?) => {
        $crate::implemented!(@run [$($generic: $bound)?] ($($argument: $type),+) ($($argument),+) $method $($op)+);
    };
    (@run [$($generics:tt)*] ($($parameters:tt)+) $arguments:tt $method:ident $($op:ident)+) => {
        pub(crate) fn supports(op: &$crate::Op) -> bool {
            matches!(op, $($crate::Op::$op(_))|+)
        }

        pub(crate) fn run<$($generics)*>(op: &$crate::Op, $($parameters)+) -> $crate::Result<()> {
            match op {
                $($crate::Op::$op(op) => op.$method $arguments,)+
                _ => Err($crate::invalid!("this device does not compute {op:?}")),
            }
        }
    };
}
