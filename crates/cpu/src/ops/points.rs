//! From points to voxels and back.

use sparsefold_core::{
    Call, Pooling, Result, Tensor,
    ops::{
        Tensors,
        points::{Corners, Interpolate, Splat, SplatGradient},
    },
};

use super::Compute;
use crate::{
    batches::write_batches,
    floats::{CHUNK, load, store},
    memory::{filled, view, view_mut},
    threads::Team,
};

impl Compute for Corners {
    fn compute(&self, _: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([points], [weights, coords]) = (call.inputs.required(), outputs.required());
        let (width, corners) = (points.columns(), weights.columns());
        let results =
            view_mut::<f32>(weights).iter_mut().zip(view_mut::<i32>(coords).chunks_exact_mut(width));
        for (number, (weight, coords)) in results.enumerate() {
            let point = &view::<f32>(points)[number / corners * width..][..width];
            if !point.iter().all(|position| position.abs() < i32::MAX as f32) {
                *weight = 0.0;
                coords.fill(-1);
                continue;
            }
            (*weight, coords[0]) = (1.0, point[0].floor() as i32);
            for column in 1..width {
                let (is_above, below) = (number >> (width - 1 - column) & 1 == 1, point[column].floor());
                coords[column] = below as i32 + i32::from(is_above);
                *weight *= if is_above { point[column] - below } else { 1.0 - (point[column] - below) };
            }
        }
        Ok(())
    }
}

/// The rows and weights that join points to voxels. An *entry* is a place in either.
struct Links<'a> {
    rows: &'a [u32],
    weights: Option<&'a [f32]>,
    corners: usize,
}

impl<'a> Links<'a> {
    fn of(call: &Call<'a>) -> Self {
        let [_, rows] = call.inputs.required();
        Self { rows: view(rows), weights: call.inputs.optional(2).map(view), corners: rows.columns() }
    }

    fn weight(&self, entry: usize) -> f32 {
        self.weights.map_or(1.0, |weights| weights[entry])
    }

    /// The entries that name each voxel, in their order, and where each voxel's start.
    fn by_voxel(&self, voxels: usize) -> Result<(Vec<u32>, Vec<u32>)> {
        let named = || {
            (0..self.rows.len())
                .map(|entry| (entry, self.rows[entry] as usize))
                .filter(|&(_, voxel)| voxel < voxels)
        };
        let mut starts = filled(0u32, voxels + 1)?;
        named().for_each(|(_, voxel)| starts[voxel] += 1);
        (1..=voxels).for_each(|voxel| starts[voxel] += starts[voxel - 1]);
        let mut entries = filled(0, starts[voxels] as usize)?;
        for (entry, voxel) in named().rev() {
            starts[voxel] -= 1;
            entries[starts[voxel] as usize] = entry as u32;
        }
        Ok((entries, starts))
    }
}

/// Gives each point its share of its voxels' values, as `pooling` and its tallies have it.
fn interpolate(team: &Team, call: &Call<'_>, pooling: Pooling, output: &mut Tensor) -> Result<()> {
    let ([input], links, channels) = (call.inputs.required(), Links::of(call), output.columns());
    let tallies = call.inputs.optional(3).map(view::<i32>);
    write_batches(team, channels, 1, output, |batch, values, scratch| {
        values.fill(0.0);
        for (point, sums) in (batch.first / channels..).zip(values.chunks_exact_mut(channels)) {
            for entry in point * links.corners..(point + 1) * links.corners {
                let (voxel, weight, terms) =
                    (links.rows[entry] as usize, links.weight(entry), &mut scratch[..channels]);
                if voxel >= input.rows() {
                    continue;
                }
                load(input, voxel * channels, terms);
                for (term, &tally) in
                    terms.iter_mut().zip(tallies.map_or(&[][..], |tallies| &tallies[voxel * channels..]))
                {
                    *term = if !pooling.takes_maximum() {
                        *term / tally as f32
                    } else if tally == entry as i32 {
                        *term
                    } else {
                        0.0
                    };
                }
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * *term);
            }
        }
        Ok(())
    })
}

impl Compute for Interpolate {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        interpolate(team, call, Pooling::Sum, outputs.result())
    }
}

impl Compute for SplatGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        interpolate(team, call, self.0.pooling, outputs.result())
    }
}

impl Compute for Splat {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], links, [Some(output), tallies]) =
            (call.inputs.required(), Links::of(call), outputs.slots())
        else {
            unreachable!("the definition describes the result")
        };
        let ((entries, starts), pooling) = (links.by_voxel(self.voxels)?, self.pooling);
        let (channels, dtype, share) = (input.columns(), input.dtype(), CHUNK.div_ceil(input.columns()));
        let mut tallies = tallies.map(|tallies| view_mut::<i32>(tallies).chunks_mut(share * channels));
        let parts = view_mut::<u8>(output).chunks_mut(share * channels * dtype.size());
        let tasks = Vec::from_iter(parts.map(|bytes| (bytes, tallies.as_mut().and_then(Iterator::next))));
        let scratch = || Ok((filled(0.0, channels)?, filled(0.0, channels)?, filled(0, channels)?));
        team.try_for_each(
            tasks.into_iter().enumerate(),
            scratch,
            |(results, terms, own), (task, (bytes, mut tallies))| {
                for (row, bytes) in bytes.chunks_exact_mut(channels * dtype.size()).enumerate() {
                    let entries = &entries
                        [starts[task * share + row] as usize..starts[task * share + row + 1] as usize];
                    results.fill(0.0);
                    own.fill(if pooling.takes_maximum() { -1 } else { entries.len() as i32 });
                    for &entry in entries {
                        load(input, entry as usize / links.corners * channels, terms);
                        let terms = terms.iter().map(|term| term * links.weight(entry as usize));
                        for ((result, tally), term) in results.iter_mut().zip(own.iter_mut()).zip(terms) {
                            if !pooling.takes_maximum() {
                                *result += term;
                            } else if term > *result
                                || term.is_nan()
                                || (*tally < 0 && (pooling == Pooling::Max || term == *result))
                            {
                                (*result, *tally) = (term, entry as i32);
                            }
                        }
                    }
                    if pooling == Pooling::Average {
                        results.iter_mut().for_each(|result| *result /= entries.len().max(1) as f32);
                    }
                    store(results, dtype, bytes);
                    tallies
                        .iter_mut()
                        .for_each(|tallies| tallies[row * channels..][..channels].copy_from_slice(own));
                }
                Ok(())
            },
        )
    }
}
