//! A convolution's three passes.
//!
//! Sums are kept in `f32` or wider, or for `i8` operands exactly in `i32`, and rounded once.

use serde::Deserialize;
use smallvec::SmallVec;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, Tensors,
    chain::check_chain,
    check::{check_channels, check_exactly, check_factor, check_features, check_float, check_rows},
};
use crate::{DType, Pass, Problem, Result, Rulebook, Sites, Tensor, Window, invalid, require, two_of_four};

/// The most products of two `i8` that an `i32` is sure to hold the sum of.
const MAX_INTEGER_TERMS: usize = (i32::MAX / (128 * 128)) as usize;

/// How a convolution's channels are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channels {
    /// The number of groups. Each reads and writes its own consecutive channels.
    pub groups: usize,
    /// The channels that one group reads.
    pub input: usize,
    /// The channels that one group writes.
    pub output: usize,
}

impl Channels {
    /// The channels of the product that runs the other way.
    pub fn reversed(self) -> Self {
        Self { input: self.output, output: self.input, ..self }
    }
}

/// The order of a weight's dimensions. Devices read each as it is, so that no caller has to convert one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WeightLayout {
    /// `[output channels, ..kernel, input channels of a group]`, whose kernel axes may be flattened into one.
    #[default]
    OutputsFirst,
    /// `[offsets, input channels of a group, output channels]`.
    OffsetsFirst,
    /// The same, with the offsets of a box in column-major order: the first axis varies fastest.
    ColumnMajorOffsetsFirst,
}

impl WeightLayout {
    /// The distance between two output channels, two offsets and two input channels.
    #[doc(hidden)]
    pub fn strides(self, layer: Channels, offsets: usize) -> [usize; 3] {
        let outputs = layer.groups * layer.output;
        match self {
            Self::OutputsFirst => [offsets * layer.input, layer.input, 1],
            Self::OffsetsFirst | Self::ColumnMajorOffsetsFirst => [1, layer.input * outputs, outputs],
        }
    }

    /// The sizes of the kernel axes whose order the layout reverses.
    #[doc(hidden)]
    pub fn reversed_axes(self, window: &Window) -> impl Iterator<Item = usize> {
        window.kernel().filter(move |_| self == Self::ColumnMajorOffsetsFirst)
    }

    /// Where among the weight's offsets one of the window's lies.
    #[doc(hidden)]
    pub fn place(self, window: &Window, offset: usize) -> usize {
        let (mut place, mut before, mut after) = (0, 1, window.offsets());
        for size in self.reversed_axes(window) {
            after /= size;
            (place, before) = (place + offset / after % size * before, before * size);
        }
        place + offset % after
    }

    /// The shape that a weight for this window has in full.
    fn shape(self, window: &Window, layer: Channels) -> SmallVec<[usize; 6]> {
        let outputs = layer.groups * layer.output;
        match self {
            Self::OutputsFirst => [outputs].into_iter().chain(window.kernel()).chain([layer.input]).collect(),
            Self::OffsetsFirst | Self::ColumnMajorOffsetsFirst => {
                [window.offsets(), layer.input, outputs][..].into()
            }
        }
    }
}

/// `output[target] = chain(sum over offsets of weight[offset] * input[source])`.
///
/// A third tensor is the weight's [packed form](two_of_four). With `i8` operands and no chain, the result is the exact
/// `i32` sums.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Convolve {
    /// The groups of channels that do not mix.
    pub groups: usize,
    /// The weight's layout.
    pub layout: WeightLayout,
}

