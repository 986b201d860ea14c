//! Recording a device's work once, to replay it on other data with one call.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{Allocator, ExecutionContext, MAX_AXES, Result, Stream, Tensor};

/// Takes down launches in place of running them.
///
/// As an allocator it hands out placeholders, which get memory when it is finished. They are valid only in
/// the context that holds the tape, and that context can neither upload nor read back.
pub trait Tape: Allocator + std::any::Any {
    /// The owner of each buffer that it hands out.
    fn placeholder(&self) -> Placeholder;

    /// Ends a part of a [`Script`], and returns the number of the next. The first has number 0.
    fn cut(&self) -> usize;

    /// Leaves the placeholders without memory. The script's first rooms are the `ports`, which must be distinct.
    fn script(&self, ports: &[Port]) -> Result<Box<dyn Script>>;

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

/// A placeholder that the caller of a [`Script`] fills or reads.
#[derive(Debug)]
pub struct Port {
    /// The placeholder.
    pub tensor: Tensor,
    /// The last part before which it is filled, or after which it is read.
    pub part: usize,
    /// Whether it is filled.
    pub is_input: bool,
}

/// Memory that a [`Script`] needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    /// Its size.
    pub bytes: usize,
    /// The parts through which it must last.
    pub parts: RangeInclusive<usize>,
}

/// A finished [`Tape`] that owns no memory. It runs part by part, and any number of runs may be under way.
pub trait Script: Send + Sync {
    /// Its ports, and then its workspace.
    fn rooms(&self) -> &[Room];

    /// Whether a room may lie within a buffer, and not only at its start.
    fn takes_offsets(&self) -> bool;

    /// Queues one part, given the address of each room that it uses.
    ///
    /// # Safety
    ///
    /// The stream and the rooms must be the device's. Each room must be aligned to 16 bytes, and hold what its caller and the
    /// earlier parts of this run have left there. No other work may use a room that the part writes.
    unsafe fn run(&self, part: usize, stream: Stream, addresses: &[u64]) -> Result<()>;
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
