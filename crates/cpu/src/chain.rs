//! Chains of post-operations, applied to a block of rows at a time.

use std::{
    f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI},
    ops::Range,
};

use half::{bf16, f16};
use sparsefold_core::{DType, PostOp, Result, Tensor, before_store, invalid};

use crate::{
    affine::Affine,
    floats::{load, to_byte, widened},
    memory::prefetch_elements,
    simd::vectorized,
};

/// The values that pass through a chain together. They stay in the nearest cache from one step to the next.
pub const BATCH_VALUES: usize = 1024;

/// The steps before the store, in stages that each take one pass over the values.
#[derive(Default)]
pub struct Chain<'a>(Vec<Stage<'a>>);

enum Stage<'a> {
    /// Takes each value's bits for an `i32`, and converts that.
    Integers,
    Affine(Affine),
    Prelu(Vec<f32>),
    Other(PostOp<'a>),
}

/// Where the rows of some values lie in their tensor.
pub struct Rows<Start> {
    /// The distance between two rows. What lies between them may change.
    pub pitch: usize,
    /// The channels that each row has.
    pub channels: Range<usize>,
    /// The element at which the row with some number starts.
    pub start: Start,
}

impl<Start: Fn(usize) -> usize> Rows<Start> {
    /// Combines each value with the tensor's element at the same place.
    #[inline(always)]
    fn combine(
        &self,
        values: &mut [f32],
        tensor: &Tensor,
        scratch: &mut [f32],
        function: impl Fn(f32, f32) -> f32,
    ) {
        vectorized(
            #[inline(always)]
            || {
                for (number, row) in values.chunks_mut(self.pitch).enumerate() {
                    let terms = &mut scratch[..self.channels.len().min(row.len())];
                    load(tensor, (self.start)(number), terms);
                    row.iter_mut().zip(terms).for_each(|(value, term)| *value = function(*value, *term));
                }
            },
        )
    }
}

