//! A map as lists of pairs: one list for each block of targets and each offset.
//!
//! Blocks follow the targets' ranks, not their rows, so a block's sources lie close together in space and
//! are read from the cache. Both rules keep the order of coords, which lets one pass along the sorted
//! sources serve a whole block.

use std::{ops::Range, sync::Arc};

use sparsefold_core::{Map, Result, Rulebook, Tensor};

use crate::{
    index::{Index, seek},
    matches::Matches,
    memory::{collect, filled, push, reserve, view_mut},
    threads::Team,
};

/// The targets in a block.
pub const BLOCK_ROWS: usize = 256;

/// The pairs that a kernel may see past the end of a list.
pub const OUTLOOK: usize = 4;

/// A target, by its place in its block, and the source row that it reads.
#[derive(Clone, Copy, Default)]
pub struct Pair {
    pub slot: u32,
    pub source: u32,
}

/// One block's pairs, by offset.
#[derive(Clone, Default)]
struct Lists {
    /// The offsets that have pairs, in ascending order, each with the place of its pairs.
    spans: Vec<(usize, Range<usize>)>,
    /// The lists one after another, and then [`OUTLOOK`] copies of the last pair, if there is one.
    pairs: Vec<Pair>,
}

/// All the pairs of a map. Kernels rely on each slot being within its block and each source being a row.
pub struct Pairs {
    targets: Arc<Index>,
    blocks: Vec<Lists>,
}

/// The pairs of [`Duplicates::Gathered`], as their own type among a map's derived values.
struct Gathered(Arc<Pairs>);

/// How rows that share a site are joined.
#[derive(Clone, Copy, PartialEq)]
enum Duplicates {
    /// Every target reads the lowest source.
    Lowest,
    /// The lowest target reads every source: the transpose of `Lowest`, which makes gradients exact.
    Gathered,
}

impl Pairs {
    /// The pairs of `map`, which are built once.
    pub fn of(team: &Team, map: &Map) -> Result<Arc<Self>> {
        map.derived.get_or_build(|| Self::build(team, map, Duplicates::Lowest))
    }

    /// The rulebook's pairs from outputs to inputs, and whether their offsets are numbered in reverse.
    pub fn transposed(team: &Team, rulebook: &Rulebook) -> Result<(Arc<Self>, bool)> {
        let (map, mirrored) = rulebook.backward();
        if !Index::of(team, &map.sources)?.has_duplicates && !Index::of(team, &map.targets)?.has_duplicates {
            return Ok((Self::of(team, map)?, mirrored));
        }
        let build = || Ok(Gathered(Arc::new(Self::build(team, map, Duplicates::Gathered)?)));
        Ok((map.derived.get_or_build(build)?.0.clone(), mirrored))
    }

    fn build(team: &Team, map: &Map, duplicates: Duplicates) -> Result<Self> {
        let (sources, targets) = (Index::of(team, &map.sources)?, Index::of(team, &map.targets)?);
        let rows = targets.rows.len();
        let mut blocks = filled(Lists::default(), rows.div_ceil(BLOCK_ROWS))?;
        let builder = || Builder::new(map, &sources, &targets, duplicates);
        team.try_for_each(blocks.iter_mut().enumerate(), builder, |builder, (block, lists)| {
            *lists = builder.build(block * BLOCK_ROWS..rows.min((block + 1) * BLOCK_ROWS))?;
            Ok(())
        })?;
        Ok(Self { targets, blocks })
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn block(&self, number: usize) -> Block<'_> {
        let rows = &self.targets.rows[number * BLOCK_ROWS..];
        Block { rows: &rows[..rows.len().min(BLOCK_ROWS)], lists: &self.blocks[number] }
    }

    /// Every pair, as its offset, target row and source row.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, u32)) {
        for block in (0..self.len()).map(|number| self.block(number)) {
            for (offset, pairs) in block.lists() {
                for pair in pairs {
                    visit(offset, block.rows[pair.slot as usize] as usize, pair.source);
                }
            }
        }
    }

    /// Writes the source of each offset and target, or -1.
    pub fn write_table(&self, output: &mut Tensor) {
        let (table, targets) = (view_mut::<i32>(output), self.targets.rows.len());
        table.fill(-1);
        self.for_each(|offset, target, source| table[offset * targets + target] = source as i32);
    }
}

/// Up to [`BLOCK_ROWS`] targets, and their pairs. No row is in two blocks.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// The target row of each slot.
    pub rows: &'a [u32],
    lists: &'a Lists,
}

