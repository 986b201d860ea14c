//! Keeps the tables of sites and rulebooks to the stream that builds them.
//!
//! A table is built by whichever operation first needs it, where no caller can see it or wait for it. torch
//! reuses its memory in the order of one stream, and a table that is built during graph capture holds nothing
//! until the replay. So work elsewhere gets a twin, which shares only the coords.

use parking_lot::Mutex;
use pyo3::PyResult;
use sparsefold::{Selector, Stream};

/// A stream, and whether its work is being captured into a graph.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Queue {
    pub(crate) stream: Stream,
    pub(crate) capturing: bool,
    /// The device whose default stream it is, if tensors are staged. The policy may name another at any time.
    pub(crate) staged_on: Option<Selector>,
}

/// A value for the queue that made it, and twins for the others.
pub(crate) struct PerQueue<T> {
    home: Queue,
    original: T,
    twins: Mutex<Vec<(Queue, T)>>,
}

impl<T: Clone> PerQueue<T> {
    pub(crate) fn new(home: Queue, original: T) -> Self {
        Self { home, original, twins: Mutex::default() }
    }

    /// The first value, for its shape and geometry.
    pub(crate) fn original(&self) -> &T {
        &self.original
    }

    /// The value that `queue` may use.
    pub(crate) fn get(&self, queue: Queue, twin: impl FnOnce(&T) -> PyResult<T>) -> PyResult<T> {
        if queue == self.home {
            return Ok(self.original.clone());
        }
        if let Some((_, twin)) = self.twins.lock().iter().find(|(known, _)| *known == queue) {
            return Ok(twin.clone());
        }
        let twin = twin(&self.original)?;
        // A graph may never be replayed, or be replayed with other coords, so nothing crosses its border twice.
        if !queue.capturing && !self.home.capturing {
            self.twins.lock().push((queue, twin.clone()));
        }
        Ok(twin)
    }
}
