//! Handles whose kernels and plans come from a bundle.

use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sparsefold_core::{
    BackendKind, Compile, Config, Error, Plan, Problem, Result, Selector, invalid, require,
};
use sparsefold_gpu::KernelBundle;
use sparsefold_tune::Choice;

use crate::Device;

/// A handle's bundle, and the plans that have been looked up in it.
pub(crate) struct Bundled {
    bundle: KernelBundle,
    plans: RwLock<FxHashMap<Problem, Plan>>,
}

impl Device {
    /// Opens a GPU to run the bundle's network. It needs only the vendor's driver: no compiler, and no folder to write to.
    ///
    /// With no selector it is the device that `SPARSEFOLD_DEVICE` names, or else the first of the bundle's backend.
    /// The handle compiles nothing, and takes its plans from the bundle.
    pub fn with_bundle(selector: Option<Selector>, bundle: &KernelBundle) -> Result<Self> {
        let (name, architecture) = (bundle.backend(), bundle.architecture().escape_debug());
        let backend =
            [BackendKind::Cuda, BackendKind::Hip].into_iter().find(|backend| backend.name() == name);
        let backend = backend
            .ok_or_else(|| invalid!("the kernel bundle is for the backend {name:?}, which takes none"))?;
        let selector = selector.or(Config::get()?.device).unwrap_or(Selector { backend, index: 0 });
        require!(
            selector.backend == backend,
            "the kernel bundle is for {architecture}, and the device is {selector}; use a {backend} device"
        );
        let device = match Self::open(selector) {
            Err(Error::Unavailable { .. }) => Self::open_without_compiler(selector),
            opened => opened,
        }?;
        device.compiler()?.add_bundle(bundle)?;
        let mut device = device.with_policy(|policy| policy.compile = Compile::Nothing);
        device.bundled = Some(Arc::new(Bundled { bundle: bundle.clone(), plans: RwLock::default() }));
        Ok(device)
    }

    /// The bundle that this handle was opened [with](Self::with_bundle).
    pub fn bundle(&self) -> Option<&KernelBundle> {
        self.bundled.as_ref().map(|bundled| &bundled.bundle)
    }
}

impl Bundled {
    pub(crate) fn choose(&self, device: &Device, problem: &Problem) -> Result<Choice> {
        if let Some(&plan) = self.plans.read().get(problem) {
            return Ok(Choice::bundled(*problem, plan));
        }
        let plan = device.compiler()?.bundled_plan(&self.bundle, problem)?;
        self.plans.write().insert(*problem, plan);
        Ok(Choice::bundled(*problem, plan))
    }
}
