//! Structures that a backend derives on demand and keeps with their origin.

use std::{any::Any, fmt, sync::Arc};

use parking_lot::Mutex;

use crate::Result;

/// At most one value of each type.
#[derive(Default)]
pub struct Derived(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Derived {
    /// The value of type `T`, if it was built.
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.lock().iter().find(|value| value.is::<T>())?.clone().downcast().ok()
    }

    /// The value of type `T`, which is built if there is none.
    ///
    /// No lock is held while it is built, because the allocator may wait for Python's. Two threads may
    /// therefore both build it, and the first one's value stays.
    pub fn get_or_build<T: Any + Send + Sync>(&self, build: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let value = Arc::new(build()?);
        let mut values = self.0.lock();
        if !values.iter().any(|value| value.is::<T>()) {
            values.push(value.clone());
        }
        Ok(value)
    }
}

impl fmt::Debug for Derived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derived").finish_non_exhaustive()
    }
}
