//! The handle through which all work is done.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sparsefold_core::{
    Config, DType, DeviceInfo, ExecutionContext, Operations, Policy, Result, Role, Selector, Tensor, invalid,
};
use sparsefold_tune::Tuner;

use crate::{
    engine::{self, Dispatch, Engine},
    inventory,
    recording::Levels,
};

/// A CPU or GPU, with the [`ExecutionContext`] in which its operations run.
///
/// Clones are cheap. They share the device's kernels and memory, and each has its own context.
/// On a GPU an operation queues its work and returns, unless its documentation says that it waits.
#[derive(Clone)]
pub struct Device {
    opened: Arc<Opened>,
    context: ExecutionContext,
    /// Within a [`Replayer`](crate::Replayer), the sites that have been made.
    pub(crate) levels: Option<Arc<Levels>>,
}

/// What all the handles of one device share.
struct Opened {
    info: &'static DeviceInfo,
    engine: Engine,
    tuner: Tuner,
}

impl Device {
    /// Opens the device that `SPARSEFOLD_DEVICE` names, or else the best one: a GPU if there is any.
    pub fn best() -> Result<Self> {
        match Config::get()?.device {
            Some(selector) => Self::open(selector),
            None => Self::open(inventory::devices()?.default),
        }
    }

    /// Opens the device with a name such as `cpu` or `cuda:0`. It never falls back on another.
    pub fn named(name: &str) -> Result<Self> {
        Self::open(name.parse()?)
    }

    /// Opens the selected device, on its default stream and with a pool for its memory.
    pub fn open(selector: Selector) -> Result<Self> {
        // A device is opened once, so that a tensor's selector identifies the context of its memory.
        static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut devices = OPENED.lock();
        if let Some(device) = devices.iter().find(|device| device.selector() == selector) {
            return Ok(device.clone());
        }
        let config = Config::get()?;
        let info = inventory::find(selector)?;
        let (engine, allocator) = engine::open(info)?;
        // SAFETY: the backend made this allocator for this device.
        let mut context = unsafe { ExecutionContext::new(selector, allocator) };
        context.policy_mut().clone_from(&config.policy);
        let opened = Arc::new(Opened { info, engine, tuner: Tuner::new(info)? });
        let device = Self { opened, context, levels: None };
        devices.push(device.clone());
        Ok(device)
    }

    /// The name that selects this device.
    pub fn selector(&self) -> Selector {
        self.opened.info.selector
    }

    /// The device's description.
    pub fn info(&self) -> &DeviceInfo {
        self.opened.info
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
        Ok(Self { opened: self.opened.clone(), context, levels: self.levels.clone() })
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

    /// Allocates a result and, unless it is empty, has the backend fill it.
    pub(crate) fn produce(
        &self,
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&dyn Operations, &ExecutionContext, &mut Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let mut output = self.context.allocate(Role::Output, dtype, shape)?;
        if !output.is_empty() {
            fill(self.operations(), &self.context, &mut output)?;
        }
        Ok(output)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {})", self.selector(), self.info().name)
    }
}
