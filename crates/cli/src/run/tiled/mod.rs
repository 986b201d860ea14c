//! Labels a scan of any size in tiles, with the labels that one pass over everything would give.
//!
//! There is one grid for the whole scan: the network's own, grown by multiples of its stride. A tile is a subset of
//! that grid's voxels, at their own coords, so its strides and its edges cannot differ from those of one pass. It has
//! a margin as wide as the network's reach, whose labels are discarded.

mod blocks;
mod lattice;
mod tree;

use std::{
    array,
    num::NonZeroUsize,
    ops::{Range, RangeInclusive},
    panic,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use sparsefold::{DType, Device, Grid, Sites};
use sparsefold_net::Network;

use self::{blocks::Blocks, lattice::Lattice, tree::Cell};
use super::{
    Outcome,
    engine::{Engine, Finished, Measures},
    labels::{Labels, label},
};
use crate::{
    progress::Progress,
    scan::{Input, Method, Scan},
};

/// The grid of a whole scan, and the size of its tiles. Axes are x, y and z, except in `grid`.
pub struct Plan {
    axes: [Axis; 3],
    grid: Grid,
    reach: Cell,
    tile_voxels: usize,
}

/// Cells are counted from the voxeliser's corner.
struct Axis {
    lattice: Lattice,
    /// The cells whose points are labelled.
    covered: RangeInclusive<i64>,
    /// The cells whose coordinate the model knows from its training.
    familiar: RangeInclusive<i64>,
    /// The cells by which the grid has grown at its low end, and its extent.
    before: i64,
    extent: i64,
}

impl Plan {
    /// None if the network cannot be tiled, or the scan fits its range and one tile as it is.
    pub fn new(scan: &Scan, engine: &Engine<'_>, tile_voxels: Option<NonZeroUsize>) -> Result<Option<Self>> {
        /// The values of a tile's widest layer, and the most voxels for a narrow one.
        const TILE_VALUES: usize = 1 << 26;
        const TILE_VOXELS: usize = 1 << 20;
        let (Ok(locality), Some(bounds)) = (&engine.locality, scan.summary.bounds) else { return Ok(None) };
        let tile_voxels =
            tile_voxels.map_or((TILE_VALUES / locality.width).min(TILE_VOXELS), NonZeroUsize::get);
        let (voxelizer, bounds) = (scan.method.voxelizer(), bounds.map(|corner| scan.frame.seen(corner)));

        let mut fits = scan.summary.kept <= tile_voxels.min(voxelizer.max_voxels()) as u64;
        let axes = [0, 1, 2].map(|axis| {
            let lattice = Lattice::new(voxelizer.low()[axis], voxelizer.size()[axis]);
            let [cells, extent] =
                [voxelizer.grid(), scan.method.grid()].map(|grid| i64::from(grid.shape()[2 - axis]));
            let is_near = lattice.is_near(0) && lattice.is_near(cells - 1);
            let [first, last] = match scan.range {
                Some(_) if is_near => [0, cells - 1],
                range => range.unwrap_or(bounds).map(|corner| lattice.cell(corner[axis])),
            };
            // A new edge lies beyond the network's reach, so that no label depends on where the scan ends. No grid can
            // grow by 2^32, so that much is refused below.
            let [reach, stride] =
                [locality.reach[2 - axis], locality.stride[2 - axis]].map(|cells| cells.min(1 << 32));
            let growth = |needed: i64| match needed {
                1.. => (needed.min(1 << 32) as u64 + reach).next_multiple_of(stride) as i64,
                _ => 0,
            };
            let (before, after) = (growth(first.saturating_neg()), growth(last.saturating_sub(cells - 1)));
            fits &= is_near && before + after == 0;
            let has_own_range = scan.range.is_none() && matches!(scan.method, Method::Exported(..));
            let familiar =
                if has_own_range && scan.method.reads_position(axis) { 0..=cells - 1 } else { first..=last };
            Axis { lattice, covered: first..=last, familiar, before, extent: before + extent + after }
        });
        if fits {
            return Ok(None);
        }
        let shape = [2, 1, 0].map(|axis| u32::try_from(axes[axis].extent).unwrap_or(u32::MAX));
        let grid = Grid::new(1, &shape)
            .context("the scan spans too many voxels; leave out its stray points with --range")?;
        let reach = [2, 1, 0].map(|axis| i32::try_from(locality.reach[axis]).unwrap_or(i32::MAX));
        Ok(Some(Self { axes, grid, reach, tile_voxels }))
    }

    /// The grid's cell for a position in the network's frame, unless that is outside the range.
    #[inline]
    fn cell(&self, position: [f64; 3]) -> Option<Cell> {
        let cells: [i64; 3] = array::from_fn(|axis| self.axes[axis].lattice.cell(position[axis]));
        let is_covered = (0..3).all(|axis| self.axes[axis].covered.contains(&cells[axis]));
        is_covered.then(|| array::from_fn(|axis| (cells[axis] + self.axes[axis].before) as i32))
    }

    /// An axis, and a grid's cell as it counts them.
    #[inline]
    fn on_axis(&self, cell: Cell, axis: usize) -> (&Axis, i64) {
        (&self.axes[axis], i64::from(cell[axis]) - self.axes[axis].before)
    }

    #[inline]
    fn is_unfamiliar(&self, cell: Cell) -> bool {
        (0..3).map(|axis| self.on_axis(cell, axis)).any(|(axis, cell)| !axis.familiar.contains(&cell))
    }

    #[inline]
    fn base(&self, cell: Cell, axis: usize) -> f64 {
        let (axis, cell) = self.on_axis(cell, axis);
        axis.lattice.base(cell)
    }

    fn offset(&self, cell: Cell, axis: usize, position: f32) -> f32 {
        let (axis, cell) = self.on_axis(cell, axis);
        axis.lattice.offset(cell, position)
    }

    /// Each device takes the next tile whenever it is free.
    pub fn run(
        &self,
        scan: &Scan,
        engine: &Engine<'_>,
        labels: &mut Labels,
        progress: &Progress,
    ) -> Result<Outcome> {
        let start = Instant::now();
        let blocks = Blocks::new(self, scan, engine.networks[0].channels(), progress)?;
        let mut measures = Measures { voxelizing: start.elapsed(), ..Measures::default() };
        let mut tiles = blocks.tree.group(&|group| blocks.voxels(group) <= self.tile_voxels);
        tiles.retain(|tile| blocks.voxels(tile.clone()) > 0);
        let voxels = blocks.voxels(blocks.tree.blocks()) as u64;
        progress.start("labelling", Some(voxels));

        let work =
            Work { plan: self, engine, blocks: &blocks, tiles: &tiles, labels: labels.into(), progress };
        // Each device starts on a tile of its own.
        let next = AtomicUsize::new(engine.networks.len());
        let shares = thread::scope(|scope| {
            let (work, next) = (&work, &next);
            let workers = engine.networks.iter().enumerate().map(|(mut number, network)| {
                scope.spawn(move || {
                    let mut share = Vec::new();
                    while number < work.tiles.len() {
                        let stop = |_: &_| next.store(work.tiles.len(), Relaxed);
                        share.push((number, work.run(network, number).inspect_err(stop)?));
                        number = next.fetch_add(1, Relaxed);
                    }
                    Ok(share)
                })
            });
            let joined = Vec::from_iter(workers).into_iter().map(|worker| worker.join());
            joined
                .map(|share| share.unwrap_or_else(|payload| panic::resume_unwind(payload)))
                .collect::<Result<Vec<_>>>()
        })?;

        let tiles = shares.iter().map(Vec::len).collect();
        // In the tiles' order, the sums are the same whichever device ran each.
        let mut parts = Vec::from_iter(shares.into_iter().flatten());
        parts.sort_by_key(|&(number, _)| number);
        parts.into_iter().for_each(|(_, part)| measures.add(part));
        let Blocks { outside, unfamiliar, .. } = blocks;
        Ok(Outcome { grid: self.grid, voxels, tiles, measures, outside, capped: 0, unfamiliar, cells: None })
    }
}

/// What the devices' threads share.
struct Work<'a> {
    plan: &'a Plan,
    engine: &'a Engine<'a>,
    blocks: &'a Blocks,
    tiles: &'a [Range<usize>],
    labels: Mutex<&'a mut Labels>,
    progress: &'a Progress,
}

impl Work<'_> {
    fn run(&self, network: &Network, number: usize) -> Result<Measures> {
        let own = &self.tiles[number];
        let tile = self.blocks.tile(own.clone(), self.plan.reach)?;
        let rows = tile.coords.len() / 4;
        let prepare = |device: &Device, dtype: DType| {
            let sites = Sites::new(device.upload(&tile.coords, &[rows, 4])?, self.plan.grid)?;
            let features =
                device.cast(&device.upload(&tile.features, &[rows, network.channels()])?, dtype)?;
            Ok(Input { sites, features, ids: None })
        };
        if self.tiles.len() == 1 {
            self.engine.warm_up(&prepare)?;
        }
        let Finished { values, measures, .. } =
            self.engine.run(network, &prepare, Some(tile.own_rows), number == 0)?;

        let rows = Vec::from_iter(values.chunks(network.outputs()[0].channels).map(|row| (label(row), row)));
        let mut labels = self.labels.lock().unwrap_or_else(PoisonError::into_inner);
        self.blocks.for_each_link(own.clone(), |point, row| labels.push(point, rows[row].0, rows[row].1))?;
        self.progress.advance(tile.own_rows as u64);
        Ok(measures)
    }
}