impl<'a> Block<'a> {
    /// Each offset that has pairs, in ascending order, with its pairs.
    pub fn lists(self) -> impl Iterator<Item = (usize, &'a [Pair])> {
        self.lists.spans.iter().map(|(offset, span)| (*offset, &self.lists.pairs[span.clone()]))
    }

    /// The same, each followed by [`OUTLOOK`] more of the block's pairs: the next ones, as far as there are any.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only an x86 kernel looks ahead"))]
    pub fn lists_with_outlook(self) -> impl Iterator<Item = (usize, &'a [Pair])> {
        self.lists
            .spans
            .iter()
            .map(|(offset, span)| (*offset, &self.lists.pairs[span.start..span.end + OUTLOOK]))
    }

    /// The pairs of all offsets, in their order.
    pub fn pairs(self) -> &'a [Pair] {
        &self.lists.pairs[..self.lists.pairs.len().saturating_sub(OUTLOOK)]
    }

    /// The pairs of one offset.
    pub fn list(self, offset: usize) -> &'a [Pair] {
        let Lists { spans, pairs } = self.lists;
        spans.binary_search_by_key(&offset, |span| span.0).map_or(&[], |at| &pairs[spans[at].1.clone()])
    }
}

/// One thread's means to build blocks.
struct Builder<'a> {
    map: &'a Map,
    sources: &'a Index,
    targets: &'a Index,
    duplicates: Duplicates,
    matches: Matches,
    lists: Lists,
}

impl<'a> Builder<'a> {
    fn new(map: &'a Map, sources: &'a Index, targets: &'a Index, duplicates: Duplicates) -> Result<Self> {
        let axes = map.window.axes();
        let matches = Matches::new(axes[axes.len() - 1], map.rule)?;
        Ok(Self { map, sources, targets, duplicates, matches, lists: Lists::default() })
    }

    fn build(&mut self, ranks: Range<usize>) -> Result<Lists> {
        let Self { map, sources, targets, .. } = *self;
        let (leading, taps) = (&map.window.axes()[..map.window.axes().len() - 1], self.matches.taps());
        let lines = targets.lines_of(&ranks);
        self.lists.spans.clear();
        self.lists.pairs.clear();
        for first_offset in (0..map.window.offsets()).step_by(taps) {
            let leading_taps = map.window.taps(first_offset);
            let mut at = 0;
            self.matches.start_at(map.window.axes()[leading.len()], leading_taps[leading.len()]);
            for line in lines.clone() {
                let Some(wanted) = targets.lines[line].source(leading, map.rule, &leading_taps) else {
                    continue;
                };
                at = seek(&sources.lines, at, |&line| line < wanted);
                if sources.lines.get(at) == Some(&wanted) {
                    let whole = targets.ranks(line);
                    let (start, end) = (whole.start.max(ranks.start), whole.end.min(ranks.end));
                    let positions = &targets.positions[start..end];
                    self.matches.join(positions, start - ranks.start, &sources.positions, sources.ranks(at));
                }
            }
            for tap in 0..taps {
                self.append(first_offset + tap, tap, &ranks)?;
            }
        }
        let Lists { spans, pairs } = &mut self.lists;
        if let Some(&last) = pairs.last() {
            (0..OUTLOOK).try_for_each(|_| push(pairs, last))?;
        }
        Ok(Lists { spans: collect(spans.iter().cloned())?, pairs: collect(pairs.iter().copied())? })
    }

    /// Turns one tap's matches, whose sources are ranks, into the list of `offset`.
    fn append(&mut self, offset: usize, tap: usize, ranks: &Range<usize>) -> Result<()> {
        let (Lists { spans, pairs }, Index { rows, repeats, .. }) = (&mut self.lists, self.sources);
        let (start, found) = (pairs.len(), self.matches.of(tap));
        reserve(pairs, BLOCK_ROWS)?;
        if self.map.centre == Some(offset) {
            pairs.extend(rows[ranks.clone()].iter().zip(0..).map(|(&source, slot)| Pair { slot, source }));
        } else if self.duplicates == Duplicates::Lowest {
            pairs.extend(found.iter().map(|&pair| Pair { source: rows[pair.source as usize], ..pair }));
        } else {
            for pair in found.iter().filter(|pair| !self.targets.repeats[ranks.start + pair.slot as usize]) {
                let lowest = pair.source as usize;
                let others = repeats[lowest + 1..].iter().take_while(|&&repeat| repeat).count();
                reserve(pairs, 1 + others)?;
                pairs.extend(rows[lowest..][..=others].iter().map(|&source| Pair { source, ..*pair }));
            }
        }
        if pairs.len() > start { push(spans, (offset, start..pairs.len())) } else { Ok(()) }
    }
}
