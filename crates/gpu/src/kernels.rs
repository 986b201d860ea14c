//! The programs that a device has loaded.

use std::{
    fs,
    path::{self, Path},
    sync::Arc,
};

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
    let mut text = program.text(compiler.prelude());
    let stem = config.dump_dir.as_ref().map(|folder| {
        let hash = xxh3_64([compiler.fingerprint(), &text].concat().as_bytes());
        folder.join(format!("{}-{hash:016x}", program.name()))
    });
    let dump = |extension, contents: &[u8]| {
        stem.as_ref().map_or(Ok(()), |stem| write_dump(&stem.with_extension(extension), contents))
    };
    if let Some(source) =
        stem.as_ref().filter(|_| config.line_info).and_then(|stem| path::absolute(stem).ok())
    {
        // Profilers then find the dumped text.
        text.insert_str(0, &format!("#line 2 {:?}\n", source.with_extension("c")));
    }
    dump("c", text.as_bytes())?;

    let cache_dir = config.cache_dir.as_deref();
    let file = cache_dir.map(|folder| CacheFile::new(folder, program.name(), compiler.fingerprint(), &text));
    if let Some(file) = &file
        && let Some(code) = file.read()
    {
        match backend.load(&code) {
            Ok(module) => return dump("bin", &code).and(Ok(module)),
            Err(error) => file.warn_unusable(&error),
        }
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

fn write_dump(file: &Path, contents: &[u8]) -> Result<()> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, contents));
    written.map_err(|error| {
        invalid!("could not write {}: {error}; correct or unset SPARSEFOLD_DUMP_DIR", file.display())
    })
}
