//! From host values to kernel arguments.

use smallvec::SmallVec;
use sparsefold_core::{Buffer, Extents, Grid, MAX_AXES, Result, Sites, Tensor, invalid};

use crate::Argument;

pub(crate) struct Arguments {
    pub(crate) values: SmallVec<[Argument; 36]>,
    /// What they name, if a tape wants to know.
    pub(crate) uses: Option<Uses>,
}

/// What a launch reads or writes.
#[derive(Default)]
pub(crate) struct Uses {
    pub(crate) buffers: Vec<Buffer>,
    /// The numbers of the [records](Extents::record). All lie in one buffer, but each has its own writer.
    pub(crate) records: Vec<usize>,
}

/// A value that stands for one kernel parameter, or for all those of a `..._PARAMETERS` macro.
pub(crate) trait ToArguments {
    fn push(&self, arguments: &mut Arguments) -> Result<()>;
}

/// Narrows a size to the 32 bits that kernels count in.
pub(crate) fn word(size: usize) -> Result<u32> {
    let fitting = i32::try_from(size).map(i32::cast_unsigned);
    fitting.map_err(|_| invalid!("a count of {size} is past a GPU kernel's limit of 2^31; split the batch"))
}

/// The number of elements, as `FOR_EACH` takes it.
pub(crate) fn elements(tensor: &Tensor) -> u64 {
    tensor.len() as u64
}

macro_rules! single {
    ($($value:ident: $type:ty => $argument:expr,)+) => {$(
        impl ToArguments for $type {
            fn push(&self, arguments: &mut Arguments) -> Result<()> {
                let $value = self;
                arguments.values.push($argument);
                Ok(())
            }
        }
    )+};
}

single! {
    size: usize => Argument::U32(word(*size)?),
    number: u32 => Argument::U32(*number),
    number: u64 => Argument::U64(*number),
    number: f32 => Argument::F32(*number),
    flag: bool => Argument::U32((*flag).into()),
}

impl ToArguments for Tensor {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        arguments.values.push(Argument::Buffer(self.buffer().address()));
        arguments.uses.iter_mut().for_each(|uses| uses.buffers.push(self.buffer().clone()));
        Ok(())
    }
}

impl ToArguments for Option<&Tensor> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Some(tensor) = self else {
            arguments.values.push(Argument::Buffer(0));
            return Ok(());
        };
        tensor.push(arguments)
    }
}

/// The `EXTENTS_PARAMETERS`: a number of rows, which is only a bound if there are extents.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a>(pub(crate) usize, pub(crate) Option<&'a Extents>);

impl<'a> Rows<'a> {
    pub(crate) fn of(sites: &'a Sites) -> Self {
        Self(sites.rows(), sites.extents())
    }

    /// The rows of a matrix, of which a tape uses fewer if these are its sites.
    pub(crate) fn of_matrix(matrix: &Tensor, sites: &[&'a Sites]) -> Self {
        Self(matrix.rows(), sites.first().and_then(|sites| sites.extents()))
    }
}

impl ToArguments for Rows<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Self(rows, extents) = self;
        arguments.uses.iter_mut().for_each(|uses| uses.records.extend(extents.map(|extents| extents.record)));
        rows.push(arguments)?;
        extents.map(|extents| &*extents.records).push(arguments)?;
        extents.map_or(0, |extents| extents.record * Extents::WORDS).push(arguments)
    }
}

/// The records of all levels, for a kernel that reads every one.
pub(crate) struct Records<'a>(pub(crate) &'a Tensor);

impl ToArguments for Records<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        arguments.uses.iter_mut().for_each(|uses| uses.records.extend(0..self.0.rows()));
        self.0.push(arguments)
    }
}

/// One value for each possible axis, with `filler` for those that do not exist.
fn push_axes<T: ToArguments>(values: &[T], filler: T, arguments: &mut Arguments) -> Result<()> {
    (0..MAX_AXES).try_for_each(|axis| values.get(axis).unwrap_or(&filler).push(arguments))
}

impl ToArguments for &[f32] {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        push_axes(self, 1.0, arguments)
    }
}

impl ToArguments for Grid {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.batch().push(arguments)?;
        push_axes(self.shape(), 1, arguments)
    }
}
