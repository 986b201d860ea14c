//! Keeps signals from leaving half a file behind.

use std::{
    io,
    path::Path,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};

/// What the signal handlers share with the writers.
struct Gate {
    /// Whether a signal ends the process at once.
    is_open: Arc<AtomicBool>,
    /// The signal that is waiting to, or 0.
    waiting: Arc<AtomicUsize>,
}

static GATE: Mutex<Option<Gate>> = Mutex::new(None);

impl Gate {
    fn install() -> io::Result<Self> {
        let gate = Self { is_open: Arc::new(true.into()), waiting: Arc::default() };
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, gate.waiting.clone(), signal as usize)?;
            flag::register_conditional_default(signal, gate.is_open.clone())?;
        }
        // With a handler, passing the limit on a file's size is an error that the writer can tidy up after.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(gate)
    }
}

/// Runs something that writes `path` atomically. Ctrl-C takes effect once it has ended, and tidied up.
pub fn save(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let gated = || {
        let mut slot = GATE.lock().unwrap_or_else(PoisonError::into_inner);
        let gate = match &mut *slot {
            Some(gate) => gate,
            None => slot.insert(Gate::install()?),
        };
        // A pipe has no draft to tidy up, and may keep its writer waiting for ever.
        gate.is_open.store(path.exists() && !path.is_file(), SeqCst);
        let written = write(path);
        gate.is_open.store(true, SeqCst);
        match gate.waiting.load(SeqCst) {
            0 => written,
            signal => low_level::emulate_default_handler(signal as i32),
        }
    };
    gated().with_context(|| format!("could not write {}", path.display()))
}
