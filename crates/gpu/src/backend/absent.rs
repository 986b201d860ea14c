//! A GPU that is not there. Work on it computes nothing, and shows which programs the real one would load.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sparsefold_core::{ALIGNMENT, BackendKind, DeviceInfo, DeviceKind, Heap, Result, Selector, Stream};

use crate::{Argument, Backend, Binary, Compiler, Launch, Target};

/// The backend of such a GPU. Clones share it.
#[derive(Clone)]
pub struct Absent(Arc<State>);

struct State {
    info: DeviceInfo,
    target: Target,
    prelude: String,
    /// Each program's name, by its text.
    programs: Mutex<BTreeMap<String, String>>,
    rows: AtomicU32,
    next_address: AtomicU64,
}

impl Absent {
    /// A card with so many compute units, of the architecture that a compiler is aimed at.
    pub fn new(backend: BackendKind, compiler: &dyn Compiler, compute_units: u32) -> Self {
        let target = Target { compute_units: compute_units.max(1), ..compiler.target().clone() };
        // Tables and databases know it by its backend. No real device has its number, so none takes its tensors.
        let selector = Selector { backend, index: u32::MAX };
        let mut info =
            DeviceInfo::new(selector, DeviceKind::Gpu, "absent".into(), target.architecture.clone());
        (info.compute_units, info.compiler) = (target.compute_units, compiler.describe());
        info.matrix_units = target.solvers.iter().map(|solver| solver.name()).collect();
        let (prelude, programs, rows) = (compiler.prelude().into(), Mutex::default(), AtomicU32::new(0));
        Self(Arc::new(State {
            info,
            target,
            prelude,
            programs,
            rows,
            next_address: AtomicU64::new(ALIGNMENT as u64),
        }))
    }

    /// Says how many rows each later operation that makes sites will seem to find.
    pub fn set_rows(&self, rows: u32) {
        self.0.rows.store(rows, Relaxed);
    }

    /// The text and the name of every program that has been asked for.
    pub fn programs(&self) -> Vec<(String, String)> {
        self.0.programs.lock().clone().into_iter().collect()
    }
}

impl Compiler for Absent {
    fn target(&self) -> &Target {
        &self.0.target
    }

    fn fingerprint(&self) -> &str {
        ""
    }

    fn prelude(&self) -> &str {
        &self.0.prelude
    }

    fn compile(&self, name: &str, text: &str) -> Result<Binary> {
        self.0.programs.lock().insert(text.into(), name.into());
        Ok(Binary::new(Vec::new(), String::new()))
    }
}

// SAFETY: nothing ever reads or writes at these addresses.
unsafe impl Heap for Absent {
    fn allocate(&self, _: usize) -> Result<u64> {
        Ok(self.0.next_address.fetch_add(ALIGNMENT as u64, Relaxed))
    }

    unsafe fn free(&self, _: u64, _: usize) {}
}

// SAFETY: no kernel runs and no buffer is touched. The host trusts no value that it reads back.
unsafe impl Backend for Absent {
    type Module = ();
    type Kernel = ();

    const IS_ABSENT: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn compiler(&self) -> &dyn Compiler {
        self
    }

    unsafe fn load(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn kernel(&self, _: &(), _: &str, _: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn launch(&self, _: Stream, _: &(), _: Launch, _: &[Argument]) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, _: Stream, _: &[u8], _: u64) -> Result<()> {
        Ok(())
    }

    /// A single word is a count of rows. All else is zeros.
    unsafe fn download(&self, _: Stream, _: u64, _: usize, bytes: &mut [u8]) -> Result<()> {
        match <&mut [u8; 4]>::try_from(&mut *bytes) {
            Ok(word) => *word = self.0.rows.load(Relaxed).to_ne_bytes(),
            Err(_) => bytes.fill(0),
        }
        Ok(())
    }

    unsafe fn synchronize(&self, _: Stream) -> Result<()> {
        Ok(())
    }

    unsafe fn time(&self, _: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        work().map(|()| Duration::ZERO)
    }
}
