//! Chains of post-operations, applied to a block of rows at a time.

use std::{
    f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI},
    ops::Range,
};

use half::{bf16, f16};
use sparsefold_core::{DType, PostOp, Result, Tensor, before_store, invalid};

use crate::{
    floats::{CHUNK, add_to, load, store, to_byte},
    memory::{filled, view_mut},
    threads::Team,
};

/// The steps before the store, each with its tensor as `f32` if that has a value for each channel.
#[derive(Default)]
pub struct Chain<'a>(Vec<(PostOp<'a>, Vec<f32>)>);

/// Where the rows of some values lie in their tensor.
pub struct Rows<Start> {
    /// The distance between two rows. What lies between them may change.
    pub pitch: usize,
    /// The channels that each row has.
    pub channels: Range<usize>,
    /// The element at which the row with some number starts.
    pub start: Start,
}

impl<'a> Chain<'a> {
    pub fn new(chain: &[PostOp<'a>]) -> Result<Self> {
        let prepare = |&step: &PostOp<'a>| {
            let (PostOp::Bias(tensor) | PostOp::Scale(tensor) | PostOp::Normalize(tensor, _)) = step else {
                return Ok((step, Vec::new()));
            };
            let mut values = filled(0.0, tensor.len())?;
            load(tensor, 0, &mut values);
            let PostOp::Normalize(_, epsilon) = step else { return Ok((step, values)) };
            values.iter_mut().for_each(|variance| *variance = (*variance + epsilon).sqrt().recip());
            Ok((PostOp::Scale(tensor), values))
        };
        before_store(chain).iter().map(prepare).collect::<Result<_>>().map(Self)
    }

    /// Changes the values, with `scratch` for one of their rows.
    pub fn apply(
        &self,
        rows: &Rows<impl Fn(usize) -> usize>,
        values: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        let Rows { pitch, ref channels, ref start } = *rows;
        let mut add_residual = |values: &mut [f32], residual, factor: f32| {
            for (number, row) in values.chunks_mut(pitch).enumerate() {
                let terms = &mut scratch[..channels.len().min(row.len())];
                load(residual, start(number), terms);
                row.iter_mut().zip(terms).for_each(|(value, term)| *value += factor * *term);
            }
        };
        for (step, per_channel) in &self.0 {
            let own = per_channel.get(channels.clone()).unwrap_or_default();
            match *step {
                PostOp::Bias(_) => values.chunks_mut(pitch).for_each(|row| add_to(row, own)),
                PostOp::Scale(_) => values
                    .chunks_mut(pitch)
                    .for_each(|row| row.iter_mut().zip(own).for_each(|(x, by)| *x *= by)),
                PostOp::Multiply(factor) => change(values, |x| x * factor),
                PostOp::Residual(tensor) => add_residual(values, tensor, 1.0),
                PostOp::ScaledResidual(tensor, factor) => add_residual(values, tensor, factor),
                PostOp::Relu => change(values, |x| if x < 0.0 { 0.0 } else { x }),
                PostOp::LeakyRelu(slope) => change(values, |x| if x < 0.0 { x * slope } else { x }),
                PostOp::Gelu => change(values, |x| 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2))),
                // `(1 + tanh(u)) / 2` is `sigmoid(2 u)`.
                PostOp::GeluTanh => {
                    let twice_root = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                    change(values, |x| x * sigmoid(twice_root * x * (1.0 + 0.044715 * x * x)));
                }
                PostOp::Silu => change(values, |x| x * sigmoid(x)),
                PostOp::Sigmoid => change(values, sigmoid),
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

pub fn apply(team: &Team, input: &Tensor, chain: &[PostOp<'_>], output: &mut Tensor) -> Result<()> {
    let (chain, dtype) = (Chain::new(chain)?, output.dtype());
    // Unless a step tells channels apart, rows of any length will do, and the last may be short.
    let by_channel = chain.0.iter().any(|(_, per_channel)| !per_channel.is_empty());
    let channels = if by_channel { output.shape().last().copied().unwrap_or(1) } else { 1024 };
    let share = CHUNK.next_multiple_of(channels).min(output.len());
    let tasks = view_mut::<u8>(output).chunks_mut(share * dtype.size()).enumerate();
    let scratch = || filled(0.0, share + channels);
    team.try_for_each(tasks, scratch, |scratch, (task, bytes)| {
        let (values, scratch) = scratch.split_at_mut(bytes.len() / dtype.size());
        let rows =
            Rows { pitch: channels, channels: 0..channels, start: |row| task * share + row * channels };
        load(input, task * share, values);
        chain.apply(&rows, values, scratch)?;
        store(values, dtype, bytes);
        Ok(())
    })
}
