//! Sites in ascending order, cut into lines.
//!
//! A *line* holds the rows whose coords differ only on the last axis, and a row's *rank* is its place in
//! the order. Keys hold whole coords, so rows outside the grid alias nothing. Nothing is hashed, so no
//! choice of coords is slow.

use std::{ops::Range, sync::Arc};

use sparsefold_core::{Axis, MAX_AXES, Result, Rule, Sites};

use crate::{
    memory::{collect, filled, push, view},
    threads::Team,
};

/// The batch index and the position on each axis but the last, packed so as to keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line(u128);

impl Line {
    fn new(coords: &[i32]) -> Self {
        Self(coords.iter().fold(0, |key, &position| key << 32 | u128::from((position ^ i32::MIN) as u32)))
    }

    /// The coordinate that has `later` others after it in the key.
    fn get(self, later: usize) -> i32 {
        (self.0 >> (32 * later)) as i32 ^ i32::MIN
    }

    /// Writes the coords that the line was made of.
    pub fn unpack(self, coords: &mut [i32]) {
        coords.iter_mut().rev().enumerate().for_each(|(later, position)| *position = self.get(later));
    }

    /// The line that this one reads through a tap on each of the leading axes, if there is such a line.
    #[inline]
    pub fn source(self, leading: &[Axis], rule: Rule, taps: &[i32]) -> Option<Self> {
        let mut key = self.0 >> (32 * leading.len());
        for (later, (axis, &tap)) in (0..leading.len()).rev().zip(leading.iter().zip(taps)) {
            key = key << 32 | Self::new(&[axis.source(rule, self.get(later), tap)?]).0;
        }
        Some(Self(key))
    }
}

/// The rows of some sites, ordered by coords and then by row number.
pub struct Index {
    /// The lines that hold a row, in ascending order.
    pub lines: Vec<Line>,
    /// The first rank of each line, and then the number of rows.
    starts: Vec<u32>,
    /// Each rank's position on the last axis.
    pub positions: Vec<i32>,
    /// Each rank's row.
    pub rows: Vec<u32>,
    /// Whether each rank has the site of the one before it.
    pub repeats: Vec<bool>,
    pub has_duplicates: bool,
}

impl Index {
    /// The index of `sites`, which is built once.
    pub fn of(team: &Team, sites: &Sites) -> Result<Arc<Self>> {
        sites.derived().get_or_build(|| Self::build(team, sites))
    }

    fn build(team: &Team, sites: &Sites) -> Result<Self> {
        let (coords, axes) = (view::<i32>(sites.coords()), sites.grid().axes());
        let rows = if sites.is_ordered() {
            collect(0..sites.rows() as u32)?
        } else {
            order(team, coords, 1 + axes)?
        };
        let (mut lines, mut starts) = (Vec::new(), Vec::new());
        let (mut positions, mut repeats) = (filled(0, rows.len())?, filled(false, rows.len())?);
        for (rank, &row) in rows.iter().enumerate() {
            let site = &coords[row as usize * (axes + 1)..][..=axes];
            let line = Line::new(&site[..axes]);
            positions[rank] = site[axes];
            if lines.last() == Some(&line) {
                repeats[rank] = positions[rank] == positions[rank - 1];
            } else {
                push(&mut lines, line)?;
                push(&mut starts, rank as u32)?;
            }
        }
        push(&mut starts, rows.len() as u32)?;
        Ok(Self { lines, starts, positions, rows, has_duplicates: repeats.contains(&true), repeats })
    }

    /// The ranks of the line with this number.
    pub fn ranks(&self, line: usize) -> Range<usize> {
        self.starts[line] as usize..self.starts[line + 1] as usize
    }

    /// The numbers of the lines that hold these ranks, of which there is at least one.
    pub fn lines_of(&self, ranks: &Range<usize>) -> Range<usize> {
        let after = |rank| self.starts.partition_point(|&start| start as usize <= rank);
        after(ranks.start) - 1..after(ranks.end - 1)
    }

    /// The lowest row at each site.
    pub fn lowest_rows(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().zip(&self.repeats).filter(|(_, repeat)| !**repeat).map(|(&row, _)| row as usize)
    }
}

/// The numbers of some rows of `width` coords, ordered by their coords and then by those numbers.
pub fn order(team: &Team, coords: &[i32], width: usize) -> Result<Vec<u32>> {
    let numbered = || coords.chunks_exact(width).zip(0..(coords.len() / width) as u32);
    let (mut low, mut high) = ([i32::MAX; MAX_AXES + 1], [i32::MIN; MAX_AXES + 1]);
    for site in coords.chunks_exact(width) {
        for (column, &position) in site.iter().enumerate() {
            (low[column], high[column]) = (low[column].min(position), high[column].max(position));
        }
    }
    // One word that holds both the cell of the rows' bounding box and the row sorts several times faster than whole coords.
    let bits: [u32; MAX_AXES + 1] =
        std::array::from_fn(|column| u32::BITS - high[column].abs_diff(low[column]).leading_zeros());
    let row_bits = usize::BITS - (coords.len() / width).leading_zeros();
    if bits[..width].iter().sum::<u32>() + row_bits <= u64::BITS {
        let cell = |site: &[i32]| {
            (0..width)
                .fold(0, |cell, column| cell << bits[column] | u64::from(site[column].abs_diff(low[column])))
        };
        let mut words = collect(numbered().map(|(site, row)| cell(site) << row_bits | u64::from(row)))?;
        team.sort(&mut words);
        return collect(words.iter().map(|word| (word & ((1 << row_bits) - 1)) as u32));
    }
    let mut keys =
        collect(numbered().map(|(site, row)| (Line::new(&site[..width - 1]), site[width - 1], row)))?;
    team.sort(&mut keys);
    collect(keys.iter().map(|&(.., row)| row))
}

/// The first place at or after `start` whose value is not `is_before`, in time logarithmic in the distance.
#[inline]
pub fn seek<T>(sorted: &[T], mut start: usize, is_before: impl Fn(&T) -> bool) -> usize {
    const NEAR: usize = 8;
    for _ in 0..NEAR {
        if !sorted.get(start).is_some_and(&is_before) {
            return start;
        }
        start += 1;
    }
    let mut step = NEAR;
    while sorted.get(start + step).is_some_and(&is_before) {
        start += step;
        step *= 2;
    }
    start + sorted[start..sorted.len().min(start + step)].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_the_order_of_their_coords() {
        let coords = [[i32::MIN, 5, 0, 0], [-1, i32::MAX, 0, 0], [0, -1, 0, 7], [0, 0, -3, 0], [i32::MAX; 4]];
        assert!(coords.map(|coords| Line::new(&coords)).is_sorted_by(|a, b| a < b));
        for coords in coords {
            let mut unpacked = [0; 4];
            Line::new(&coords).unpack(&mut unpacked);
            assert_eq!(unpacked, coords);
        }
    }

    #[test]
    fn seeking_agrees_with_bisection() {
        let sorted: Vec<_> = (0..200).map(|value| value / 3).collect();
        for (start, wanted) in (0..=200).flat_map(|start| (0..70).map(move |wanted| (start, wanted))) {
            let expected = sorted.partition_point(|&value| value < wanted).max(start);
            assert_eq!(seek(&sorted, start, |&value| value < wanted), expected);
        }
    }
}
