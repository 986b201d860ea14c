//! From host values to kernel arguments.

use smallvec::SmallVec;
use sparsefold_core::{Buffer, Extents, Grid, MAX_AXES, Result, Sites, Tensor, invalid, require};

use crate::Argument;

pub(crate) struct Arguments {
    pub(crate) values: SmallVec<[Argument; 36]>,
    /// The buffers among them, if a tape wants to know.
    pub(crate) buffers: Option<Vec<Buffer>>,
}

/// A value that stands for one kernel parameter, or for all those of a `..._PARAMETERS` macro.
pub(crate) trait Parameter {
    fn push(&self, arguments: &mut Arguments) -> Result<()>;
}

/// Narrows a size to the 32 bits that kernels count in.
pub(crate) fn word(size: usize) -> Result<u32> {
    let fitting = i32::try_from(size).map(i32::cast_unsigned);
    fitting.map_err(|_| invalid!("a count of {size} is past a GPU kernel's limit of 2^31; split the batch"))
}

macro_rules! single {
    ($($value:ident: $type:ty => $argument:expr,)+) => {$(
        impl Parameter for $type {
            fn push(&self, arguments: &mut Arguments) -> Result<()> {
                let $value = self;
                arguments.values.push($argument);
                Ok(())
            }
        }
    )+};
}

single! {
    size: usize => Argument::Word(word(*size)?),
    number: u32 => Argument::Word(*number),
    number: u64 => Argument::Long(*number),
    number: f32 => Argument::Word(number.to_bits()),
    flag: bool => Argument::Word((*flag).into()),
}

impl Parameter for Tensor {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        arguments.values.push(Argument::Buffer(self.buffer().address()));
        arguments.buffers.iter_mut().for_each(|buffers| buffers.push(self.buffer().clone()));
        Ok(())
    }
}

impl Parameter for Option<&Tensor> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Some(tensor) = self else {
            arguments.values.push(Argument::Buffer(0));
            return Ok(());
        };
        tensor.push(arguments)
    }
}

/// The `EXTENTS_PARAMETERS`: a number of rows, which is only a bound if there are extents.
pub(crate) struct Rows<'a>(pub(crate) usize, pub(crate) Option<&'a Extents>);

impl<'a> Rows<'a> {
    pub(crate) fn of(sites: &'a Sites) -> Self {
        Self(sites.rows(), sites.extents())
    }
}

impl Parameter for Rows<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Self(rows, extents) = self;
        // Other sites would outlive the tape, and keep its placeholders as their index or map.
        require!(
            arguments.buffers.is_none() || extents.is_some(),
            "only a tape's own sites can be indexed on it"
        );
        rows.push(arguments)?;
        extents.map(|extents| &*extents.records).push(arguments)?;
        extents.map_or(0, |extents| extents.record * Extents::WORDS).push(arguments)
    }
}

/// One value for each possible axis, with `filler` for those that do not exist.
fn push_axes<T: Parameter>(values: &[T], filler: T, arguments: &mut Arguments) -> Result<()> {
    (0..MAX_AXES).try_for_each(|axis| values.get(axis).unwrap_or(&filler).push(arguments))
}

impl Parameter for &[f32] {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        push_axes(self, 1.0, arguments)
    }
}

impl Parameter for Grid {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.batch().push(arguments)?;
        push_axes(self.shape(), 1, arguments)
    }
}
