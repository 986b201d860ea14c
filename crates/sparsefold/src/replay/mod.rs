//! Runs the same work on scan after scan: from a recording when the scan fits one, and directly when not.

mod levels;
mod pipeline;
mod recording;
mod scripts;
mod step;

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use sparsefold_core::{
    DType, Error, Grid, MAX_ROWS, Policy, Result, Sites, Tensor, ops::check::check_exactly, require,
};

pub(crate) use self::levels::Levels;
pub use self::pipeline::{Blueprint, Destination, Form, Pipeline, Scan};
use self::recording::Recording;
pub use self::{
    scripts::{Recorder, Scripts},
    step::{PortId, SitesPort, Step},
};
use crate::Device;

/// Features, and where their rows lie.
pub type Sparse = (Sites, Tensor);

/// What a [`Replayer`]'s work gave.
#[derive(Debug)]
pub struct Replayed {
    /// Its results.
    pub outputs: Vec<Sparse>,
    /// The rows of its input, and of each set of sites that it made.
    pub rows: Vec<usize>,
}

type Work<'a> = &'a dyn Fn(&Device, &Sites, &Tensor) -> Result<Vec<Sparse>>;

/// A recording serves one call at a time, on one stream. Past this many, the longest unused is dropped.
const MAX_IDLE: usize = 16;

/// A fixed bound is taken to be at most about so many times the rows of a usual scan's largest level.
const USUAL_HEADROOM: usize = 4;

/// What a recording takes for granted.
pub(crate) struct Bounds {
    policy: Policy,
    dtype: DType,
    columns: usize,
    /// A grid that contains the input's.
    grid: Grid,
    /// Whether it always is the input's.
    is_exact: bool,
    levels: Vec<RowBound>,
}

#[derive(Clone, Copy)]
struct RowBound {
    most_rows: usize,
    usual_rows: usize,
}

impl Bounds {
    fn admit(&self, policy: &Policy, sites: &Sites, features: &Tensor) -> bool {
        (self.dtype, self.columns, &self.policy) == (features.dtype(), features.columns(), policy)
            && sites.rows() <= self.levels[0].most_rows
            && covering(&self.grid, sites.grid()) == Some(self.grid)
    }

    /// Whether a scan with these rows and this grid would pay mostly for room that it does not use.
    fn dwarf(&self, grid: &Grid, rows: &[usize]) -> bool {
        // Below these sizes the launches cost more than the room.
        const FEW_ROWS: usize = 1 << 14;
        const FEW_CELLS: u64 = 1 << 28;
        let room: usize = self.levels.iter().map(|level| level.most_rows).sum();
        room > 3 * rows.iter().sum::<usize>() + FEW_ROWS
            || self.grid.cells() / 8 > grid.cells().max(FEW_CELLS)
    }
}

/// A size with room to spare, so that bounds grow geometrically and soon stop.
fn with_slack(size: usize) -> usize {
    size + size / 8
}

/// The old grid, widened where the new one is larger.
fn covering(old: &Grid, new: &Grid) -> Option<Grid> {
    let widen = |(&old, &new): (&u32, &u32)| if new > old { with_slack(new as usize) as u32 } else { old };
    let shape = Vec::from_iter(old.shape().iter().zip(new.shape()).map(widen));
    let is_alike = old.axes() == new.axes() && old.is_lattice() == new.is_lattice();
    Grid::with_shape(old.batch().max(new.batch()), &shape).ok().filter(|_| is_alike)
}

/// Does the work layer by layer, and counts the rows of each level. More than any `limit` is an error.
fn count_rows<T>(
    device: &Device,
    sites: &Sites,
    limit: Option<usize>,
    work: impl FnOnce(&Device) -> Result<T>,
) -> Result<(T, Vec<usize>)> {
    let levels = Arc::new(Levels::Counted { rows: Mutex::default(), limit });
    levels.note(sites.rows())?;
    let mut counting = device.clone();
    counting.levels = Some(levels.clone());
    let result = work(&counting)?;
    let Levels::Counted { rows, .. } = &*levels else { unreachable!("they were set above") };
    Ok((result, mem::take(&mut *rows.lock())))
}

fn run_directly(
    device: &Device,
    sites: &Sites,
    features: &Tensor,
    work: Work<'_>,
    limit: Option<usize>,
) -> Result<Replayed> {
    let (outputs, rows) = count_rows(device, sites, limit, |device| work(device, sites, features))?;
    Ok(Replayed { outputs, rows })
}

/// Records a network's work once it has seen a scan, and replays it for later ones with one read-back.
///
/// A scan that does not fit runs directly, and widens the bounds for the next. After a few scans in a row that are far
/// smaller, the bounds are learnt afresh. Threads may share a replayer.
#[derive(Default)]
pub struct Replayer {
    fixed_rows: Option<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bounds: Option<Arc<Bounds>>,
    idle: Vec<Recording>,
    cannot_record: bool,
    /// The scans in a row that the bounds have dwarfed.
    small_scans: u32,
    /// How often the bounds were dropped for that. Each time doubles the wait, so that mixed sizes settle.
    fresh_starts: u32,
}

impl Replayer {
    /// A replayer that makes room for `rows` rows at every level at once, and refuses a scan that needs more.
    pub fn fixed(rows: usize) -> Self {
        Self { fixed_rows: Some(rows), state: Mutex::default() }
    }

    /// The device memory that its idle recordings hold.
    pub fn bytes(&self) -> usize {
        self.state.lock().idle.iter().map(Recording::bytes).sum()
    }

