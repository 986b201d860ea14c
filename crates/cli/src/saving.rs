//! Keeps signals from leaving half a file behind.

use std::{
    io,
    path::Path,
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};

/// Whether a signal ends the process at once.
static IS_OPEN: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
/// The signal that is waiting to, or 0.
static WAITING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether the handlers are installed. A writer holds it.
static GATE: Mutex<bool> = Mutex::new(false);

fn install() -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, WAITING.clone(), signal as usize)?;
        flag::register_conditional_default(signal, IS_OPEN.clone())?;
    }
    // With a handler, passing the limit on a file's size is an error that the writer can tidy up after.
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Fails if a signal is waiting, so that a long write can give up.
pub fn check_signals() -> io::Result<()> {
    if WAITING.load(SeqCst) == 0 { Ok(()) } else { Err(io::Error::other("interrupted")) }
}

/// Runs something that writes `path` atomically. Ctrl-C takes effect once it has ended, and tidied up.
pub fn save<T>(path: &Path, write: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let gated = || {
        let mut is_installed = GATE.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::replace(&mut *is_installed, true) {
            install()?;
        }
        // A pipe has no draft to tidy up, and may keep its writer waiting for ever.
        IS_OPEN.store(path.exists() && !path.is_file(), SeqCst);
        let written = write(path);
        IS_OPEN.store(true, SeqCst);
        match WAITING.load(SeqCst) {
            0 => written,
            signal => low_level::emulate_default_handler(signal as i32).and(written),
        }
    };
    gated().with_context(|| format!("could not write {}", path.display()))
}
