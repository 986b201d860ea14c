//! Orders a tape's launches, and lets its buffers share memory.
//!
//! Launches come in *branches*. Branch 0 computes the features, and the sites that depend on them. Each other branch
//! builds one index, map or set of sites, and writes only buffers that it is the first to use. So a launch
//! waits for its own branch, and for the branches that own its buffers. The record of a level's rows counts as a buffer.

use std::{cmp::Reverse, ops::RangeInclusive};

use sparsefold_core::Room;

/// How many layers' maps may be built ahead of the features. More hide more latency, and hold more memory.
const MAPS_AHEAD: usize = 2;

const BLOCK_ALIGNMENT: usize = 256;

/// One launch's part and branch, and the buffers that it uses.
pub(crate) struct Access {
    pub(crate) part: usize,
    pub(crate) branch: usize,
    pub(crate) buffers: Vec<usize>,
}

/// A placeholder's size, and whether it is in use before the first launch or after the last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub(crate) bytes: usize,
    pub(crate) is_input: bool,
    pub(crate) is_output: bool,
    /// Whether it needs no place, as a script's port and a level's record do not.
    pub(crate) has_memory: bool,
}

/// Where a buffer lives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) block: usize,
    pub(crate) offset: usize,
}

pub(crate) struct Schedule {
    /// The launches that each one waits for directly. All come before it.
    pub(crate) after: Vec<Vec<usize>>,
    branches: Vec<usize>,
    parts: Vec<usize>,
    /// For each launch and branch, the latest launch there that has finished when this one starts.
    finished: Vec<Vec<Option<usize>>>,
    /// The launches that use each buffer, in order.
    uses: Vec<Vec<usize>>,
    demands: Vec<Demand>,
}

impl Schedule {
    pub(crate) fn new(launches: &[Access], demands: Vec<Demand>) -> Self {
        let parts = Vec::from_iter(launches.iter().map(|launch| launch.part));
        let branches = Vec::from_iter(launches.iter().map(|launch| launch.branch));
        let mut latest = vec![None; branches.iter().max().map_or(1, |last| last + 1)];
        let uses = vec![Vec::new(); demands.len()];
        let mut schedule = Self { after: Vec::new(), branches, parts, finished: Vec::new(), uses, demands };
        // How far the features had come at each layer that needed a new branch.
        let mut forks = Vec::new();
        for (number, launch) in launches.iter().enumerate() {
            let mut wanted = vec![latest[launch.branch]];
            if launch.branch != 0 && latest[launch.branch].is_none() {
                if forks.last() != Some(&latest[0]) {
                    forks.push(latest[0]);
                }
                wanted.push(forks.iter().rev().nth(MAPS_AHEAD).copied().flatten());
            }
            for &buffer in &launch.buffers {
                let writer = schedule.uses[buffer].first().filter(|_| !schedule.demands[buffer].is_input);
                wanted.push(writer.and_then(|&writer| latest[schedule.branches[writer]]));
                schedule.uses[buffer].push(number);
            }
            schedule.push(wanted.into_iter().flatten().collect(), latest.len());
            latest[launch.branch] = Some(number);
        }
        schedule
    }

    /// Appends a launch, leaving out the waits that others imply.
    fn push(&mut self, mut wanted: Vec<usize>, branches: usize) {
        let (mut after, mut finished) = (Vec::new(), vec![None; branches]);
        wanted.sort_unstable();
        for &earlier in wanted.iter().rev() {
            if finished[self.branches[earlier]] < Some(earlier) {
                finished.iter_mut().zip(&self.finished[earlier]).for_each(|(own, &its)| *own = its.max(*own));
                finished[self.branches[earlier]] = Some(earlier);
                after.push(earlier);
            }
        }
        self.after.push(after);
        self.finished.push(finished);
    }

    /// Whether one buffer is dead before another is written, however the branches interleave.
    fn precedes(&self, old: usize, new: usize) -> bool {
        let is_over = |&writer: &usize| {
            self.uses[old].iter().all(|&user| self.finished[writer][self.branches[user]] >= Some(user))
        };
        !self.demands[old].is_output
            && !self.demands[new].is_input
            && self.uses[new].first().is_some_and(is_over)
    }

    /// The parts from a buffer's first use to its last, if it has any.
    pub(crate) fn life(&self, buffer: usize) -> Option<RangeInclusive<usize>> {
        Some(self.parts[*self.uses[buffer].first()?]..=self.parts[*self.uses[buffer].last()?])
    }

