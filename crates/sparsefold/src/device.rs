//! The handle through which all work is done.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sparsefold_core::{
    Allocator, BackendKind, Config, DeviceInfo, ExecutionContext, Operations, Policy, Result, Selector,
    invalid, require,
};
use sparsefold_cpu::Cpu;
use sparsefold_gpu::{Absent, Backend, Programmable};
use sparsefold_tune::Tuner;

use crate::{
    ahead::DryRun,
    bundled::Bundled,
    engine::{self, Dispatch, Engine},
    inventory,
    replay::Levels,
};

/// A device is opened once and stays so, and a tensor's selector therefore identifies the context of its memory.
static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// A CPU or GPU, with the [`ExecutionContext`] in which its operations run.
///
/// Clones are cheap. They share the device's kernels and memory, and each has its own context.
/// On a GPU an operation queues its work and returns, unless its documentation says that it waits.
#[derive(Clone)]
pub struct Device {
    opened: Arc<Opened>,
    pub(crate) context: ExecutionContext,
    /// Within a [`Replayer`](crate::Replayer), the sites that have been made.
    pub(crate) levels: Option<Arc<Levels>>,
    pub(crate) bundled: Option<Arc<Bundled>>,
}

/// What all the handles of one device share.
struct Opened {
    info: Cow<'static, DeviceInfo>,
    engine: Engine,
    tuner: Arc<Tuner>,
    dry_run: Option<DryRun>,
}

impl Device {
    /// Opens the device that `SPARSEFOLD_DEVICE` names, or else the best one: a GPU if there is any.
    pub fn best() -> Result<Self> {
        match Config::get()?.device {
            Some(selector) => Self::open(selector),
            None => Self::open(inventory::best()?),
        }
    }

    /// Opens the device with a name such as `cpu` or `cuda:0`. It never falls back on another.
    pub fn named(name: &str) -> Result<Self> {
        Self::open(name.parse()?)
    }

    /// Opens the selected device, on its default stream and with a pool for its memory.
    pub fn open(selector: Selector) -> Result<Self> {
        let mut devices = OPENED.lock();
        if let Some(device) = devices.iter().find(|device| device.selector() == selector) {
            return Ok(device.clone());
        }
        let info = inventory::find(selector)?;
        Self::register(&mut devices, info, engine::open(info)?)
    }

    /// Makes a device of a program's own backend. It runs every operation, and lasts as long as the process.
    ///
    /// Its name is `custom:0` for the first such device, `custom:1` for the second, and so on, whatever the backend's
    /// description says. Its tensors therefore never pass for those of a device that the backend wraps.
    pub fn from_backend<B: Backend>(backend: B) -> Result<Self> {
        let (mut devices, mut info) = (OPENED.lock(), backend.info().clone());
        let index =
            devices.iter().filter(|device| device.selector().backend == BackendKind::Custom).count() as u32;
        (info.selector, info.has_pointers) =
            (Selector { backend: BackendKind::Custom, index }, B::HAS_POINTERS);
        Self::register(&mut devices, Box::leak(Box::new(info)), engine::custom(backend))
    }

    /// Opens a GPU that was not listed, perhaps only because it has no compiler.
    pub(crate) fn open_without_compiler(selector: Selector) -> Result<Self> {
        let mut devices = OPENED.lock();
        if let Some(device) = devices.iter().find(|device| device.selector() == selector) {
            return Ok(device.clone());
        }
        let (info, engine) = engine::open_without_compiler(selector)?;
        Self::register(&mut devices, Box::leak(Box::new(info)), engine)
    }

    /// A device on which work computes nothing, and only shows which programs it needs. It is listed nowhere.
    #[doc(hidden)]
    pub fn absent(backend: Absent) -> Result<Self> {
        Self::register(&mut Vec::new(), Box::leak(Box::new(backend.info().clone())), engine::custom(backend))
    }

