//! Handing the library's messages to the program.

use std::{
    ffi::{c_char, c_void},
    fmt, ptr,
    sync::{PoisonError, RwLock},
};

use sparsefold_core::set_warning_handler;

use crate::status::terminated;

/// Gets one warning, in UTF-8 and with no line end. The text lasts only during the call.
pub type Log = Option<unsafe extern "C" fn(user: *mut c_void, message: *const c_char)>;

/// The callback, and the address that it gets.
static CALLBACK: RwLock<(Log, usize)> = RwLock::new((None, 0));

/// Tells whether a callback took the message.
fn pass_on(message: fmt::Arguments<'_>) -> bool {
    let callback = CALLBACK.read().unwrap_or_else(PoisonError::into_inner);
    let (Some(log), user) = *callback else { return false };
    // SAFETY: whoever set it promised that any thread may call it, and the lock keeps it from being replaced.
    unsafe { log(ptr::with_exposed_provenance_mut(user), terminated(&message.to_string()).as_ptr()) };
    true
}

/// Sends the whole process's warnings to `log`, which gets `user`. With null they go to standard error again.
///
/// When this returns, the earlier callback is no longer running.
///
/// # Safety
///
/// Several threads may call `log` at once, and it calls nothing of sparsefold's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_set_log(log: Log, user: *mut c_void) {
    *CALLBACK.write().unwrap_or_else(PoisonError::into_inner) = (log, user.expose_provenance());
    set_warning_handler(pass_on);
}
