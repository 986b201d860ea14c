//! A k-d tree that cuts space into blocks of about as many points each, however uneven their density is.

use std::ops::Range;

/// A cell's x, y and z.
pub type Cell = [i32; 3];

/// Blocks are numbered from left to right, so those of any subtree follow each other.
pub enum Tree {
    Block(usize),
    /// The cells below `at` on an axis are in the first half.
    Split {
        axis: usize,
        at: i32,
        halves: Box<[Tree; 2]>,
    },
}

impl Tree {
    /// Halves a sample of the points' cells until each block has at most `most` of them, or only one cell.
    pub fn new(sample: &mut [Cell], most: usize) -> Self {
        Self::grow(sample, most, &mut 0)
    }

    fn grow(sample: &mut [Cell], most: usize, blocks: &mut usize) -> Self {
        let Some((axis, at)) = (sample.len() > most).then(|| cut(sample)).flatten() else {
            *blocks += 1;
            return Self::Block(*blocks - 1);
        };
        let below = sample.iter().filter(|cell| cell[axis] < at).count();
        sample.select_nth_unstable_by_key(below, |cell| cell[axis]);
        let halves = <[_; 2]>::from(sample.split_at_mut(below)).map(|half| Self::grow(half, most, blocks));
        Self::Split { axis, at, halves: halves.into() }
    }

    #[inline]
    pub fn block(&self, cell: Cell) -> usize {
        let mut node = self;
        loop {
            match node {
                Self::Block(block) => return *block,
                Self::Split { axis, at, halves } => node = &halves[usize::from(cell[*axis] >= *at)],
            }
        }
    }

    pub fn blocks(&self) -> Range<usize> {
        self.block([i32::MIN; 3])..self.block([i32::MAX; 3]) + 1
    }

    /// The blocks of each of the largest subtrees that fit. A single block always does.
    pub fn group(&self, fits: &impl Fn(Range<usize>) -> bool) -> Vec<Range<usize>> {
        match self {
            Self::Split { halves, .. } if !fits(self.blocks()) => {
                halves.iter().flat_map(|half| half.group(fits)).collect()
            }
            _ => vec![self.blocks()],
        }
    }
}

/// A cut near the median that leaves some cells on each side, unless they are all the same.
///
/// It crosses the axis on which the middle half is widest. Stray points then do not make the blocks thin.
fn cut(sample: &mut [Cell]) -> Option<(usize, i32)> {
    let last = sample.len() - 1;
    let quartiles = [0, 1, 2].map(|axis| {
        [0, 1, 2, 3, 4]
            .map(|quarters| sample.select_nth_unstable_by_key(last * quarters / 4, |cell| cell[axis]).1[axis])
    });
    let widths = |[least, lower, _, upper, most]: [i32; 5]| (upper.abs_diff(lower), most.abs_diff(least));
    let axis = (0..3).max_by_key(|&axis| widths(quartiles[axis]))?;
    let [least, _, median, _, most] = quartiles[axis];
    (least < most).then(|| (axis, median.max(least + 1)))
}
