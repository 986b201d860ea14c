//! sparsefold's nodes for ONNX Runtime, which `docs/onnx.md` specifies.
//!
//! The runtime hands over its own table of functions, so nothing of it is linked. The C library and the Python package
//! both export [`RegisterCustomOps`], which is the name that the runtime looks for in a library. The tests are among
//! the Python package's, where the real runtime is.

mod nodes;
mod operator;
mod runtime;

use std::{ffi::CStr, ptr};

use ort_sys::{OrtApiBase, OrtSessionOptions, OrtStatusPtr};
use parking_lot::Mutex;
use sparsefold_core::invalid;
use sparsefold_net::{Policy, Result, Selector};

use self::{
    nodes::{Place, SparseNetwork, Voxelize},
    operator::Operator,
    runtime::{Runtime, call},
};

const DOMAIN: &CStr = c"org.sparsefold";
/// The version of that domain's operator set.
const OPSET: i32 = 1;

/// Adds sparsefold's nodes to a session's options, and returns null or the runtime's own kind of error.
///
/// The options' entries `sparsefold.device` and `sparsefold.threads` say where the nodes run, and must be set first.
///
/// # Safety
///
/// Both pointers are the runtime's, and no other thread uses the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn RegisterCustomOps(
    options: *mut OrtSessionOptions,
    base: *const OrtApiBase,
) -> OrtStatusPtr {
    // SAFETY: the caller promises it. A table of any version starts with the function that makes an error.
    unsafe {
        let api = |version| ((*base).GetApi)(version).as_ref().map(Runtime);
        match (api(Runtime::VERSION), api(1)) {
            (Some(runtime), _) => runtime.guard(|| register(runtime, options)),
            (None, Some(old)) => {
                old.guard(|| Err(invalid!("its nodes need ONNX Runtime 1.{} or later", Runtime::VERSION)))
            }
            (None, None) => OrtStatusPtr::default(),
        }
    }
}

/// # Safety
///
/// As for [`RegisterCustomOps`].
unsafe fn register(runtime: Runtime, options: *mut OrtSessionOptions) -> Result<()> {
    /// A domain must outlive every session that has it, and nothing says when that is. So there is one for each place.
    static DOMAINS: Mutex<Vec<(Place, usize)>> = Mutex::new(Vec::new());
    // SAFETY: the caller promises the options. The domain and its operators are never freed.
    unsafe {
        let mut policy = Policy::default();
        if let Some(threads) = runtime.entry(options, c"sparsefold.threads")? {
            policy
                .set("threads", &threads)
                .map_err(|why| invalid!("sparsefold.threads is {threads:?}: {why}"))?;
        }
        let selector =
            runtime.entry(options, c"sparsefold.device")?.map(|name| name.parse::<Selector>()).transpose()?;
        let (place, mut domains) = (Place { selector, threads: policy.threads }, DOMAINS.lock());
        if let Some(&(_, domain)) = domains.iter().find(|(known, _)| *known == place) {
            return call!(runtime, AddCustomOpDomain(options, ptr::with_exposed_provenance_mut(domain)));
        }
        let mut domain = ptr::null_mut();
        call!(runtime, CreateCustomOpDomain(DOMAIN.as_ptr(), &mut domain))?;
        for operator in
            [Operator::leak::<Voxelize>(runtime, place), Operator::leak::<SparseNetwork>(runtime, place)]
        {
            call!(runtime, CustomOpDomain_Add(domain, operator))?;
        }
        domains.push((place, domain.expose_provenance()));
        call!(runtime, AddCustomOpDomain(options, domain))
    }
}