    /// The blocks to allocate, and the place of each buffer that needs one.
    ///
    /// The buffers that live longest choose first, and among them the largest. A block grows only for those that last
    /// as many parts as itself, so that it can be freed as early as they. Without `offsets`, buffers share a block only by
    /// taking turns at its start.
    pub(crate) fn place(&self, offsets: bool) -> (Vec<Room>, Vec<Place>) {
        let size = |buffer: usize| self.demands[buffer].bytes.max(1).next_multiple_of(BLOCK_ALIGNMENT);
        let life = |buffer| self.life(buffer).unwrap_or(0..=0);
        let mut order =
            Vec::from_iter((0..self.demands.len()).filter(|&buffer| !self.demands[buffer].has_memory));
        order.sort_by_key(|&buffer| Reverse((life(buffer).count(), size(buffer))));
        let mut places = vec![Place::default(); self.demands.len()];
        let mut blocks: Vec<(Room, Vec<usize>)> = Vec::new();
        for buffer in order {
            let parts = life(buffer);
            let lowest_gap = |residents: &[usize]| {
                let rivals = residents
                    .iter()
                    .filter(|&&other| !self.precedes(other, buffer) && !self.precedes(buffer, other));
                let mut spans = Vec::from_iter(rivals.map(|&other| (places[other].offset, size(other))));
                spans.sort_unstable();
                let passed = |gap: usize, &(start, length): &(usize, usize)| {
                    if gap + size(buffer) <= start { gap } else { gap.max(start + length) }
                };
                spans.iter().fold(0, passed)
            };
            let mut gaps = blocks.iter().enumerate().filter_map(|(block, (room, residents))| {
                let lasts = room.parts.contains(parts.start()) && room.parts.contains(parts.end());
                let offset = lasts.then(|| lowest_gap(residents)).filter(|&offset| offsets || offset == 0)?;
                (room.parts == parts || offset + size(buffer) <= room.bytes)
                    .then_some(Place { block, offset })
            });
            let place = gaps.next().unwrap_or(Place { block: blocks.len(), offset: 0 });
            if place.block == blocks.len() {
                blocks.push((Room { bytes: 0, parts }, Vec::new()));
            }
            let (room, residents) = &mut blocks[place.block];
            room.bytes = room.bytes.max(place.offset + size(buffer));
            residents.push(buffer);
            places[buffer] = place;
        }
        (blocks.into_iter().map(|(room, _)| room).collect(), places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(schedule: &Schedule, offsets: bool) -> Vec<usize> {
        schedule.place(offsets).0.iter().map(|room| room.bytes).collect()
    }

    fn schedule(launches: &[(usize, &[usize])], buffers: usize) -> Schedule {
        let launches = Vec::from_iter(launches.iter().map(|&(branch, buffers)| Access {
            part: 0,
            branch,
            buffers: buffers.into(),
        }));
        let demand = |buffer| Demand {
            bytes: 1024,
            is_input: buffer == 0,
            is_output: buffer == buffers - 1,
            has_memory: false,
        };
        Schedule::new(&launches, (0..buffers).map(demand).collect())
    }

    #[test]
    fn a_chain_takes_turns_in_two_buffers() {
        let chain = schedule(&[(0, &[0, 1]), (0, &[1, 2]), (0, &[2, 3]), (0, &[3, 4])], 5);
        assert_eq!(chain.after, [vec![], vec![0], vec![1], vec![2]]);
        assert_eq!(sizes(&chain, true), [2048]);
        assert_eq!(sizes(&chain, false), [1024, 1024]);
    }

    #[test]
    fn branches_that_may_overlap_share_nothing() {
        // Branches 1 and 2 each make a map (2, 5) from the input through scratch (1, 4), for one layer each.
        let launches: [(usize, &[usize]); 6] =
            [(1, &[0, 1]), (1, &[1, 2]), (0, &[2, 3]), (2, &[0, 4]), (2, &[4, 5]), (0, &[3, 5, 6])];
        let forked = schedule(&launches, 7);
        assert_eq!(forked.after, [vec![], vec![0], vec![1], vec![], vec![3], vec![4, 2]]);
        let offsets = Vec::from_iter(forked.place(true).1.iter().map(|place| place.offset));
        for (first, second) in [1, 2, 3].into_iter().flat_map(|first| [0, 4, 5].map(|second| (first, second)))
        {
            assert_ne!(offsets[first], offsets[second], "buffers {first} and {second}");
        }
        assert_eq!(offsets[3], offsets[1]);
    }

    #[test]
    fn a_block_lasts_no_longer_than_its_buffers() {
        // Part 0 leaves buffers 0 and 1 for parts 2 and 1, which need scratch (2, 3, 4). Only 4 finds a dead buffer's place.
        let launches: [(usize, &[usize]); 6] =
            [(0, &[0]), (0, &[1]), (1, &[1, 2]), (2, &[0, 3]), (2, &[3]), (2, &[3, 4])];
        let launches = launches.map(|(part, buffers)| Access { part, branch: 0, buffers: buffers.into() });
        let parted = Schedule::new(&launches, vec![Demand { bytes: 1024, ..Demand::default() }; 5]);
        let (rooms, places) = parted.place(true);
        assert_eq!(rooms, [0..=2, 0..=1, 1..=1, 2..=2].map(|parts| Room { bytes: 1024, parts }));
        assert_eq!(places[4].block, places[0].block);
    }

    #[test]
    fn maps_wait_for_the_features_to_come_near() {
        let layers = (1..=MAPS_AHEAD + 2)
            .flat_map(|branch| [branch, 0].map(|branch| Access { part: 0, branch, buffers: vec![] }));
        let held = Schedule::new(&Vec::from_iter(layers), Vec::new());
        assert!(held.after[2 * MAPS_AHEAD].is_empty());
        assert_eq!(held.after[2 * MAPS_AHEAD + 2], [1]);
    }
}
