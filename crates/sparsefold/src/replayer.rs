//! Runs the same work on scan after scan: from a recording when the scan fits one, and directly when not.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold_core::{DType, Grid, MAX_ROWS, Policy, Result, Sites, Tensor};

use crate::{
    Device,
    recording::{Counts, Levels, Recording},
};

/// Features, and where their rows lie.
pub type Sparse = (Sites, Tensor);

pub(crate) type Work<'a> = &'a dyn Fn(&Device, &Sites, &Tensor) -> Result<Vec<Sparse>>;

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
    pub(crate) grid: Grid,
    pub(crate) levels: Vec<RowBound>,
}

#[derive(Clone, Copy)]
pub(crate) struct RowBound {
    pub(crate) most_rows: usize,
    pub(crate) usual_rows: usize,
}

impl Bounds {
    fn admit(&self, policy: &Policy, sites: &Sites, features: &Tensor) -> bool {
        (self.dtype, self.columns, &self.policy) == (features.dtype(), features.columns(), policy)
            && sites.rows() <= self.levels[0].most_rows
            && covering(&self.grid, sites.grid()) == Some(self.grid)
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
    Grid::new(old.batch().max(new.batch()), &shape).ok().filter(|_| old.axes() == new.axes())
}

/// Records a network's work once it has seen a scan, and replays it for later ones with one read-back.
///
/// A scan that does not fit runs directly, and widens the bounds for the next. Threads may share a replayer.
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

    /// Returns what `work` does. It must do the same at every call, on the one device that it is given, and
    /// keep none of the tensors that it makes. It may convolve, pool, apply post-operations, add, cast and
    /// concatenate. `meanwhile` is called when the work has been queued, and before any last wait.
    pub fn run(
        &self,
        device: &Device,
        sites: &Sites,
        features: &Tensor,
        work: Work<'_>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Sparse>> {
        device.check_device("the tensor of coords", sites.device())?;
        device.check_exactly("the input", features, features.dtype(), &[sites.rows(), features.columns()])?;
        // Bounds follow earlier scans and plans follow bounds, so a replay's rounding may depend on the past.
        let context = device.context();
        let replayable = !(features.is_empty() || context.is_capturing() || context.policy().deterministic);
        if replayable && let Some(mut recording) = self.take(device, sites, features, work) {
            let outputs = recording.run(device, sites, features, meanwhile)?;
            if let Some(outputs) = outputs {
                self.put_back(recording);
                return Ok(outputs);
            }
        }

        let counts = Counts { rows: Mutex::default(), limit: self.fixed_rows };
        counts.note(sites.rows())?;
        let mut counting = device.clone();
        let levels = counting.levels.insert(Arc::new(Levels::Counted(counts))).clone();
        let outputs = work(&counting, sites, features)?;
        meanwhile();
        if replayable && let Levels::Counted(counts) = &*levels {
            self.widen(context.policy(), sites.grid(), features, &counts.rows.lock());
        }
        Ok(outputs)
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
        let recording = Recording::new(device, &bounds, features, work).unwrap_or_else(|error| {
            sparsefold_core::warn!("the network runs layer by layer, because recording it failed: {error}");
            None
        });
        self.state.lock().cannot_record = recording.is_none();
        recording
    }

    // Recordings are dropped with no lock held, here and below, because an allocator may wait for Python's.
    fn put_back(&self, recording: Recording) {
        let mut state = self.state.lock();
        if state.bounds.as_ref().is_some_and(|bounds| Arc::ptr_eq(bounds, &recording.bounds)) {
            state.idle.push(recording);
            let oldest = (state.idle.len() > MAX_IDLE).then(|| state.idle.remove(0));
            drop((state, oldest));
        }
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
            levels: levels.collect(),
        };
        state.bounds = Some(Arc::new(bounds));
        let outdated = std::mem::take(&mut state.idle);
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