    /// Such a device in this one's place, with its tuner and its policy.
    pub(crate) fn stand_in(&self, backend: Absent, dry_run: DryRun) -> Self {
        let (info, tuner) = (Cow::<DeviceInfo>::Owned(backend.info().clone()), self.opened.tuner.clone());
        let (engine, allocator) = engine::custom(backend);
        // SAFETY: the backend made this allocator for this device.
        let mut context = unsafe { ExecutionContext::new(info.selector, allocator) };
        context.policy_mut().clone_from(self.context.policy());
        let opened = Arc::new(Opened { info, engine, tuner, dry_run: Some(dry_run) });
        Self { opened, context, levels: None, bundled: self.bundled.clone() }
    }

    pub(crate) fn dry_run(&self) -> Option<&DryRun> {
        self.opened.dry_run.as_ref()
    }

    fn register(
        devices: &mut Vec<Self>,
        info: &'static DeviceInfo,
        (engine, allocator): (Engine, Arc<dyn Allocator>),
    ) -> Result<Self> {
        // SAFETY: the backend made this allocator for this device.
        let mut context = unsafe { ExecutionContext::new(info.selector, allocator) };
        context.policy_mut().clone_from(&Config::get()?.policy);
        let device = Self {
            opened: Arc::new(Opened {
                info: Cow::Borrowed(info),
                engine,
                tuner: Arc::new(Tuner::new(info)?),
                dry_run: None,
            }),
            context,
            levels: None,
            bundled: None,
        };
        devices.push(device.clone());
        Ok(device)
    }

    /// The name that selects this device.
    pub fn selector(&self) -> Selector {
        self.opened.info.selector
    }

    /// The device's description.
    pub fn info(&self) -> &DeviceInfo {
        &self.opened.info
    }

    /// The bytes of the device's memory that no process holds now, if its driver tells. Most of OpenCL's do not.
    pub fn free_memory(&self) -> Option<u64> {
        self.operations().free_memory()
    }

    /// The stream, allocator and policy of this handle.
    pub fn context(&self) -> &ExecutionContext {
        &self.context
    }

    /// Another handle to this device, with a changed policy.
    ///
    /// ```
    /// let fast = sparsefold::Device::best()?.with_policy(|policy| policy.tf32 = true);
    /// assert!(fast.context().policy().tf32);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn with_policy(&self, change: impl FnOnce(&mut Policy)) -> Self {
        let mut device = self.clone();
        change(device.context.policy_mut());
        device
    }

    /// Another handle to this device, which works in a changed copy of its [`context`](Self::context).
    pub fn with_context(&self, context: ExecutionContext) -> Result<Self> {
        self.check_device("the context", context.device())?;
        Ok(Self {
            opened: self.opened.clone(),
            context,
            levels: self.levels.clone(),
            bundled: self.bundled.clone(),
        })
    }

    /// Another handle to this device, with a pool of its own. That returns its memory once nothing uses it.
    #[doc(hidden)]
    pub fn with_own_pool(&self) -> Self {
        let mut device = self.clone();
        // SAFETY: the backend makes this allocator for this device.
        unsafe {
            device
                .context
                .set_allocator(self.programmable().map_or_else(Cpu::allocator, Programmable::new_pool))
        };
        device
    }

    /// Waits until the work on this handle's stream has finished.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is this device's.
        unsafe { self.operations().synchronize(&self.context) }
    }

    /// Runs `work`, waits for it, and returns its result with the time that the device took.
    ///
    /// On a GPU that is the time between two events on this handle's stream.
    pub fn time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
        let (mut work, mut result) = (Some(work), None);
        let mut once = || work.take().map_or(Ok(()), |work| work().map(|value| result = Some(value)));
        // SAFETY: the context is this device's.
        let elapsed = unsafe { self.operations().time(&self.context, &mut once)? };
        Ok((result.ok_or_else(|| invalid!("{} did not run the work to be timed", self.selector()))?, elapsed))
    }

    pub(crate) fn operations(&self) -> &dyn Operations {
        self.opened.engine.operations()
    }

    pub(crate) fn tuner(&self) -> &Tuner {
        &self.opened.tuner
    }

    pub(crate) fn programmable(&self) -> Option<&dyn Programmable> {
        self.opened.engine.programmable()
    }

    pub(crate) fn check_device(&self, what: &str, there: Selector) -> Result<()> {
        let here = self.selector();
        require!(there == here, "{what} is on {there}, but the operation runs on {here}; use one device");
        Ok(())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {})", self.selector(), self.info().name)
    }
}
