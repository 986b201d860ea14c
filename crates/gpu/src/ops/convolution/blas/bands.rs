//! How a map's pairs are cut up so that the library's products are few and fit the workspace.
//!
//! A *band* is a range of targets, in whole blocks of the pair lists. Within it, consecutive offsets form a
//! *batch*, in which each has as many *slots* as the fullest has pairs.

use std::ops::Range;

use sparsefold_core::{Policy, Problem, Result, invalid};

use super::MOST_WORKSPACE;
use crate::constants;

/// The targets whose pairs are counted together.
pub(super) const BLOCK: usize = (constants::RUN * constants::THREADS) as usize;

const USUAL_LIMIT: usize = 256 << 20;
/// Kernels count a band's elements in 31 bits.
const MOST_BYTES: usize = 8 << 30;
/// Padding a batch with about this many bytes takes as long as launching another.
const LAUNCH_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct Batch {
    pub(super) offsets: Range<usize>,
    /// The slots of each offset.
    pub(super) height: usize,
}

impl Batch {
    pub(super) fn slots(&self) -> usize {
        self.offsets.len() * self.height
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Band {
    pub(super) blocks: Range<usize>,
    pub(super) batches: Vec<Batch>,
}

impl Band {
    pub(super) fn slots(&self) -> usize {
        self.batches.iter().map(Batch::slots).sum()
    }
}

/// The memory that a band may take.
pub(super) struct Budget {
    bytes: usize,
    /// A gathered row and its product.
    slot_bytes: usize,
    offsets: usize,
}

impl Budget {
    /// None if the policy leaves no room for a block in which every target has every offset.
    pub(super) fn new(policy: &Policy, problem: &Problem) -> Option<Self> {
        let Problem { dtype, channels, offsets, rows, .. } = *problem;
        let slot_bytes = channels.input * dtype.size() + channels.output * size_of::<f32>();
        let least = (offsets * rows.min(BLOCK)).checked_mul(slot_bytes + size_of::<u32>())?;
        let bytes =
            policy.workspace_limit.unwrap_or(USUAL_LIMIT).saturating_sub(MOST_WORKSPACE).min(MOST_BYTES);
        (least <= bytes).then_some(Self { bytes, slot_bytes, offsets })
    }

    pub(super) fn of(policy: &Policy, problem: &Problem) -> Result<Self> {
        Self::new(policy, problem)
            .ok_or_else(|| invalid!("BLAS needs more room for {problem}; raise workspace_limit"))
    }

    /// The bands of a map's `rows` targets. An offset's pairs in a block start at `starts[offset * stride + block]`.
    pub(super) fn bands(&self, starts: &[u32], stride: usize, rows: usize) -> Vec<Band> {
        let band = |blocks: Range<usize>| {
            let pairs = |offset| {
                (starts[offset * stride + blocks.end] - starts[offset * stride + blocks.start]) as usize
            };
            Band { batches: self.batches((0..self.offsets).map(pairs)), blocks }
        };
        let fits = |band: &Band| {
            let targets = (band.blocks.end * BLOCK).min(rows) - band.blocks.start * BLOCK;
            band.slots() * self.slot_bytes + self.offsets * targets * size_of::<u32>() <= self.bytes
        };
        let mut bands: Vec<Band> = Vec::new();
        for end in 1..=rows.div_ceil(BLOCK) {
            match bands.last().map(|last| band(last.blocks.start..end)).filter(fits) {
                Some(longer) => _ = bands.splice(bands.len() - 1.., [longer]),
                None => bands.push(band(end - 1..end)),
            }
        }
        bands
    }

    fn batches(&self, counts: impl Iterator<Item = usize>) -> Vec<Batch> {
        let mut batches: Vec<Batch> = Vec::new();
        for (offset, pairs) in counts.enumerate().filter(|&(_, pairs)| pairs > 0) {
            if let Some(last) = batches.last_mut() {
                let joined =
                    Batch { offsets: last.offsets.start..offset + 1, height: last.height.max(pairs) };
                if (joined.slots() - last.slots() - pairs) * self.slot_bytes <= LAUNCH_BYTES {
                    *last = joined;
                    continue;
                }
            }
            batches.push(Batch { offsets: offset..offset + 1, height: pairs });
        }
        batches
    }
}

/// The most that a pass with so many targets holds at once.
pub(crate) fn workspace(policy: &Policy, problem: &Problem, rows: usize) -> Result<usize> {
    let Budget { bytes, slot_bytes, offsets } = Budget::of(policy, problem)?;
    Ok(bytes.min((offsets * rows).saturating_mul(slot_bytes + size_of::<u32>())) + MOST_WORKSPACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_share_a_batch_unless_the_padding_costs_more_than_a_launch() {
        let budget = Budget { bytes: 0, slot_bytes: LAUNCH_BYTES / 100, offsets: 7 };
        let batches = budget.batches([0, 50, 0, 60, 1000, 70, 0].into_iter());
        let expected = [(1..4, 60), (4..5, 1000), (5..6, 70)];
        assert_eq!(batches, expected.map(|(offsets, height)| Batch { offsets, height }));
    }

    #[test]
    fn bands_cover_every_block_and_stay_within_the_budget() {
        let budget = Budget { bytes: 3 * BLOCK * 4 + 3000, slot_bytes: 10, offsets: 1 };
        let bands = budget.bands(&[0, 100, 200, 300, 1100, 1100, 1100, 1100, 1100], 8, 7 * BLOCK + 1);
        let parts = Vec::from_iter(bands.iter().map(|band| (band.blocks.clone(), band.slots())));
        assert_eq!(parts, [(0..3, 300), (3..5, 800), (5..8, 0)]);
    }
}
