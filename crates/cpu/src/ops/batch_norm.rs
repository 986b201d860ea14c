//! Batch norm and its gradient. Sums are kept in `f64`, and added in the order of their rows.

use sparsefold_core::{
    Call, Format, Result, Tensor,
    ops::{
        Tensors,
        batch_norm::{TrainBatchNorm, TrainBatchNormGradient},
    },
};

use super::Compute;
use crate::{
    floats::{CHUNK, add_to, load, store},
    memory::{filled, view, view_mut},
    threads::Team,
};

/// Room for a row of each of three matrices.
type Rows = [Vec<f32>; 3];

fn scratch(channels: usize) -> Result<Rows> {
    Ok([filled(0.0, channels)?, filled(0.0, channels)?, filled(0.0, channels)?])
}

/// For each channel, the sums of `a` and of `a * b`, where `read` leaves a row's `a` and `b` in its first two vectors.
fn sums(team: &Team, matrix: &Tensor, read: impl Fn(usize, &mut Rows) + Sync) -> Result<Vec<[f64; 2]>> {
    const ROWS_PER_TASK: usize = 2048;
    let (rows, channels) = (matrix.rows(), matrix.columns());
    let mut partials = filled([0.0; 2], rows.div_ceil(ROWS_PER_TASK) * channels)?;
    team.try_for_each(
        partials.chunks_exact_mut(channels).enumerate(),
        || scratch(channels),
        |values, (task, sums)| {
            for row in (task * ROWS_PER_TASK..rows).take(ROWS_PER_TASK) {
                read(row, values);
                for (sums, (&a, &b)) in sums.iter_mut().zip(values[0].iter().zip(&values[1])) {
                    *sums = [sums[0] + f64::from(a), sums[1] + f64::from(a) * f64::from(b)];
                }
            }
            Ok(())
        },
    )?;
    let total = |channel: usize| {
        partials
            .chunks_exact(channels)
            .fold([0.0; 2], |[a, b], part: &[[f64; 2]]| [a + part[channel][0], b + part[channel][1]])
    };
    Ok((0..channels).map(total).collect())
}

/// Writes each row of `output` from what `compute` leaves in its first vector.
fn write(team: &Team, output: &mut Tensor, compute: impl Fn(usize, &mut Rows) + Sync) -> Result<()> {
    let (dtype, channels) = (output.dtype(), output.columns());
    let (rows, row_bytes) = (CHUNK.div_ceil(channels), channels * dtype.size());
    let tasks = view_mut::<u8>(output).chunks_mut(rows * row_bytes).enumerate();
    team.try_for_each(
        tasks,
        || scratch(channels),
        |values, (task, bytes)| {
            for (row, bytes) in (task * rows..).zip(bytes.chunks_mut(row_bytes)) {
                compute(row, values);
                store(&values[0], dtype, bytes);
            }
            Ok(())
        },
    )
}

fn read_or(parameter: Option<&Tensor>, otherwise: f32, values: &mut [f32]) {
    match parameter {
        Some(parameter) => load(parameter, 0, values),
        None => values.fill(otherwise),
    }
}

fn set(parameter: &mut Tensor, values: impl Iterator<Item = f64>) {
    store(&Vec::from_iter(values.map(|value| value as f32)), parameter.dtype(), view_mut(parameter));
}

/// The four rows of the statistics.
fn split(statistics: &Tensor) -> [&[f32]; 4] {
    let channels = statistics.columns();
    std::array::from_fn(|row| &view::<f32>(statistics)[row * channels..][..channels])
}

fn read_gaps(input: &Tensor, row: usize, origins: &[f32], gaps: &mut [f32]) {
    load(input, row * gaps.len(), gaps);
    gaps.iter_mut().zip(origins).for_each(|(gap, origin)| *gap -= origin);
}

fn scale_and_shift(values: &mut [f32], scales: &[f32], biases: &[f32]) {
    values
        .iter_mut()
        .zip(scales.iter().zip(biases))
        .for_each(|(value, (scale, bias))| *value = *value * scale + bias);
}

