//! One network's own policy, allocator and kernels.

use std::{
    ffi::{c_char, c_void},
    ptr,
    sync::Arc,
};

use sparsefold_core::{ALIGNMENT, Heap, Pool, invalid, require};
use sparsefold_net::{BackendKind, Device, Error, KernelBundle, Policy, Result, Selector};

use crate::{
    Status,
    arguments::{create, destroy, object_mut, text},
    status::guard,
};

/// Settings for loading a network. They are copied, so they may be freed or changed afterwards.
#[derive(Default)]
pub struct Options {
    settings: Vec<(String, String)>,
    hook: Option<Hook>,
    pub(crate) bundle: Option<KernelBundle>,
}

/// Returns so many bytes of the network's device, aligned to 16, or null. `cudaMalloc` would do.
pub type Allocate = Option<unsafe extern "C" fn(user: *mut c_void, bytes: usize) -> *mut c_void>;
/// Takes such memory back. Work on it may still be queued, so like `cudaFree` it must wait for that before any reuse.
pub type Release = Option<unsafe extern "C" fn(user: *mut c_void, memory: *mut c_void, bytes: usize)>;

#[derive(Clone, Copy)]
struct Hook {
    allocate: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    release: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
    /// The address that both get.
    user: usize,
}

struct HookedHeap(Hook, Selector);

// SAFETY: whoever set the hook promised fresh memory of that size, and its alignment is checked.
unsafe impl Heap for HookedHeap {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let Self(Hook { allocate, user, .. }, device) = *self;
        // SAFETY: whoever set the hook promised that any thread may call it.
        let address =
            unsafe { allocate(ptr::with_exposed_provenance_mut(user), bytes) }.expose_provenance() as u64;
        if address == 0 {
            return Err(Error::OutOfMemory { device, bytes });
        }
        if !address.is_multiple_of(ALIGNMENT as u64) {
            // SAFETY: it has just been allocated.
            unsafe { self.free(address, bytes) };
            return Err(invalid!(
                "the allocator returned {address:#x}; it must be aligned to {ALIGNMENT} bytes"
            ));
        }
        Ok(address)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        let [user, memory] = [self.0.user, address as usize].map(ptr::with_exposed_provenance_mut);
        // SAFETY: the memory is the hook's, and no new work uses it.
        unsafe { (self.0.release)(user, memory, bytes) }
    }
}

impl Options {
    /// The selected device, or else the best, as these options change it.
    pub(crate) fn open(&self, selector: Option<Selector>) -> Result<Device> {
        let device = match &self.bundle {
            Some(bundle) => Device::with_bundle(selector, bundle),
            None => selector.map_or_else(Device::best, Device::open),
        }?
        .with_own_pool();
        let (mut context, selector) = (device.context().clone(), device.selector());
        self.settings.iter().try_for_each(|(name, value)| context.policy_mut().set(name, value))?;
        if let Some(hook) = self.hook {
            require!(
                selector.backend != BackendKind::OpenCl,
                "an OpenCL device has a context of its own, so it takes no allocator"
            );
            // SAFETY: whoever set the hook promised memory of the network's device.
            unsafe { context.set_allocator(Arc::new(Pool::new(Arc::new(HookedHeap(hook, selector))))) };
        }
        device.with_context(context)
    }
}

/// Makes `*options`, with nothing set.
///
/// # Safety
///
/// `options` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_options_create(options: *mut *mut Options) -> Status {
    // SAFETY: the caller promises it.
    unsafe { create("options", options, || Ok(Box::default())) }
}

/// Changes one setting of the policy, such as "threads" to "2", or "deterministic" to "on".
///
/// The names and values are those of the environment's variables, in lower case and without `SPARSEFOLD_`.
///
/// # Safety
///
/// The strings are terminated, and no other call uses the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_options_set_policy(
    options: *mut Options,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    guard(|| {
        // SAFETY: the caller promises it.
        let (options, name, value) =
            unsafe { (object_mut("options", options)?, text("name", name)?, text("value", value)?) };
        Policy::default().set(name, value).map_err(|why| invalid!("{name} cannot be {value:?}: {why}"))?;
        options.settings.push((name.into(), value.into()));
        Ok(())
    })
}

/// Takes all of the network's device memory from two functions, which get `user`.
///
/// The library recycles blocks, so it calls them seldom. All is released once the network, its pipelines and its
/// results have been freed.
///
/// # Safety
///
/// The functions do as their types say until then, on any thread, and call nothing of sparsefold's. No other call uses
/// the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_options_set_allocator(
    options: *mut Options,
    allocate: Allocate,
    release: Release,
    user: *mut c_void,
) -> Status {
    guard(|| {
        let (allocate, release) =
            allocate.zip(release).ok_or_else(|| invalid!("allocate or release is null"))?;
        // SAFETY: the caller promises it.
        unsafe { object_mut("options", options) }?.hook =
            Some(Hook { allocate, release, user: user.expose_provenance() });
        Ok(())
    })
}

/// Reads a bundle that `sparsefold compile --model` wrote. The network then needs no compiler and no writable disk.
///
/// # Safety
///
/// `path` is terminated, and no other call uses the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_options_set_kernels(
    options: *mut Options,
    path: *const c_char,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        object_mut("options", options)?.bundle = Some(KernelBundle::load(text("path", path)?)?);
        Ok(())
    })
}

/// Frees options, unless they are null.
///
/// # Safety
///
/// No other call uses them now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_options_free(options: *mut Options) {
    // SAFETY: the caller promises it.
    unsafe { destroy(options) }
}
