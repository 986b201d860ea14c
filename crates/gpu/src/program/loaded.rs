//! The programs that a device has loaded.

use std::{
    cmp::Reverse,
    fmt::Display,
    fs,
    path::{self, Path},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use sparsefold_core::{Config, Result, invalid, require};
use sparsefold_tune::compile_all;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    bundle::{self, KernelBundle},
    cache::CacheFile,
    declaration::Declaration,
};
use crate::{Backend, Program};

/// Finds each kernel in memory, in a bundle or on disk, or else compiles it. A kernel stays loaded as long as its device,
/// since a launch of it may be pending.
pub(crate) struct Kernels<B: Backend> {
    own: Modules<Program, B>,
    /// By their whole text.
    users: Modules<String, B>,
    bundles: RwLock<Vec<KernelBundle>>,
}

/// Each program has its own lock, so that several can compile at once.
type Modules<Key, B> = RwLock<FxHashMap<Key, Arc<Mutex<Option<Module<B>>>>>>;

struct Module<B: Backend> {
    kernels: Vec<(String, Loaded<B>)>,
    module: B::Module,
}

/// An entry point, with its declaration if launches are to be checked against it.
pub(crate) type Loaded<B> = (Arc<<B as Backend>::Kernel>, Option<Arc<Declaration>>);

/// What it takes to load one kernel.
struct Request<'a> {
    /// The program's name in files, and what messages call it.
    stem: &'a str,
    label: &'a dyn Display,
    text: &'a dyn Fn() -> String,
    kernel: &'a str,
    shared_bytes: u32,
    is_checked: bool,
    may_compile: bool,
}

impl<B: Backend> Kernels<B> {
    pub(crate) fn new() -> Self {
        Self { own: RwLock::default(), users: RwLock::default(), bundles: RwLock::default() }
    }

    /// Keeps a bundle for this device, which has been checked to suit it.
    pub(crate) fn add_bundle(&self, bundle: &KernelBundle) {
        let mut bundles = self.bundles.write();
        if !bundles.iter().any(|known| known.is(bundle)) {
            bundles.push(bundle.clone());
        }
    }

    /// One of sparsefold's kernels. Only a debug build checks its launches, and the tests run on such builds.
    pub(crate) fn own(
        &self,
        backend: &B,
        program: &Program,
        kernel: &str,
        shared_bytes: u32,
        may_compile: bool,
    ) -> Result<Loaded<B>> {
        let text = &|| program.text(backend.compiler().prelude());
        let is_checked = cfg!(debug_assertions) && !B::IS_ABSENT;
        Request { stem: program.name(), label: program, text, kernel, shared_bytes, is_checked, may_compile }
            .find(&self.own, program, backend, &self.bundles)
    }

    /// Those of sparsefold's programs that have been asked for.
    pub(crate) fn programs(&self) -> Vec<Program> {
        self.own.read().keys().cloned().collect()
    }

    /// The programs that have not been asked for and are not in the cache. The longest come first, since they tend to take
    /// longest to compile.
    pub(crate) fn missing(&self, backend: &B, mut programs: Vec<Program>) -> Result<Vec<Program>> {
        let (compiler, folder) = (backend.compiler(), Config::get()?.cache_dir.as_deref());
        programs.retain(|program| !self.own.read().contains_key(program));
        let uncached = programs.into_iter().filter_map(|program| {
            let text = program.text(compiler.prelude());
            let file =
                folder.map(|folder| CacheFile::new(folder, program.name(), compiler.fingerprint(), &text));
            (!file.is_some_and(|file| file.exists())).then_some((text.len(), program))
        });
        let mut uncached = Vec::from_iter(uncached);
        uncached.sort_by_key(|&(length, _)| Reverse(length));
        Ok(uncached.into_iter().map(|(_, program)| program).collect())
    }

    /// Loads programs on all processors. One that fails is left for its first launch to report.
    pub(crate) fn load_all(&self, backend: &B, programs: &[Program]) -> Result<()> {
        let load = |program: &Program| {
            let (stem, text) = (program.name(), &|| program.text(backend.compiler().prelude()));
            let request = Request {
                stem,
                label: program,
                text,
                kernel: "",
                shared_bytes: 0,
                is_checked: false,
                may_compile: true,
            };
            _ = request.module(&mut slot(&self.own, program).lock(), backend, &self.bundles);
        };
        if programs.is_empty() { Ok(()) } else { compile_all(programs, load).map(drop) }
    }

