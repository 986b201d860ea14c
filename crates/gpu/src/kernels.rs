//! The programs that a device has loaded.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use sparsefold_core::{Config, Result};

use crate::{Backend, Program, cache::CacheFile};

/// Finds each kernel in memory, or else on disk, or else compiles it.
pub(crate) struct Kernels<B: Backend>(RwLock<FxHashMap<Program, Slot<B>>>);

/// Each program has its own lock, so that several can compile at once.
type Slot<B> = Arc<Mutex<Option<Loaded<B>>>>;

struct Loaded<B: Backend> {
    kernels: Vec<(&'static str, Arc<B::Kernel>)>,
    module: B::Module,
}

impl<B: Backend> Kernels<B> {
    pub(crate) fn new() -> Self {
        Self(RwLock::default())
    }

    pub(crate) fn get(
        &self,
        backend: &B,
        program: &Program,
        name: &'static str,
        shared_bytes: u32,
    ) -> Result<Arc<B::Kernel>> {
        let known = self.0.read().get(program).cloned();
        let slot = known.unwrap_or_else(|| self.0.write().entry(program.clone()).or_default().clone());
        let mut slot = slot.lock();
        let loaded = match &mut *slot {
            Some(loaded) => loaded,
            empty => empty.insert(Loaded { kernels: Vec::new(), module: load(backend, program)? }),
        };
        if let Some((_, kernel)) = loaded.kernels.iter().find(|(known, _)| *known == name) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(backend.kernel(&loaded.module, name, shared_bytes)?);
        loaded.kernels.push((name, kernel.clone()));
        Ok(kernel)
    }
}

fn load<B: Backend>(backend: &B, program: &Program) -> Result<B::Module> {
    let compiler = backend.compiler();
    let text = program.text(compiler.prelude());
    let cache_dir = Config::get()?.cache_dir.as_deref();
    let file = cache_dir.map(|folder| CacheFile::new(folder, program.name(), compiler.fingerprint(), &text));
    if let Some(Ok(module)) = file.as_ref().and_then(CacheFile::read).map(|code| backend.load(&code)) {
        return Ok(module);
    }
    tracing::debug!("compiling {program}");
    let code = compiler.compile(program, &text)?.code;
    if let Some(file) = file {
        file.write(&code);
    }
    backend.load(&code)
}
