//! Chains of post-operations, applied to a block of rows at a time.

use std::{
    f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI},
    ops::Range,
};

use half::{bf16, f16};
use sparsefold_core::{DType, PostOp, Result, Tensor, before_store, invalid};

use crate::{
    affine::Affine,
    floats::{CHUNK, load, store, to_byte},
    memory::{filled, prefer_huge_pages, view_mut},
    threads::Team,
};

/// The values that pass through a chain together. They stay in the nearest cache from one step to the next.
pub const BATCH_VALUES: usize = 1024;

/// The steps before the store.
#[derive(Default)]
pub struct Chain<'a>(Vec<Step<'a>>);

enum Step<'a> {
    Affine(Affine),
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

impl<'a> Chain<'a> {
    pub fn new(chain: &[PostOp<'a>]) -> Result<Self> {
        let (mut steps, mut rest) = (Vec::new(), before_store(chain));
        while let [first, others @ ..] = rest {
            let (step, later) = match Affine::take(rest)? {
                Some((affine, later)) => (Step::Affine(affine), later),
                None => (Step::Other(*first), others),
            };
            steps.push(step);
            rest = later;
        }
        Ok(Self(steps))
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
        for step in &self.0 {
            let step = match step {
                Step::Affine(affine) => {
                    affine.apply(channels.clone(), pitch, values);
                    continue;
                }
                Step::Other(step) => step,
            };
            match *step {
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
    let by_channel = chain.0.iter().any(|step| matches!(step, Step::Affine(_)));
    let channels = if by_channel { output.shape().last().copied().unwrap_or(1) } else { BATCH_VALUES };
    let batch = BATCH_VALUES.next_multiple_of(channels);
    let share = CHUNK.next_multiple_of(batch);
    prefer_huge_pages(output);
    let tasks = view_mut::<u8>(output).chunks_mut(share * dtype.size()).enumerate();
    let scratch = || filled(0.0, batch + channels);
    team.try_for_each(tasks, scratch, |scratch, (task, bytes)| {
        for (first, bytes) in (task * share..).step_by(batch).zip(bytes.chunks_mut(batch * dtype.size())) {
            let (values, scratch) = scratch.split_at_mut(bytes.len() / dtype.size());
            let rows = Rows { pitch: channels, channels: 0..channels, start: |row| first + row * channels };
            load(input, first, values);
            chain.apply(&rows, values, scratch)?;
            store(values, dtype, bytes);
        }
        Ok(())
    })
}
