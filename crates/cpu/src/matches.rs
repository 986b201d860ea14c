//! Joins a line of targets with a line of sources, along the last axis.
//!
//! Positions are compared on the finer of the two grids, which needs no division under either rule.

use std::ops::Range;

use sparsefold_core::{Axis, Result, Rule};

use crate::{
    index::seek,
    memory::filled,
    pairs::{BLOCK_ROWS, Pair},
};

/// The longest stretch of a line that is looked up directly. Its table fits the first-level cache.
const STRETCH: usize = 4096;

/// For each tap of the last axis, the targets of a block that find a source, with that source's rank.
pub struct Matches {
    rule: Rule,
    source_scale: i64,
    target_scale: i64,
    /// The distance from a target to its first source, and from one of its sources to the next.
    shift: i64,
    dilation: i64,
    /// The taps are in the order of their sources' positions, which [`Rule::Transposed`] reverses.
    found: Vec<Found>,
    /// By position modulo [`STRETCH`], a rank that has such a position. It is never cleared, because the
    /// ranks that other lines left in it are outside this line's.
    table: [u32; STRETCH],
}

#[derive(Clone)]
struct Found {
    len: usize,
    pairs: [Pair; BLOCK_ROWS],
}

impl Found {
    /// Whether a neighbour exists is unpredictable, so its pair is written either way.
    #[inline]
    fn push_if(&mut self, exists: bool, pair: Pair) {
        self.pairs[self.len % BLOCK_ROWS] = pair;
        self.len += usize::from(exists);
    }
}

impl Matches {
    pub fn new(axis: Axis, rule: Rule) -> Result<Self> {
        let [stride, dilation] = [axis.stride, axis.dilation].map(i64::from);
        let (source_scale, target_scale) = if rule == Rule::Strided { (1, stride) } else { (stride, 1) };
        let found = filled(Found { len: 0, pairs: [Pair::default(); BLOCK_ROWS] }, axis.kernel as usize)?;
        Ok(Self { rule, source_scale, target_scale, shift: 0, dilation, found, table: [u32::MAX; STRETCH] })
    }

    /// Forgets the matches, and looks for those of the taps from this one on.
    pub fn start_at(&mut self, axis: Axis, tap: i32) {
        self.found.iter_mut().for_each(|found| found.len = 0);
        let distance = i64::from(tap) * self.dilation - i64::from(axis.padding);
        self.shift = if self.rule == Rule::Strided { distance } else { -distance - axis.span() };
    }

    pub fn taps(&self) -> usize {
        self.found.len()
    }

    pub fn of(&self, tap: usize) -> &[Pair] {
        let found = &self.found[if self.rule == Rule::Strided { tap } else { self.taps() - 1 - tap }];
        &found.pairs[..found.len]
    }

    /// Matches targets of one line, which start at `first_slot`, with the source line that has `ranks`.
    /// Neither is empty.
    pub fn join(&mut self, targets: &[i32], first_slot: usize, positions: &[i32], ranks: Range<usize>) {
        let Self { source_scale, target_scale, shift, dilation, .. } = *self;
        let scaled = |position: i32| i64::from(position) * source_scale;
        let first_wanted = |target: i32| i64::from(target) * target_scale + shift;
        let (slots, sources) = (first_slot as u32.., &positions[ranks.clone()]);

        let last_wanted = first_wanted(targets[targets.len() - 1]) + (self.taps() as i64 - 1) * dilation;
        let low = first_wanted(targets[0]).min(scaled(sources[0]));
        let high = last_wanted.max(scaled(sources[sources.len() - 1]));
        // Entering a source costs much less than a search, but a crowded line would be entered for every block.
        if high.abs_diff(low) < STRETCH as u64 && sources.len() <= 32 * targets.len() {
            let (start, len) = (ranks.start as u32, ranks.len() as u32);
            for (&position, rank) in sources.iter().zip(start..start + len).rev() {
                self.table[scaled(position) as usize % STRETCH] = rank;
            }
            for (&target, slot) in targets.iter().zip(slots) {
                let mut wanted = first_wanted(target);
                for found in &mut self.found {
                    let source = self.table[wanted as usize % STRETCH];
                    found.push_if(source.wrapping_sub(start) < len, Pair { slot, source });
                    wanted += dilation;
                }
            }
            return;
        }

        let mut first = 0;
        for (&target, slot) in targets.iter().zip(slots) {
            let mut wanted = first_wanted(target);
            first = seek(sources, first, |&position| scaled(position) < wanted);
            let mut at = first;
            for found in &mut self.found {
                at = seek(sources, at, |&position| scaled(position) < wanted);
                let exists = sources.get(at).is_some_and(|&position| scaled(position) == wanted);
                found.push_if(exists, Pair { slot, source: (ranks.start + at) as u32 });
                wanted += dilation;
            }
        }
    }
}
