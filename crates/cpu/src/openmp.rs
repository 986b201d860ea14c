//! The threads of an OpenMP runtime that the program has loaded.
//!
//! They spin for milliseconds after each of the program's parallel loops, and would take that time from a pool
//! of our own.

use std::{
    ffi::{c_uint, c_void},
    num::NonZeroUsize,
    panic::{self, AssertUnwindSafe},
};

use parking_lot::Mutex;

/// `GOMP_parallel`, which LLVM's and Intel's runtimes export too. It takes a function, its argument, a number of
/// threads and flags.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

#[derive(Clone, Copy)]
pub struct OpenMp(Parallel);

impl OpenMp {
    /// The process's runtime, unless it may have come through a fork, and would wait for its parent's threads.
    #[cfg(target_os = "linux")]
    pub fn find() -> Option<Self> {
        use std::{process, sync::LazyLock};

        static FOUND: LazyLock<Option<(u32, OpenMp)>> = LazyLock::new(|| {
            const FORKED_WITHOUT_EXEC: u32 = 0x40;
            let status = std::fs::read_to_string("/proc/self/stat").ok()?;
            let flags: u32 = status.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()?;
            // SAFETY: the name is a C string, and a symbol of that name has this signature.
            let parallel: Option<Parallel> =
                unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"GOMP_parallel".as_ptr())) };
            (flags & FORKED_WITHOUT_EXEC == 0).then_some((process::id(), OpenMp(parallel?)))
        });
        FOUND.filter(|(owner, _)| *owner == process::id()).map(|(_, runtime)| runtime)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn find() -> Option<Self> {
        None
    }

    /// Runs `worker` on the calling thread, and on as many others as the runtime grants of `count` in all.
    pub fn run(self, count: NonZeroUsize, worker: impl Fn() + Sync) {
        extern "C" fn call(worker: *mut c_void) {
            // SAFETY: `run` passes this type, and waits for every thread.
            unsafe { (*worker.cast::<&(dyn Fn() + Sync)>())() }
        }
        let failure = Mutex::new(None);
        let mut guarded: &(dyn Fn() + Sync) = &|| {
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(&worker)) {
                *failure.lock() = Some(payload);
            }
        };
        // SAFETY: `call` does not unwind, and any thread may share its argument.
        unsafe { self.0(call, (&raw mut guarded).cast(), count.get().try_into().unwrap_or(1), 0) };
        if let Some(payload) = failure.into_inner() {
            panic::resume_unwind(payload);
        }
    }
}
