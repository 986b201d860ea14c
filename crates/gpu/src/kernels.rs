//! The programs that a device has loaded.

use std::{fs, path::Path, sync::Arc};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use sparsefold_core::{Config, Result, invalid, require};
use xxhash_rust::xxh3::xxh3_64;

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
        may_compile: bool,
    ) -> Result<Arc<B::Kernel>> {
        let known = self.0.read().get(program).cloned();
        let slot = known.unwrap_or_else(|| self.0.write().entry(program.clone()).or_default().clone());
        let mut slot = slot.lock();
        let loaded = match &mut *slot {
            Some(loaded) => loaded,
            empty => {
                empty.insert(Loaded { kernels: Vec::new(), module: load(backend, program, may_compile)? })
            }
        };
        if let Some((_, kernel)) = loaded.kernels.iter().find(|(known, _)| *known == name) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(backend.kernel(&loaded.module, name, shared_bytes)?);
        loaded.kernels.push((name, kernel.clone()));
        Ok(kernel)
    }
}

fn load<B: Backend>(backend: &B, program: &Program, may_compile: bool) -> Result<B::Module> {
    let (compiler, config) = (backend.compiler(), Config::get()?);
    let text = program.text(compiler.prelude());
    let dump = |extension, contents: &[u8]| {
        let Some(folder) = &config.dump_dir else { return Ok(()) };
        let hash = xxh3_64([compiler.fingerprint(), &text].concat().as_bytes());
        write_dump(folder, &format!("{}-{hash:016x}.{extension}", program.name()), contents)
    };
    dump("c", text.as_bytes())?;

    let cache_dir = config.cache_dir.as_deref();
    let file = cache_dir.map(|folder| CacheFile::new(folder, program.name(), compiler.fingerprint(), &text));
    if let Some(code) = file.as_ref().and_then(CacheFile::read)
        && let Ok(module) = backend.load(&code)
    {
        return dump("bin", &code).and(Ok(module));
    }
    require!(
        may_compile,
        "the kernel cache lacks {program}, and the policy forbids compiling it; run once with \
         SPARSEFOLD_COMPILE=anything"
    );
    tracing::debug!("compiling {program}");
    let code = compiler.compile(program, &text)?.code;
    dump("bin", &code)?;
    if let Some(file) = file {
        file.write(&code);
        file.trim_now_and_then(config.cache_limit);
    }
    backend.load(&code)
}

fn write_dump(folder: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), contents));
    written
        .map_err(|error| invalid!("SPARSEFOLD_DUMP_DIR is set to {folder:?}: {error}; correct or unset it"))
}
