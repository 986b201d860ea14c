//! Converting, joining and cutting dense tensors.

use serde::Deserialize;

use super::{Backward, Definition, Inputs, Signature, Tensors, check::check_exactly};
use crate::{DType, Result, require};

/// A copy in the tensor's own type or, for floats, in any other float type, rounded to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cast {
    /// The type of the copy.
    pub dtype: DType,
}

impl Definition for Cast {
    fn signature(&self) -> &'static Signature {
        &const { Signature::new("cast", &["the tensor to cast"]) }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input] = inputs.required();
        let (from, to) = (input.dtype(), self.dtype);
        require!(
            from == to || (DType::FLOATS.contains(&from) && DType::FLOATS.contains(&to)),
            "{from} cannot be cast to {to}; only floats change their type, and i8 needs a scale"
        );
        Tensors::describe(to, input.shape())
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input] = backward.inputs.required();
        backward
            .run(Self { dtype: input.dtype() }, Inputs::new(&[Some(backward.upstream)]))
            .map(Tensors::from)
    }
}

/// Matrices of one type and height, side by side.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Concatenate;

impl Definition for Concatenate {
    fn signature(&self) -> &'static Signature {
        &const { Signature { is_variadic: true, ..Signature::new("concatenate", &["a tensor to join"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([first], mut columns) = (inputs.required(), 0usize);
        for part in inputs.tensors.iter().flatten() {
            check_exactly("a tensor to join", part, first.dtype(), &[first.rows(), part.columns()])?;
            columns = columns.saturating_add(part.columns());
        }
        Tensors::describe(first.dtype(), &[first.rows(), columns])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let mut end = 0;
        let parts = backward.inputs.tensors.iter().flatten().enumerate().map(|(number, part)| {
            let slice = Slice { start: end, channels: part.columns() };
            end += slice.channels;
            backward.if_wanted(number, || backward.run(slice, Inputs::new(&[Some(backward.upstream)])))
        });
        parts.collect()
    }
}

/// Some neighbouring columns of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// The first of them.
    pub start: usize,
    /// How many there are.
    pub channels: usize,
}

impl Definition for Slice {
    fn signature(&self) -> &'static Signature {
        &const { Signature::new("slice", &["the tensor to slice"]) }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], Self { start, channels }) = (inputs.required(), *self);
        let (rows, columns) = (input.rows(), input.columns());
        check_exactly("the tensor to slice", input, input.dtype(), &[rows, columns])?;
        require!(
            start.saturating_add(channels) <= columns,
            "a slice of {channels} channels from channel {start} does not fit the input's {columns}"
        );
        Tensors::describe(input.dtype(), &[rows, channels])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let ([input], upstream) = (backward.inputs.required(), backward.upstream);
        check_exactly("the upstream gradient", upstream, upstream.dtype(), &[input.rows(), self.channels])?;
        let zeros = |columns| backward.runner.zeros(upstream.dtype(), &[input.rows(), columns]);
        let (before, after) = (zeros(self.start)?, zeros(input.columns() - self.start - self.channels)?);
        backward
            .run(Concatenate, Inputs::new(&[Some(&before), Some(upstream), Some(&after)]))
            .map(Tensors::from)
    }
}