impl<'a> Chain<'a> {
    pub fn new(chain: &[PostOp<'a>]) -> Result<Self> {
        Self::of_all(before_store(chain))
    }

    /// The same chain for values that are the bits of `i32` sums.
    pub fn of_integers(mut self) -> Self {
        self.0.insert(0, Stage::Integers);
        self
    }

    fn of_all(mut rest: &[PostOp<'a>]) -> Result<Self> {
        let mut steps = Vec::new();
        while let [first, others @ ..] = rest {
            let (step, later) = match Affine::take(rest)? {
                Some((affine, later)) => (Stage::Affine(affine), later),
                None => match first {
                    PostOp::Prelu(slopes) => (Stage::Prelu(widened(slopes)?), others),
                    _ => (Stage::Other(*first), others),
                },
            };
            steps.push(step);
            rest = later;
        }
        Ok(Self(steps))
    }

    /// Whether any step tells the channels apart.
    pub fn has_channels(&self) -> bool {
        self.0.iter().any(|stage| matches!(stage, Stage::Affine(_) | Stage::Prelu(_)))
    }

    /// Starts to fetch `len` elements, from number `start` on, of each tensor that a step reads beside the values.
    pub fn prefetch(&self, start: usize, len: usize) {
        for stage in &self.0 {
            if let Stage::Other(
                PostOp::Residual(tensor) | PostOp::ScaledResidual(tensor, _) | PostOp::Product(tensor),
            ) = stage
            {
                prefetch_elements(tensor, start, len);
            }
        }
    }

    /// Changes the values, with `scratch` for one of their rows.
    pub fn apply(
        &self,
        rows: &Rows<impl Fn(usize) -> usize>,
        values: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        let Rows { pitch, ref channels, .. } = *rows;
        for step in &self.0 {
            let step = match step {
                Stage::Integers => {
                    vectorized(|| change(values, |bits| bits.to_bits().cast_signed() as f32));
                    continue;
                }
                Stage::Affine(affine) => {
                    vectorized(
                        #[inline(always)]
                        || affine.apply(channels.clone(), pitch, values),
                    );
                    continue;
                }
                Stage::Prelu(slopes) => {
                    for row in values.chunks_mut(pitch) {
                        for (x, slope) in row.iter_mut().zip(&slopes[channels.clone()]) {
                            *x = if *x < 0.0 { *x * slope } else { *x };
                        }
                    }
                    continue;
                }
                Stage::Other(step) => step,
            };
            match *step {
                PostOp::Multiply(factor) => vectorized(|| change(values, |x| x * factor)),
                PostOp::Residual(tensor) => rows.combine(values, tensor, scratch, |x, term| x + term),
                PostOp::ScaledResidual(tensor, factor) => {
                    rows.combine(values, tensor, scratch, |x, term| x + factor * term)
                }
                PostOp::Product(tensor) => rows.combine(values, tensor, scratch, |x, factor| x * factor),
                PostOp::Relu => change(values, |x| if x < 0.0 { 0.0 } else { x }),
                PostOp::LeakyRelu(slope) => change(values, |x| if x < 0.0 { x * slope } else { x }),
                PostOp::Gelu => change(values, |x| 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2))),
                PostOp::GeluTanh => change(values, |x| x * gelu_gate(x)),
                PostOp::Silu => change(values, |x| x * sigmoid(x)),
                PostOp::Sigmoid => change(values, sigmoid),
                PostOp::Elu(alpha) => change(values, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
                PostOp::Tanh => change(values, f32::tanh),
                PostOp::Clamp(low, high) => change(values, |x| x.clamp(low, high)),
                PostOp::Cast(DType::F32) => {}
                PostOp::Cast(DType::F16) => change(values, |x| f16::from_f32(x).into()),
                PostOp::Cast(DType::BF16) => change(values, |x| bf16::from_f32(x).into()),
                PostOp::Cast(DType::I8) => change(values, |x| to_byte(x).into()),
                _ => return Err(invalid!("the CPU does not compute {step:?}")),
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn change(values: &mut [f32], function: impl Fn(f32) -> f32) {
    values.iter_mut().for_each(|value| *value = function(*value));
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// What the tanh form of GELU multiplies by: `(1 + tanh(u)) / 2`, which is `sigmoid(2 u)`.
fn gelu_gate(x: f32) -> f32 {
    sigmoid(TWICE_ROOT * x * (1.0 + CUBIC * x * x))
}

const TWICE_ROOT: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f32 = 0.044715;

/// A chain taken a step at a time, so that gradients can pass back through it.
pub struct Derivative<'a>(Vec<(PostOp<'a>, Chain<'a>)>);

impl<'a> Derivative<'a> {
    pub fn new(chain: &[PostOp<'a>]) -> Result<Self> {
        chain.iter().map(|&step| Ok((step, Chain::of_all(&[step])?))).collect::<Result<_>>().map(Self)
    }

    pub fn has_channels(&self) -> bool {
        self.0.iter().any(|(_, chain)| chain.has_channels())
    }

    /// Turns the gradients of the chain's results into those of `values`, which it spoils. `scratch` is twice as long.
    pub fn pass_back(
        &self,
        rows: &Rows<impl Fn(usize) -> usize>,
        values: &mut [f32],
        gradients: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        let (slopes, scratch) = scratch.split_at_mut(values.len());
        for (step, chain) in &self.0 {
            slopes.copy_from_slice(values);
            match *step {
                PostOp::Bias(_) | PostOp::Residual(_) | PostOp::ScaledResidual(..) | PostOp::Cast(_) => {
                    slopes.fill(1.0)
                }
                // A step that only multiplies turns one into its slope.
                PostOp::Scale(_) | PostOp::Normalize(..) | PostOp::Multiply(_) | PostOp::Product(_) => {
                    slopes.fill(1.0);
                    chain.apply(rows, slopes, scratch)?;
                }
                PostOp::Prelu(_) => {
                    slopes.fill(-1.0);
                    chain.apply(rows, slopes, scratch)?;
                    slopes
                        .iter_mut()
                        .zip(&*values)
                        .for_each(|(slope, &x)| *slope = if x > 0.0 { 1.0 } else { -*slope });
                }
                PostOp::Relu => change(slopes, |x| if x <= 0.0 { 0.0 } else { 1.0 }),
                PostOp::LeakyRelu(slope) => change(slopes, |x| if x > 0.0 { 1.0 } else { slope }),
                PostOp::Gelu => change(slopes, |x| {
                    0.5 * (1.0 + libm::erff(x * FRAC_1_SQRT_2)) + 0.25 * TWICE_ROOT * x * (-0.5 * x * x).exp()
                }),
                PostOp::GeluTanh => change(slopes, |x| {
                    let gate = gelu_gate(x);
                    gate + gate * (1.0 - gate) * x * TWICE_ROOT * (1.0 + 3.0 * CUBIC * x * x)
                }),
                PostOp::Silu => change(slopes, |x| sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)))),
                PostOp::Sigmoid => change(slopes, |x| sigmoid(x) * (1.0 - sigmoid(x))),
                PostOp::Elu(alpha) => change(slopes, |x| if x <= 0.0 { alpha * x.exp() } else { 1.0 }),
                PostOp::Tanh => change(slopes, |x| 1.0 - x.tanh().powi(2)),
                PostOp::Clamp(low, high) => change(slopes, |x| f32::from(x >= low && x <= high)),
                _ => return Err(invalid!("the CPU does not differentiate {step:?}")),
            }
            // Where a step is flat, not even an infinite gradient passes.
            for (gradient, &slope) in gradients.iter_mut().zip(&*slopes) {
                *gradient = if slope == 0.0 { 0.0 } else { slope * *gradient };
            }
            chain.apply(rows, values, scratch)?;
        }
        Ok(())
    }
}
