//! Keeps track of the sites that a replayer's work makes.
//!
//! A *level* is one set of sites: level 0 is the input's, and each operation that makes sites makes the next.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold_core::{
    Extents, Grid, Op, Result, Sites, Tape, Tensor, invalid,
    ops::{Definition, Inputs},
    require,
};

use super::Bounds;
use crate::Device;

/// What a device does about new sites within a [`Replayer`](super::Replayer).
pub(crate) enum Levels {
    /// In a direct run it counts the rows of each level, and refuses more than any limit.
    Counted { rows: Mutex<Vec<usize>>, limit: Option<usize> },
    /// On a tape it gives each level its bound and a record.
    Taped { bounds: Arc<Bounds>, records: Arc<Tensor>, origins: Mutex<Vec<Origin>> },
}

/// The operation that makes a level, and the levels that it reads.
pub(crate) struct Origin {
    op: Op,
    sources: Vec<usize>,
}

/// The level of sites that are on a tape.
pub(super) fn level_of(sites: &Sites) -> Result<usize> {
    sites.extents().map(|extents| extents.record).ok_or_else(|| invalid!("these sites are not on a tape"))
}

/// The bound and the record of a level that can have at most `room` rows.
fn extents(bounds: &Bounds, records: &Arc<Tensor>, level: usize, room: u64) -> Result<Extents> {
    let bound = bounds.levels.get(level).ok_or_else(|| invalid!("the work changed between two runs"))?;
    let most_rows = room.min(bound.most_rows as u64) as usize;
    Ok(Extents { records: records.clone(), record: level, most_rows, usual_rows: bound.usual_rows })
}

/// The grid of every level, given the input's.
pub(super) fn grids(input: Grid, origins: &[Origin]) -> Result<Vec<Grid>> {
    let mut grids = vec![input];
    for Origin { op, sources } in origins {
        grids.push(op.grid(&Vec::from_iter(sources.iter().map(|&source| grids[source])))?);
    }
    Ok(grids)
}

/// The records of levels that have these grids, and no rows yet.
pub(super) fn blank_records(grids: &[Grid]) -> Vec<[u32; Extents::WORDS]> {
    let record = |grid: &Grid| {
        let mut record = [0; Extents::WORDS];
        record[1] = grid.batch();
        record[2..][..grid.axes()].copy_from_slice(grid.shape());
        record
    };
    grids.iter().map(record).collect()
}

/// A handle whose work goes onto the tape, its levels, and the extents of the first.
pub(super) fn start_taping(
    device: &Device,
    tape: &Arc<dyn Tape>,
    bounds: &Arc<Bounds>,
    records: &Tensor,
) -> Result<(Device, Arc<Levels>, Extents)> {
    let records = Arc::new(records.share());
    let first = extents(bounds, &records, 0, u64::MAX)?;
    let levels = Arc::new(Levels::Taped { bounds: bounds.clone(), records, origins: Mutex::default() });
    // SAFETY: the tape is the device's.
    let mut taping = device.with_context(unsafe { device.context().taping(tape.clone()) })?;
    taping.levels = Some(levels.clone());
    Ok((taping, levels, first))
}

impl Levels {
    /// Whether a tape can take an operation that is not replayable in general. A dense result has the size of the
    /// grid, which is known if that never changes.
    pub(crate) fn admit(&self, op: &Op) -> bool {
        matches!((self, op), (Self::Taped { bounds, .. }, Op::Densify(_)) if bounds.is_exact)
    }

    /// How many levels a tape has so far.
    pub(super) fn count(&self) -> usize {
        let Self::Taped { origins, .. } = self else { return 0 };
        1 + origins.lock().len()
    }

    /// What has made each level of a tape after the first.
    pub(super) fn take_origins(&self) -> Vec<Origin> {
        let Self::Taped { origins, .. } = self else { return Vec::new() };
        std::mem::take(&mut *origins.lock())
    }

    /// On a tape, the extents of the level that an operation is about to make.
    pub(crate) fn next(&self, op: &Op, inputs: &Inputs<'_>, grid: &Grid) -> Result<Option<Extents>> {
        let Self::Taped { bounds, records, origins } = self else { return Ok(None) };
        let sources = inputs.sites.iter().map(|sites| level_of(sites)).collect::<Result<_>>()?;
        let mut origins = origins.lock();
        origins.push(Origin { op: *op, sources });
        extents(
            bounds,
            records,
            origins.len(),
            if op.orders_sites(inputs) && !grid.is_lattice() { grid.cells() } else { u64::MAX },
        )
        .map(Some)
    }

    /// In a direct run, takes down the rows of a level that has been made.
    pub(crate) fn note(&self, new_rows: usize) -> Result<()> {
        let Self::Counted { rows, limit } = self else { return Ok(()) };
        let (limit, mut rows) = (limit.unwrap_or(usize::MAX), rows.lock());
        let place = if rows.is_empty() { "the input" } else { "a layer's output" };
        require!(
            new_rows <= limit,
            "{place} has {new_rows} rows, and the bound is fixed at {limit}; raise it, or thin the scan"
        );
        rows.push(new_rows);
        Ok(())
    }
}
