//! How errors and panics reach C.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{self, AssertUnwindSafe},
};

use sparsefold_net::{Error, Result};

/// How a call ended. Later versions may add other failures.
pub type Status = i32;
/// It succeeded.
pub const SPARSEFOLD_OK: Status = 0;
/// An argument, a model's file or an environment variable is wrong.
pub const SPARSEFOLD_INVALID: Status = 1;
/// The device's driver or compiler is missing.
pub const SPARSEFOLD_UNAVAILABLE: Status = 2;
/// Host or device memory ran out.
pub const SPARSEFOLD_OUT_OF_MEMORY: Status = 3;
/// The device's driver or compiler failed.
pub const SPARSEFOLD_DEVICE_FAILURE: Status = 4;
/// sparsefold has a fault of its own.
pub const SPARSEFOLD_INTERNAL: Status = 5;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed, in UTF-8. It is never null, and lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn sparsefold_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Text as C reads it, which a null character would cut short.
pub(crate) fn terminated(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Runs the body of an exported function.
pub(crate) fn guard(work: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return SPARSEFOLD_OK,
        Ok(Err(error)) => {
            let status = match error {
                Error::Invalid(_) => SPARSEFOLD_INVALID,
                Error::Unavailable { .. } => SPARSEFOLD_UNAVAILABLE,
                Error::OutOfMemory { .. } => SPARSEFOLD_OUT_OF_MEMORY,
                _ => SPARSEFOLD_DEVICE_FAILURE,
            };
            (status, error.to_string())
        }
        Err(payload) => {
            let text =
                payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
            (
                SPARSEFOLD_INTERNAL,
                format!("sparsefold has a fault; please report it: {}", text.unwrap_or("a panic")),
            )
        }
    };
    // A thread that is ending may have lost its storage already.
    _ = MESSAGE.try_with(|last| last.replace(terminated(&message)));
    status
}

#[cfg(test)]
mod tests {
    use std::{ffi::CStr, thread};

    use super::*;

    fn message() -> String {
        // SAFETY: the message is terminated, and no call fails while it is copied.
        unsafe { CStr::from_ptr(sparsefold_last_error()) }.to_str().unwrap().into()
    }

    #[test]
    fn a_panic_becomes_a_status_and_the_threads_own_message() {
        assert_eq!(guard(|| panic!("row\0{}", line!())), SPARSEFOLD_INTERNAL);
        assert_eq!(guard(|| Ok(())), SPARSEFOLD_OK);
        assert!(message().contains("report it: row\u{fffd}"));
        assert_eq!(thread::spawn(message).join().unwrap(), "");
    }
}
