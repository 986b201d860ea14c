//! A whole scan's voxels, block by block, outside memory.

use std::{array, collections::HashMap, io, ops::Range};

use anyhow::Result;

use super::{
    Plan,
    tree::{Cell, Tree},
};
use crate::{
    progress::Progress,
    run::spool::Spool,
    scan::{Method, Scan},
};

pub struct Blocks {
    pub tree: Tree,
    blocks: Vec<Block>,
    /// Each voxel's cell and features.
    voxels: Spool,
    /// Each point's number, in two words, and the number of its voxel within the block.
    links: Spool,
    /// The points outside the range, and those beyond the model's own in a coordinate that it reads.
    pub outside: u64,
    pub unfamiliar: u64,
}

#[derive(Clone, Copy)]
struct Block {
    voxels: usize,
    /// Their lowest and highest cells.
    bounds: [Cell; 2],
}

/// A network's input: the voxels of some blocks, and then those of the margin around them.
#[derive(Default)]
pub struct Tile {
    pub coords: Vec<i32>,
    pub features: Vec<f32>,
    pub own_rows: usize,
}

const EMPTY: [Cell; 2] = [[i32::MAX; 3], [i32::MIN; 3]];

impl Blocks {
    /// Reads the scan once to sort its points into blocks, and then voxelises each of those.
    pub fn new(plan: &Plan, scan: &Scan, channels: usize, progress: &Progress) -> Result<Self> {
        /// The blocks that make a tile, at least, and the points of the sample that a block's size rests on.
        const BLOCKS_IN_TILE: f64 = 16.0;
        const LEAST_SAMPLE: usize = 16;
        let sample = scan.summary.sample.iter().filter_map(|&position| plan.cell(scan.frame.seen(position)));
        let sampled = scan.summary.sample.len() as f64 / scan.summary.kept as f64;
        let most = (plan.tile_voxels as f64 / BLOCKS_IN_TILE * sampled) as usize;
        let tree = Tree::new(&mut Vec::from_iter(sample), most.max(LEAST_SAMPLE));
        let (voxels, links) = (Spool::new(3 + channels), Spool::new(3));
        let mut blocks = Self { tree, blocks: Vec::new(), voxels, links, outside: 0, unfamiliar: 0 };

        // Each point's number in two words, its cell, and its values.
        let mut points = Spool::new(5 + scan.channels());
        scan.for_each("sorting", progress, |number, position, fields| {
            let Some(cell) = plan.cell(position) else {
                blocks.outside += 1;
                return Ok(());
            };
            blocks.unfamiliar += u64::from(plan.is_unfamiliar(cell));
            let rest = [0, 1, 2].map(|axis| (position[axis] - plan.base(cell, axis)) as f32);
            let head = [number as u32, (number >> 32) as u32, cell[0] as u32, cell[1] as u32, cell[2] as u32];
            let values = rest.iter().chain(fields).map(|value| value.to_bits());
            Ok(points.push(blocks.tree.block(cell), head.into_iter().chain(values))?)
        })?;

        progress.start("voxelising", Some(blocks.tree.blocks().len() as u64));
        for block in blocks.tree.blocks() {
            blocks.voxelize(block, &points, plan, scan)?;
            progress.advance(1);
        }
        Ok(blocks)
    }

    /// As on a device, a voxel has the mean of its first few points, summed in their order.
    fn voxelize(&mut self, block: usize, points: &Spool, plan: &Plan, scan: &Scan) -> io::Result<()> {
        let (columns, room) = (scan.channels(), scan.method.voxelizer().max_points());
        let (mut numbers, mut voxels, mut sums) = (HashMap::new(), Vec::<(Cell, usize)>::new(), Vec::new());
        points.for_each(block, |record| {
            let cell = array::from_fn(|axis| record[2 + axis] as i32);
            let voxel = *numbers.entry(cell).or_insert(voxels.len());
            if voxel == voxels.len() {
                voxels.push((cell, 0));
                sums.resize(voxels.len() * columns, 0f32);
            }
            if voxels[voxel].1 < room {
                voxels[voxel].1 += 1;
                let values = sums[voxel * columns..].iter_mut().zip(&record[5..]);
                values.for_each(|(sum, &bits)| *sum += f32::from_bits(bits));
            }
            self.links.push(block, [record[0], record[1], voxel as u32])
        })?;

        for (&(cell, count), means) in voxels.iter().zip(sums.chunks_exact_mut(columns)) {
            means.iter_mut().for_each(|sum| *sum /= count as f32);
            let offsets = [0, 1, 2].map(|axis| plan.offset(cell, axis, means[axis]));
            (0..3).for_each(|axis| means[axis] = (f64::from(means[axis]) + plan.base(cell, axis)) as f32);
            let head = cell.map(|at| at as u32).into_iter();
            match &scan.method {
                Method::Means(..) => {
                    self.voxels.push(block, head.chain(means.iter().map(|mean| mean.to_bits())))
                }
                Method::Exported(voxelization, _) => {
                    let features = voxelization.features(means, |axis| offsets[axis], count);
                    self.voxels.push(block, head.chain(features.map(f32::to_bits)))
                }
            }?;
        }
        let bounds = voxels.iter().map(|&(cell, _)| [cell; 2]).fold(EMPTY, enclose);
        self.blocks.push(Block { voxels: voxels.len(), bounds });
        Ok(())
    }

    pub fn voxels(&self, blocks: Range<usize>) -> usize {
        self.blocks[blocks].iter().map(|block| block.voxels).sum()
    }

    /// The voxels of these blocks, and all others that lie within `reach` of their bounds.
    pub fn tile(&self, own: Range<usize>, reach: Cell) -> io::Result<Tile> {
        let [low, high] = self.blocks[own.clone()].iter().map(|block| block.bounds).fold(EMPTY, enclose);
        let meets = |[from, to]: [Cell; 2]| {
            (0..3).all(|axis| {
                to[axis] >= low[axis].saturating_sub(reach[axis])
                    && from[axis] <= high[axis].saturating_add(reach[axis])
            })
        };
        let others =
            self.tree.blocks().filter(|block| !own.contains(block) && meets(self.blocks[*block].bounds));
        let mut tile = Tile { own_rows: self.voxels(own.clone()), ..Tile::default() };
        for block in own.clone().chain(others) {
            self.voxels.for_each(block, |record| {
                let cell @ [x, y, z] = array::from_fn(|axis| record[axis] as i32);
                if meets([cell; 2]) {
                    tile.coords.try_reserve(4).and(tile.features.try_reserve(record.len()))?;
                    tile.coords.extend([0, z, y, x]);
                    tile.features.extend(record[3..].iter().map(|&bits| f32::from_bits(bits)));
                }
                Ok(())
            })?;
        }
        Ok(tile)
    }

    /// Shows the number of each point of these blocks, and its row in their tile.
    pub fn for_each_link(
        &self,
        own: Range<usize>,
        mut visit: impl FnMut(u64, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut first_row = 0;
        for block in own {
            self.links.for_each(block, |link| {
                visit(u64::from(link[0]) | u64::from(link[1]) << 32, first_row + link[2] as usize)
            })?;
            first_row += self.blocks[block].voxels;
        }
        Ok(())
    }
}

fn enclose([low, high]: [Cell; 2], [from, to]: [Cell; 2]) -> [Cell; 2] {
    [array::from_fn(|axis| low[axis].min(from[axis])), array::from_fn(|axis| high[axis].max(to[axis]))]
}
