//! Reductions over many rows: global pooling, its gradient, and the gradient of a bias.

use sparsefold_core::{
    Call, Pooling, Result, Sites,
    ops::{
        Tensors,
        global_pool::{GlobalPool, GlobalPoolGradient, SumRows},
    },
};

use super::{Compute, pool::larger};
use crate::{
    floats::{load, store, write_rows},
    memory::{filled, view, view_mut},
    threads::Team,
};

/// Each row's sample, or `None` if it lies outside the batch.
pub(super) fn samples(sites: &Sites) -> impl Iterator<Item = Option<usize>> {
    let grid = sites.grid();
    let indices = view::<i32>(sites.coords()).iter().step_by(1 + grid.axes());
    indices.map(|&index| (0..grid.batch() as i32).contains(&index).then_some(index as usize))
}

/// The number of rows in each sample.
pub(super) fn counts(sites: &Sites) -> Result<Vec<u32>> {
    let mut counts = filled(0, sites.grid().batch() as usize)?;
    samples(sites).flatten().for_each(|sample| counts[sample] += 1);
    Ok(counts)
}

fn add_wide(sums: &mut [f64], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value));
}

impl Compute for SumRows {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        const ROWS_PER_TASK: usize = 4096;
        let ([upstream], output) = (call.inputs.required(), outputs.result());
        let (rows, columns) = (upstream.rows(), output.len());
        let mut partial = filled(0.0, rows.div_ceil(ROWS_PER_TASK) * columns)?;
        let tasks = partial.chunks_exact_mut(columns).enumerate();
        team.try_for_each(
            tasks,
            || filled(0.0, columns),
            |values, (task, sums)| {
                for row in (task * ROWS_PER_TASK..rows).take(ROWS_PER_TASK) {
                    load(upstream, row * columns, values);
                    add_wide(sums, values);
                }
                Ok(())
            },
        )?;
        write_rows(team, 1, output, |column, sum| {
            sum[0] = partial.chunks_exact(columns).fold(0.0, |sum, sums| sum + sums[column]) as f32;
        })
    }
}

impl Compute for GlobalPool {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], sites, pooling, output) =
            (call.inputs.required(), call.inputs.sites[0], self.pooling, outputs.result());
        let (columns, counts) = (output.columns(), counts(sites)?);
        let start = if pooling == Pooling::Max { f64::NEG_INFINITY } else { 0.0 };
        let (mut results, mut values) = (filled(start, output.len())?, filled(0.0, columns)?);
        for (row, sample) in samples(sites).enumerate() {
            let Some(sample) = sample else { continue };
            let results = &mut results[sample * columns..];
            load(input, row * columns, &mut values);
            if !pooling.takes_maximum() {
                add_wide(results, &values);
            } else {
                for (most, &value) in results.iter_mut().zip(&values) {
                    *most = larger(*most as f32, value).into();
                }
            }
        }
        write_rows(team, columns, output, |sample, values| {
            let divisor = if pooling == Pooling::Average { counts[sample].into() } else { 1.0 };
            for (value, result) in values.iter_mut().zip(&results[sample * columns..]) {
                *value = if counts[sample] == 0 { 0.0 } else { (result / divisor) as f32 };
            }
        })
    }
}

impl Compute for GlobalPoolGradient {
    fn compute(&self, _: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input, pooled, upstream], sites, output) =
            (call.inputs.required(), call.inputs.sites[0], outputs.result());
        let (columns, dtype, counts) = (output.columns(), output.dtype(), counts(sites)?);
        let (mut values, mut gradients) = (filled(0.0, columns)?, filled(0.0, columns)?);
        // A maximum whose gradient a row has taken becomes NaN, which equals no later row.
        let mut unclaimed = filled(0.0, pooled.len())?;
        load(pooled, 0, &mut unclaimed);
        let rows = view_mut::<u8>(output).chunks_exact_mut(columns * dtype.size());
        for (row, (sample, bytes)) in samples(sites).zip(rows).enumerate() {
            let Some(sample) = sample else {
                bytes.fill(0);
                continue;
            };
            load(upstream, sample * columns, &mut gradients);
            if self.0.pooling == Pooling::Average {
                gradients.iter_mut().for_each(|gradient| *gradient /= counts[sample] as f32);
            } else if self.0.pooling.takes_maximum() {
                load(input, row * columns, &mut values);
                let maxima = &mut unclaimed[sample * columns..];
                for (gradient, (value, most)) in gradients.iter_mut().zip(values.iter().zip(maxima)) {
                    if value == most { *most = f32::NAN } else { *gradient = 0.0 }
                }
            }
            store(&gradients, dtype, bytes);
        }
        Ok(())
    }
}