    /// Returns what `work` does. It must do the same at every call, on the one device that it is given, with operations
    /// that can be replayed. A tensor that it keeps from being recorded has no memory, and every device refuses it.
    /// `meanwhile` is called when the work has been queued, and before any last wait.
    pub fn run(
        &self,
        device: &Device,
        sites: &Sites,
        features: &Tensor,
        work: Work<'_>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Replayed> {
        require!(
            device.context().tape().is_none(),
            "work that is being recorded cannot run another replayer"
        );
        device.check_own(sites)?;
        device.context().check_tensor("the input", features)?;
        check_exactly("the input", features, features.dtype(), &[sites.rows(), features.columns()])?;
        // Bounds follow earlier scans and plans follow bounds, so a replay's rounding may depend on the past.
        let context = device.context();
        let replayable = !(features.is_empty() || context.is_capturing() || context.policy().deterministic);
        if replayable
            && let Some(mut recording) = self.take(device, sites, features, work)
            && let Some(replayed) = recording.run(device, sites, features, meanwhile)?
        {
            let is_dwarfed =
                self.fixed_rows.is_none() && recording.bounds.dwarf(sites.grid(), &replayed.rows);
            self.put_back(recording, is_dwarfed);
            return Ok(replayed);
        }

        let ran = run_directly(device, sites, features, work, self.fixed_rows)?;
        meanwhile();
        if replayable {
            self.widen(context.policy(), sites.grid(), features, &ran.rows);
        }
        Ok(ran)
    }

    /// An idle or new recording that admits the input.
    fn take(&self, device: &Device, sites: &Sites, features: &Tensor, work: Work<'_>) -> Option<Recording> {
        let (context, mut state) = (device.context(), self.state.lock());
        let admits =
            |bounds: &Arc<Bounds>| !state.cannot_record && bounds.admit(context.policy(), sites, features);
        let bounds = state.bounds.clone().filter(admits)?;
        if let Some(at) = state.idle.iter().rposition(|recording| recording.stream == context.stream()) {
            return Some(state.idle.remove(at));
        }
        drop(state);
        match Recording::new(device, &bounds, features, work) {
            Ok(Some(recording)) => return Some(recording),
            // Memory may be free again at the next call.
            Err(error @ Error::OutOfMemory { .. }) => {
                tracing::debug!("this scan runs layer by layer, because recording failed: {error}");
                return None;
            }
            Err(error) => sparsefold_core::warn!(
                "the network runs layer by layer, because recording it failed: {error}"
            ),
            Ok(None) => {}
        }
        self.state.lock().cannot_record = true;
        None
    }

    // Recordings are dropped with no lock held, here and below, because an allocator may wait for Python's.
    fn put_back(&self, recording: Recording, is_dwarfed: bool) {
        const FIRST_PATIENCE: u32 = 2;
        let mut state = self.state.lock();
        if !state.bounds.as_ref().is_some_and(|bounds| Arc::ptr_eq(bounds, &recording.bounds)) {
            return;
        }
        state.idle.push(recording);
        state.small_scans = if is_dwarfed { state.small_scans + 1 } else { 0 };
        let mut unwanted = state.idle.len().saturating_sub(MAX_IDLE);
        if state.small_scans >= FIRST_PATIENCE << state.fresh_starts.min(6) {
            (state.bounds, state.small_scans, unwanted) = (None, 0, state.idle.len());
            state.fresh_starts += 1;
        }
        let dropped = Vec::from_iter(state.idle.drain(..unwanted));
        drop((state, dropped));
    }

    /// Makes the bounds admit a scan whose levels had these rows.
    fn widen(&self, policy: &Policy, grid: &Grid, features: &Tensor, rows: &[usize]) {
        let mut state = self.state.lock();
        let old = state.bounds.as_deref();
        // Fixed bounds are never widened, so a tiny scan that warms the network up must not choose its plans.
        let largest = rows.iter().fold(1, |largest, &rows| rows.max(largest));
        let growth = self.fixed_rows.map_or(1, |fixed| (fixed / USUAL_HEADROOM / largest).max(1));
        let levels = rows.iter().enumerate().map(|(level, &rows)| {
            let known = old.and_then(|old| old.levels.get(level));
            let wanted = self.fixed_rows.unwrap_or(with_slack(rows).next_multiple_of(256)).clamp(1, MAX_ROWS);
            RowBound {
                most_rows: known.map_or(wanted, |known| known.most_rows.max(wanted)),
                usual_rows: known.map_or(0, |known| known.usual_rows).max(growth * rows),
            }
        });
        let bounds = Bounds {
            policy: policy.clone(),
            dtype: features.dtype(),
            columns: features.columns(),
            grid: old.and_then(|old| covering(&old.grid, grid)).unwrap_or(*grid),
            is_exact: false,
            levels: levels.collect(),
        };
        state.bounds = Some(Arc::new(bounds));
        let outdated = mem::take(&mut state.idle);
        drop((state, outdated));
    }
}

impl std::fmt::Debug for Replayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Replayer").field("fixed_rows", &self.fixed_rows).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_under_a_fixed_bound_do_not_follow_a_tiny_scan() -> Result<()> {
        let (features, grid) = (Device::named("cpu")?.upload(&[0f32], &[1, 1])?, Grid::new(1, &[8])?);
        let usual_rows = |replayer: Replayer, rows: &[usize]| {
            replayer.widen(&Policy::default(), &grid, &features, rows);
            let bounds = replayer.state.into_inner().bounds.unwrap();
            Vec::from_iter(bounds.levels.iter().map(|level| level.usual_rows))
        };
        assert_eq!(usual_rows(Replayer::fixed(8000), &[10, 20, 5]), [1000, 2000, 500]);
        assert_eq!(usual_rows(Replayer::fixed(8000), &[3000, 900]), [3000, 900]);
        assert_eq!(usual_rows(Replayer::default(), &[10, 20]), [10, 20]);
        Ok(())
    }
}