impl Definition for Convolve {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                geometry: Geometry::Rulebook,
                takes_chain: true,
                ..Signature::new("convolution", &["the input", "the weight", "the packed weight"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input, weight], rulebook) = (inputs.required(), inputs.rulebook());
        let problem = self.problem_of(Pass::Forward, rulebook, weight, inputs.optional(2))?;
        check_operand("the input", input, rulebook.input(), &problem)?;
        let shape = [rulebook.output().rows(), problem.channels.groups * problem.channels.output];
        match problem.dtype {
            DType::I8 if inputs.chain.is_empty() => Tensors::describe(DType::I32, &shape),
            operands => Tensors::describe(check_chain(inputs.chain, operands, &shape)?, &shape),
        }
    }

    fn problem(&self, inputs: &Inputs<'_>) -> Result<Option<Problem>> {
        let [_, weight] = inputs.required();
        self.problem_of(Pass::Forward, inputs.rulebook(), weight, inputs.optional(2)).map(Some)
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input, weight] = backward.inputs.required();
        check_float("the weight of a gradient", weight.dtype())?;
        let (upstream, plain) =
            (backward.before_chain((*self).into(), weight.dtype())?, backward.inputs.then(&[]));
        let of_weight = backward.if_wanted(1, || {
            let op = ConvolveWeightGradient { layer: *self, dtype: weight.dtype() };
            backward.run(op, plain.with(&[Some(input), Some(&upstream)]))?.reshape(weight.shape())
        })?;
        let of_input =
            || backward.run(ConvolveInputGradient(*self), plain.with(&[Some(&upstream), Some(weight)]));
        Ok(Tensors::from_iter([backward.if_wanted(0, of_input)?, of_weight]))
    }
}

impl Convolve {
    /// Checks a layer's weight, and gives the problem of one of its passes.
    pub fn problem_of(
        &self,
        pass: Pass,
        rulebook: &Rulebook,
        weight: &Tensor,
        packed: Option<&Tensor>,
    ) -> Result<Problem> {
        let (groups, dtype, shape) = (self.groups, weight.dtype(), weight.shape());
        match pass {
            Pass::Forward => check_factor("the weight", dtype)?,
            _ => check_float("the weight of a gradient", dtype)?,
        }
        let (outputs, kernel, input) = match (self.layout, shape) {
            (WeightLayout::OutputsFirst, &[outputs, ref kernel @ .., input]) => (outputs, kernel, input),
            (WeightLayout::OutputsFirst, _) => {
                return Err(invalid!("the weight has shape {shape:?}; it must be [out, ..kernel, in]"));
            }
            (_, &[_, input, outputs]) => (outputs, &shape[..1], input),
            _ => return Err(invalid!("the weight has shape {shape:?}; it must be [offsets, in, out]")),
        };
        let channels = Channels { groups, input, output: share("the weight's output", outputs, groups)? };
        check_channels("the weight's input", input.saturating_mul(groups))?;
        let is_flat = kernel.len() < 2 && kernel.iter().product::<usize>() == rulebook.offsets();
        let needed = || self.layout.shape(&rulebook.forward().window, channels);
        require!(
            is_flat || *shape == *needed(),
            "the weight has shape {shape:?}; the rulebook's kernel needs {:?}",
            needed()
        );
        let terms = rulebook.offsets() * input;
        require!(
            dtype != DType::I8 || terms <= MAX_INTEGER_TERMS,
            "an i8 layer's sums of {terms} terms could overflow; keep a layer of more than {MAX_INTEGER_TERMS} in floats"
        );
        if let Some(packed) = packed {
            require!(
                self.layout == WeightLayout::OutputsFirst,
                "a packed weight must have its output channels first"
            );
            let shape = two_of_four::packed_shape(dtype, [outputs, rulebook.offsets(), input]);
            check_exactly("the packed weight", packed, dtype, &shape)?;
        }
        let two_of_four = packed.is_some() && pass == Pass::Forward && groups == 1;
        Ok(Problem { two_of_four, ..problem(pass, rulebook, dtype, channels) })
    }
}

/// The exact gradient of [`Convolve`]'s sums with respect to its input, duplicate sites included.
///
/// A third tensor is what the input's other readers have contributed. It is added before the result is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct ConvolveInputGradient(pub Convolve);

