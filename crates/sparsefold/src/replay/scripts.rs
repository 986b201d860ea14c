//! Records work that runs in parts, such as a training step, and finds the script that suits each scan.
//!
//! A script's first part makes the sites, and the host then reads their rows. Plans and the order of sums depend on each
//! level's rows rounded up to a power of two, which are the scan's *class*. A script serves only its own class, so a replay
//! gives the bits of a direct run, whatever came before. A script holds no device memory, and so many can be kept.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold_core::{DType, Error, Extents, Port, Result, Role, Sites, Tape, Tensor, invalid};

use super::{
    Bounds, Levels, RowBound, count_rows, covering,
    levels::{level_of, start_taping},
    step::{Kind, PortId, Recorded, SitesPort, Step},
};
use crate::Device;

/// Past this many classes or scripts, the longest unused is dropped.
const MOST_KEPT: usize = 32;

/// A scan's class is known only once a script's first part has run. A wrong guess costs that part.
const MOST_GUESSES: usize = 3;

/// The scripts of one piece of work. A `Key` tells its variants apart, and `Notes` are what their recorder wants to keep.
pub struct Scripts<Key, Notes>(Mutex<Known<Key, Notes>>);

/// Each list has the latest first.
struct Known<Key, Notes> {
    classes: Vec<Arc<Bounds>>,
    scripts: Vec<(Key, Arc<Recorded>, Arc<Notes>)>,
    cannot_record: bool,
}

impl<Key, Notes> Default for Scripts<Key, Notes> {
    fn default() -> Self {
        Self(Mutex::new(Known { classes: Vec::new(), scripts: Vec::new(), cannot_record: false }))
    }
}

impl Bounds {
    /// Whether the first levels are of its class, if they have these rows.
    fn has_class(&self, rows: &[usize]) -> bool {
        let mut levels = self.levels.iter().zip(rows);
        levels.all(|(level, rows)| level.usual_rows.next_power_of_two() == rows.next_power_of_two())
    }

    fn serves(&self, rows: &[usize]) -> bool {
        self.has_class(rows)
            && self.levels.iter().zip(rows).all(|(level, rows)| (1..=level.most_rows).contains(rows))
    }
}

fn promote<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T) -> bool) {
    list.retain(|known| !is_same(known));
    list.insert(0, item);
    list.truncate(MOST_KEPT);
}

impl<Key: Clone + PartialEq, Notes> Scripts<Key, Notes> {
    /// Whether the device could replay anything now.
    pub fn are_possible(&self, device: &Device) -> bool {
        device.programmable().is_some() && !device.context().is_capturing() && !self.0.lock().cannot_record
    }

    /// Does the work directly, and makes room for scans like this one.
    pub fn learn<T>(
        &self,
        device: &Device,
        (sites, features): (&Sites, &Tensor),
        work: impl FnOnce(&Device) -> Result<T>,
    ) -> Result<T> {
        let (result, rows) = count_rows(device, sites, None, work)?;
        let (policy, known) = (device.context().policy(), &mut *self.0.lock());
        let old =
            known.classes.iter().find(|class| class.has_class(&rows) && class.policy == *policy).cloned();
        if rows.contains(&0)
            || old.as_ref().is_some_and(|old| old.serves(&rows) && old.admit(policy, sites, features))
        {
            return Ok(result);
        }
        // Room to spare is memory that every step holds, so a class gets more only once it has been outgrown.
        let spare = if old.is_some() { 16 } else { 64 };
        let levels = rows.iter().enumerate().map(|(level, &rows)| {
            let before =
                old.as_ref().and_then(|old| old.levels.get(level)).map_or(0, |level| level.most_rows);
            let most_rows =
                (rows + rows / spare).next_multiple_of(256).max(before).min(rows.next_power_of_two());
            RowBound { most_rows, usual_rows: rows }
        });
        let bounds = Bounds {
            policy: policy.clone(),
            dtype: features.dtype(),
            columns: features.columns(),
            grid: old.as_ref().and_then(|old| covering(&old.grid, sites.grid())).unwrap_or(*sites.grid()),
            is_exact: false,
            levels: levels.collect(),
        };
        let is_outgrown = |class: &Arc<Bounds>| old.as_ref().is_some_and(|old| Arc::ptr_eq(old, class));
        known.scripts.retain(|(_, recorded, _)| !is_outgrown(&recorded.bounds));
        promote(&mut known.classes, Arc::new(bounds), is_outgrown);
        Ok(result)
    }