impl Compute for TrainBatchNorm {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], [output, statistics]) = (call.inputs.required(), outputs.required());
        let [_, weight, bias, residual, mean, variance, batches] =
            std::array::from_fn(|number| call.inputs.optional(number));
        let (rows, channels) = (input.rows() as f64, input.columns());
        let [mut origins, mut weights, mut biases] = scratch(channels)?;
        // Measuring from the first row keeps a large mean from drowning the variance.
        load(input, 0, &mut origins);
        let totals = sums(team, input, |row, [gaps, same, _]| {
            read_gaps(input, row, &origins, gaps);
            same.copy_from_slice(gaps);
        })?;
        let means = totals.iter().zip(&origins).map(|([sum, _], &origin)| f64::from(origin) + sum / rows);
        let spreads = totals
            .iter()
            .map(|[sum, squares]| squares - sum * sum / rows)
            .map(|spread| if spread < 0.0 { 0.0 } else { spread });
        let inverses = spreads.clone().map(|spread| (spread / rows + f64::from(self.epsilon)).sqrt().recip());
        read_or(weight, 1.0, &mut weights);
        read_or(bias, 0.0, &mut biases);
        let scales = inverses.clone().zip(&weights).map(|(inverse, &weight)| inverse * f64::from(weight));
        set(
            statistics,
            means.clone().chain(inverses).chain(scales).chain(biases.iter().map(|&bias| bias.into())),
        );

        // The caller has promised that nothing else uses the running statistics.
        if let Some((mut mean, mut variance)) = mean.map(Tensor::share).zip(variance.map(Tensor::share)) {
            let mut blend = |running: &mut Tensor, new: &mut dyn Iterator<Item = f64>| {
                let (old, share) = (&mut weights, f64::from(self.momentum));
                load(running, 0, old);
                set(
                    running,
                    old.iter().zip(new).map(|(&old, new)| (1.0 - share) * f64::from(old) + share * new),
                );
            };
            blend(&mut mean, &mut { means });
            blend(&mut variance, &mut spreads.map(|spread| spread / (rows - 1.0).max(1.0)));
            if let Some([low, high]) = batches.map(Tensor::share).as_mut().map(view_mut::<u32>) {
                *low = low.wrapping_add(1);
                *high = high.wrapping_add((*low == 0).into());
            }
        }

        let [means, _, scales, biases] = split(statistics);
        write(team, output, |row, [values, terms, _]| {
            read_gaps(input, row, means, values);
            scale_and_shift(values, scales, biases);
            if let Some(residual) = residual {
                load(residual, row * channels, terms);
                add_to(values, terms);
            }
            if self.relu {
                values.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
            }
        })
    }
}

impl Compute for TrainBatchNormGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input, upstream, statistics], result) = (call.inputs.required(), call.inputs.optional(3));
        let (rows, channels, [means, inverses, scales, biases]) =
            (input.rows() as f64, input.columns(), split(statistics));
        // The largest value that rounds to zero.
        let zero = match input.dtype().format() {
            _ if result.is_some() => 0.0,
            Format::F16 => 2f32.powi(-25),
            Format::BF16 => f32::from_bits(1 << 15),
            Format::F32 | Format::I32 | Format::I8 => 0.0,
        };
        let read = |row: usize, [passed, gaps, results]: &mut Rows| {
            load(upstream, row * channels, passed);
            read_gaps(input, row, means, gaps);
            match result {
                _ if !self.relu => return,
                Some(output) => load(output, row * channels, results),
                None => {
                    results.copy_from_slice(gaps);
                    scale_and_shift(results, scales, biases);
                }
            }
            passed
                .iter_mut()
                .zip(results)
                .for_each(|(passed, result)| *passed = if *result <= zero { 0.0 } else { *passed });
        };
        let totals = sums(team, input, read)?;
        let products =
            totals.iter().zip(inverses).map(|([_, product], &inverse)| product * f64::from(inverse));
        let [_, weight, bias, residual] = outputs.slots();
        if let Some((weight, bias)) = weight.zip(bias) {
            set(weight, products.clone());
            set(bias, totals.iter().map(|[sum, _]| *sum));
        }
        if let Some(residual) = residual {
            write(team, residual, read)?;
        }
        let levels = Vec::from_iter(totals.iter().map(|[sum, _]| (sum / rows) as f32));
        let slopes = Vec::from_iter(
            products.zip(inverses).map(|(product, inverse)| (product / rows) as f32 * inverse),
        );
        write(team, outputs.result(), |row, values| {
            read(row, values);
            let [passed, gaps, _] = values;
            for (((passed, gap), (level, slope)), scale) in
                passed.iter_mut().zip(gaps).zip(levels.iter().zip(&slopes)).zip(scales)
            {
                *passed = (*passed - level - *gap * slope) * scale;
            }
        })
    }
}
