//! Recording a device's work once, to replay it on other data with one call.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use crate::{Allocator, ExecutionContext, MAX_AXES, Result, Tensor};

/// Takes down launches in place of running them.
///
/// As an allocator it hands out placeholders, which get memory when it is finished. They are valid only in
/// the context that holds the tape, and that context can neither upload nor read back.
pub trait Tape: Allocator + std::any::Any {
    /// The owner of each buffer that it hands out.
    fn placeholder(&self) -> Placeholder;

    /// Gives the placeholders memory from the context, sharing it where their lives allow.
    ///
    /// The caller fills the `inputs` before each replay and reads the `outputs` after it. Both lists come
    /// back joined, as tensors in real memory.
    ///
    /// # Safety
    ///
    /// The context must be the device's, and hold no tape.
    unsafe fn finish(
        &self,
        context: &ExecutionContext,
        inputs: &[&Tensor],
        outputs: &[&Tensor],
    ) -> Result<(Box<dyn Replay>, Vec<Tensor>)>;
}

/// Marks a buffer as one tape's, so that no other context takes its address for real memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placeholder(u64);

impl Placeholder {
    /// The mark of a new tape.
    pub fn unique() -> Self {
        static TAPES: AtomicU64 = AtomicU64::new(0);
        Self(TAPES.fetch_add(1, Ordering::Relaxed))
    }
}

/// A finished [`Tape`], which keeps alive all the memory that it uses.
pub trait Replay: Send {
    /// Queues the work on the stream of the context that finished it.
    ///
    /// # Safety
    ///
    /// No other stream may use the tensors that the work writes, and that stream must still exist.
    unsafe fn run(&self) -> Result<()>;

    /// The memory that the placeholders were given.
    fn bytes(&self) -> usize;
}

/// Where the device keeps the true size of sites whose coords and grid are only bounds.
///
/// The record is [`WORDS`](Self::WORDS) words: the rows, the batch size, and the grid's extent on each axis.
/// The rows may exceed their bound, and then the rest are missing.
#[derive(Clone, Debug)]
pub struct Extents {
    /// The records of several sites.
    pub records: Arc<Tensor>,
    /// Which of them this is.
    pub record: usize,
    /// The bound on the rows.
    pub most_rows: usize,
    /// The rows for which plans are chosen.
    pub usual_rows: usize,
}

impl Extents {
    /// The length of a record.
    pub const WORDS: usize = 2 + MAX_AXES;
}