    /// Runs the first part of a script that suits the scan, if one like it has been learnt.
    ///
    /// `record` must do what the direct work did, and the same for equal keys.
    pub fn start(
        &self,
        device: &Device,
        (sites, features): (&Sites, &Tensor),
        key: &Key,
        record: &dyn Fn(&mut Recorder) -> Result<Notes>,
    ) -> Result<Option<(Step, Arc<Notes>)>> {
        device.check_own(sites)?;
        let (policy, mut rows) = (device.context().policy(), vec![sites.rows()]);
        for _ in 0..MOST_GUESSES {
            let suits = |class: &&Arc<Bounds>| class.admit(policy, sites, features) && class.serves(&rows);
            let Some(bounds) = self.0.lock().classes.iter().find(suits).cloned() else { break };
            let Some((recorded, notes)) = self.script(device, &bounds, key, record) else { break };
            let step = Step::new(device, recorded, sites)?;
            if bounds.serves(step.rows()) {
                promote(&mut self.0.lock().classes, bounds.clone(), |class| Arc::ptr_eq(class, &bounds));
                return Ok(Some((step, notes)));
            }
            // After a level that has passed its bound, these are too few. The next guess counts again.
            rows = step.rows().into();
        }
        Ok(None)
    }

    fn script(
        &self,
        device: &Device,
        bounds: &Arc<Bounds>,
        key: &Key,
        record: &dyn Fn(&mut Recorder) -> Result<Notes>,
    ) -> Option<(Arc<Recorded>, Arc<Notes>)> {
        let is_it = |(its, recorded, _): &(Key, Arc<Recorded>, _)| {
            Arc::ptr_eq(&recorded.bounds, bounds) && its == key
        };
        let known = self.0.lock().scripts.iter().find(|script| is_it(script)).cloned();
        let script = known.map_or_else(
            || {
                let mut recorder = Recorder::new(device, bounds)?;
                let notes = record(&mut recorder)?;
                Ok::<_, Error>((key.clone(), Arc::new(recorder.finish()?), Arc::new(notes)))
            },
            Ok,
        );
        // Logging may wait for Python, and so comes before the lock.
        let script =
            script.inspect_err(|error| tracing::debug!("steps run layer by layer, because {error}")).ok();
        let known = &mut *self.0.lock();
        known.cannot_record |= script.is_none();
        let (key, recorded, notes) = script?;
        promote(&mut known.scripts, (key, recorded.clone(), notes.clone()), is_it);
        Some((recorded, notes))
    }
}

impl<Key, Notes> std::fmt::Debug for Scripts<Key, Notes> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scripts").finish_non_exhaustive()
    }
}

/// Takes a script down. Its first part must make every level whose rows do not follow from an earlier one's.
pub struct Recorder {
    /// The handle whose work goes onto the tape.
    pub device: Device,
    /// The input's sites.
    pub sites: Sites,
    tape: Arc<dyn Tape>,
    bounds: Arc<Bounds>,
    levels: Arc<Levels>,
    /// The levels that the first part makes, the input's included.
    counted: usize,
    ports: Vec<(Port, Kind)>,
    part: usize,
}