impl Definition for ConvolveInputGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                geometry: Geometry::Rulebook,
                ..Signature::new("input gradient", &["the upstream gradient", "the weight", "the addend"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([upstream, weight], rulebook) = (inputs.required(), inputs.rulebook());
        let problem = self.0.problem_of(Pass::InputGradient, rulebook, weight, None)?;
        check_operand("the upstream gradient", upstream, rulebook.output(), &problem)?;
        let shape = [rulebook.input().rows(), problem.channels.groups * problem.channels.output];
        inputs
            .optional(2)
            .map_or(Ok(()), |addend| check_exactly("the addend", addend, problem.dtype, &shape))?;
        Tensors::describe(problem.dtype, &shape)
    }

    fn problem(&self, inputs: &Inputs<'_>) -> Result<Option<Problem>> {
        let [_, weight] = inputs.required();
        self.0.problem_of(Pass::InputGradient, inputs.rulebook(), weight, None).map(Some)
    }
}

/// The gradient of [`Convolve`]'s sums with respect to its weight, in the weight's layout.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvolveWeightGradient {
    /// The layer.
    pub layer: Convolve,
    /// The float type to which it is rounded, once.
    pub dtype: DType,
}

impl ConvolveWeightGradient {
    fn channels(&self, inputs: &Inputs<'_>) -> Result<Channels> {
        let ([input, upstream], groups) = (inputs.required(), self.layer.groups);
        let input = share("the input", input.columns(), groups)?;
        Ok(Channels { groups, input, output: share("the upstream gradient", upstream.columns(), groups)? })
    }
}

impl Definition for ConvolveWeightGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Rulebook,
                ..Signature::new("weight gradient", &["the input", "the upstream gradient"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input, upstream], rulebook) = (inputs.required(), inputs.rulebook());
        check_features("the input", input, rulebook.input())?;
        check_features("the upstream gradient", upstream, rulebook.output())?;
        check_exactly("the upstream gradient", upstream, input.dtype(), upstream.shape())?;
        check_float("the weight", self.dtype)?;
        Tensors::describe(
            self.dtype,
            &self.layer.layout.shape(&rulebook.forward().window, self.channels(inputs)?),
        )
    }

    fn problem(&self, inputs: &Inputs<'_>) -> Result<Option<Problem>> {
        let [input] = inputs.required();
        Ok(Some(problem(Pass::WeightGradient, inputs.rulebook(), input.dtype(), self.channels(inputs)?)))
    }
}

fn problem(pass: Pass, rulebook: &Rulebook, dtype: DType, channels: Channels) -> Problem {
    let (channels, targets) = match pass {
        Pass::InputGradient => (channels.reversed(), rulebook.input()),
        _ => (channels, rulebook.output()),
    };
    let (offsets, rows) = (rulebook.offsets(), targets.planned_rows());
    Problem { pass, dtype, tf32: false, two_of_four: false, channels, offsets, rows }
}

/// The channels of one group.
fn share(what: &str, channels: usize, groups: usize) -> Result<usize> {
    check_channels(what, channels)?;
    require!(
        groups > 0 && channels.is_multiple_of(groups),
        "{what} has {channels} channels, which do not divide into {groups} groups"
    );
    Ok(channels / groups)
}

/// Checks the features that a pass multiplies by the weight.
fn check_operand(what: &str, features: &Tensor, sites: &Sites, problem: &Problem) -> Result<()> {
    check_factor(what, features.dtype())?;
    check_rows(what, features, sites)?;
    let (dtype, channels) = (problem.dtype, problem.channels.groups * problem.channels.input);
    require!(features.dtype() == dtype, "{what} is {} and the weight {dtype}; cast one", features.dtype());
    require!(
        features.columns() == channels,
        "{what} has {} channels; the weight needs {channels}",
        features.columns()
    );
    Ok(())
}