    /// A user's kernel, from a whole translation unit.
    pub(crate) fn users(
        &self,
        backend: &B,
        unit: &String,
        kernel: &str,
        may_compile: bool,
    ) -> Result<Loaded<B>> {
        let text = &|| unit.clone();
        Request { stem: kernel, label: &kernel, text, kernel, shared_bytes: 0, is_checked: true, may_compile }
            .find(&self.users, unit, backend, &self.bundles)
    }
}

fn slot<Key: Clone + Eq + std::hash::Hash, B: Backend>(
    modules: &Modules<Key, B>,
    key: &Key,
) -> Arc<Mutex<Option<Module<B>>>> {
    let known = modules.read().get(key).cloned();
    known.unwrap_or_else(|| modules.write().entry(key.clone()).or_default().clone())
}

impl Request<'_> {
    /// The module in a slot, which is loaded if that is empty.
    fn module<'s, B: Backend>(
        &self,
        slot: &'s mut Option<Module<B>>,
        backend: &B,
        bundles: &RwLock<Vec<KernelBundle>>,
    ) -> Result<&'s mut Module<B>> {
        Ok(match slot {
            Some(module) => module,
            empty => empty
                .insert(Module { kernels: Vec::new(), module: self.load(backend, &bundles.read().clone())? }),
        })
    }

    fn find<Key: Clone + Eq + std::hash::Hash, B: Backend>(
        &self,
        modules: &Modules<Key, B>,
        key: &Key,
        backend: &B,
        bundles: &RwLock<Vec<KernelBundle>>,
    ) -> Result<Loaded<B>> {
        let slot = slot(modules, key);
        let mut slot = slot.lock();
        let Module { kernels, module } = self.module(&mut slot, backend, bundles)?;
        if let Some((_, loaded)) = kernels.iter().find(|(known, _)| known == self.kernel) {
            return Ok(loaded.clone());
        }
        let declaration =
            self.is_checked.then(|| Declaration::find(&(self.text)(), self.kernel)).transpose()?;
        let loaded =
            (Arc::new(backend.kernel(module, self.kernel, self.shared_bytes)?), declaration.map(Arc::new));
        kernels.push((self.kernel.into(), loaded.clone()));
        Ok(loaded)
    }

    fn load<B: Backend>(&self, backend: &B, bundles: &[KernelBundle]) -> Result<B::Module> {
        let (&Self { stem: name, label, .. }, compiler, config) = (self, backend.compiler(), Config::get()?);
        let mut text = (self.text)();
        if B::IS_ABSENT {
            // SAFETY: the backend's own compiler has just produced it.
            return unsafe { backend.load(&compiler.compile(name, &text)?.code) };
        }
        let key = bundle::key(&text);
        if let Some(code) = bundles.iter().find_map(|bundle| bundle.binary(key)) {
            // SAFETY: it was compiled from this text for this architecture, and the bundle's checksum shows that it is whole.
            return unsafe { backend.load(code) }.map_err(|error| {
                invalid!("the driver refuses {label} from the kernel bundle: {error}; compile it with a compiler that suits the driver")
            });
        }
        let stem = config.dump_dir.as_ref().map(|folder| {
            let hash = xxh3_64([compiler.fingerprint(), &text].concat().as_bytes());
            folder.join(format!("{name}-{hash:016x}"))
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

        let file = config
            .cache_dir
            .as_deref()
            .map(|folder| CacheFile::new(folder, name, compiler.fingerprint(), &text));
        if let Some(file) = &file
            && let Some(code) = file.read()
        {
            // SAFETY: the file is named by this compiler's fingerprint, and its checksum shows that it is whole.
            match unsafe { backend.load(&code) } {
                Ok(module) => return dump("bin", &code).and(Ok(module)),
                Err(error) => file.warn_unusable(&error),
            }
        }
        require!(
            self.may_compile || bundles.is_empty(),
            "the kernel bundle lacks {label}; compile it again with this build of sparsefold"
        );
        require!(
            self.may_compile,
            "the kernel cache lacks {label}, and the policy forbids compiling it; run once with \
             SPARSEFOLD_COMPILE=anything"
        );
        tracing::debug!("compiling {label}");
        let code = super::compile(compiler, name, label, &text)?.code;
        dump("bin", &code)?;
        if let Some(file) = file {
            file.write(&code);
            file.trim_now_and_then(config.cache_limit);
        }
        // SAFETY: the backend's own compiler has just produced it.
        unsafe { backend.load(&code) }
    }
}

fn write_dump(file: &Path, contents: &[u8]) -> Result<()> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, contents));
    written.map_err(|error| {
        invalid!("could not write {}: {error}; correct or unset SPARSEFOLD_DUMP_DIR", file.display())
    })
}