impl Recorder {
    fn new(device: &Device, bounds: &Arc<Bounds>) -> Result<Self> {
        let tape = device.operations().tape().ok_or_else(|| invalid!("the device has no tapes"))?;
        // SAFETY: the tape is the device's.
        let context = unsafe { device.context().taping(tape.clone()) };
        let records =
            context.allocate(Role::Workspace, DType::I32, &[bounds.levels.len(), Extents::WORDS])?;
        let (device, levels, first) = start_taping(device, &tape, bounds, &records)?;
        let coords =
            context.allocate(Role::Rulebook, DType::I32, &[first.most_rows, 1 + bounds.grid.axes()])?;
        // `Step` expects these two first.
        let ports = [records, coords.share()]
            .map(|tensor| (Port { tensor, part: 0, is_input: true }, Kind::Variable))
            .into();
        // SAFETY: each bound has a record, and nothing is claimed about the order.
        let sites = unsafe { Sites::derive(coords, bounds.grid, false, Some(first))? };
        Ok(Self { device, sites, tape, bounds: bounds.clone(), levels, counted: 1, ports, part: 0 })
    }

    /// Ends a part.
    pub fn cut(&mut self) {
        if self.part == 0 {
            self.counted = self.levels.count();
        }
        self.part = self.tape.cut();
    }

    /// A placeholder that each step fills or lends before the present part. It is shared, and so the work only reads it.
    pub fn constant(&mut self, dtype: DType, shape: &[usize]) -> Result<(PortId, Tensor)> {
        let tensor = self.device.context().allocate(Role::Output, dtype, shape)?;
        self.ports.push((Port { tensor: tensor.share(), part: self.part, is_input: true }, Kind::Constant));
        Ok((PortId(self.ports.len() - 1), tensor))
    }

    /// The same, for one that the work may write in place.
    pub fn variable(&mut self, dtype: DType, shape: &[usize]) -> Result<(PortId, Tensor)> {
        let tensor = self.device.context().allocate(Role::Output, dtype, shape)?;
        // SAFETY: a placeholder has no memory. This copy only names it, and leaves the other free to be written in place.
        let name = unsafe { Tensor::from_buffer(tensor.buffer().clone(), tensor.device(), dtype, shape)? };
        self.ports.push((Port { tensor: name, part: self.part, is_input: true }, Kind::Variable));
        Ok((PortId(self.ports.len() - 1), tensor))
    }

    /// Lets a step read a tensor after the present part.
    pub fn output(&mut self, tensor: &Tensor) -> PortId {
        let is_it = |(port, _): &(Port, _)| port.tensor.buffer().address() == tensor.buffer().address();
        let number = self.ports.iter().position(is_it).unwrap_or(self.ports.len());
        match self.ports.get_mut(number) {
            Some((known, _)) => known.part = self.part,
            None => self
                .ports
                .push((Port { tensor: tensor.share(), part: self.part, is_input: false }, Kind::Output)),
        }
        PortId(number)
    }

    /// The same, for one of many tensors. Those of one part and type are allocated together.
    pub fn small_output(&mut self, tensor: &Tensor) -> PortId {
        let (known, port) = (self.ports.len(), self.output(tensor));
        self.ports[known..].iter_mut().for_each(|(_, kind)| *kind = Kind::SmallOutput);
        port
    }

    /// Lets a step read sites that the first part has made.
    pub fn sites(&mut self, sites: &Sites) -> Result<SitesPort> {
        let level = Some(level_of(sites)?).filter(|&level| level < self.counted);
        let level = level.ok_or_else(|| invalid!("the rows of these sites are found too late"))?;
        Ok(SitesPort { level, is_ordered: sites.is_distinct(), coords: self.output(sites.coords()) })
    }

    fn finish(self) -> Result<Recorded> {
        let (ports, kinds): (Vec<_>, Vec<_>) = self.ports.into_iter().unzip();
        let (script, origins) = (self.tape.script(&ports)?, self.levels.take_origins());
        Ok(Recorded { bounds: self.bounds, script, origins, counted: self.counted, ports, kinds })
    }
}
