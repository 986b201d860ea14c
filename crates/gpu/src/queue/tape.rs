//! Taking launches down, and replaying them as a vendor's graph or one by one.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sparsefold_core::{
    Allocator, Buffer, DType, ExecutionContext, Placeholder, Port, Replay, Request, Result, Role, Room,
    Script, Stream, Tape, Tensor, invalid, require,
};

use crate::{
    Argument, Backend, Graph, Launch, Node,
    queue::{
        argument::Uses,
        schedule::{Access, Demand, Place, Schedule},
        script::LaunchScript,
    },
};

/// No device has memory from here on. A placeholder's address counts on from it.
const FIRST_PLACEHOLDER: u64 = 0xF0 << 56;
const PLACEHOLDER_STRIDE: u64 = 256;

pub(super) fn placeholder_at(address: u64) -> Option<usize> {
    address.checked_sub(FIRST_PLACEHOLDER).map(|distance| (distance / PLACEHOLDER_STRIDE) as usize)
}

pub(crate) struct LaunchTape<B: Backend> {
    backend: Arc<B>,
    placeholder: Placeholder,
    notes: Mutex<Notes<B>>,
}

struct Notes<B: Backend> {
    nodes: Vec<Node<B::Kernel>>,
    accesses: Vec<Access>,
    demands: Vec<Demand>,
    /// The real memory that launches name, such as weights.
    kept: Vec<Buffer>,
    /// For each record that the tape's own launches write, the placeholder that stands for it in the schedule.
    records: FxHashMap<usize, usize>,
    counter: Option<Buffer>,
    part: usize,
    branch: usize,
    last_branch: usize,
}

impl<B: Backend> Default for Notes<B> {
    fn default() -> Self {
        Self {
            nodes: vec![],
            accesses: vec![],
            demands: vec![],
            kept: vec![],
            records: FxHashMap::default(),
            counter: None,
            part: 0,
            branch: 0,
            last_branch: 0,
        }
    }
}

impl<B: Backend> LaunchTape<B> {
    pub(crate) fn new(backend: Arc<B>) -> Self {
        Self { backend, placeholder: Placeholder::unique(), notes: Mutex::default() }
    }

    /// Announces that new sites will get this record. The first branch that names it writes it, and all others wait for that.
    pub(crate) fn expect_record(&self, record: usize) {
        let notes = &mut *self.notes.lock();
        notes.records.insert(record, notes.demands.len());
        notes.demands.push(Demand { has_memory: true, ..Demand::default() });
    }

    /// Takes down a launch.
    pub(crate) fn note(&self, kernel: Arc<B::Kernel>, launch: Launch, arguments: &[Argument], uses: Uses) {
        let mut notes = self.notes.lock();
        let records = uses.records.iter().filter_map(|record| notes.records.get(record).copied());
        let mut access = Access { part: notes.part, branch: notes.branch, buffers: records.collect() };
        for buffer in uses.buffers {
            match placeholder_at(buffer.address()) {
                Some(placeholder) if access.buffers.contains(&placeholder) => {}
                Some(placeholder) => access.buffers.push(placeholder),
                None => notes.kept.push(buffer),
            }
        }
        notes.nodes.push(Node { kernel, launch, arguments: arguments.into(), after: Vec::new() });
        notes.accesses.push(access);
    }

    /// The counter that the launches on features take turns with. The first one makes it.
    pub(crate) fn counter(&self, make: impl FnOnce() -> Result<Buffer>) -> Result<Buffer> {
        let known = self.notes.lock().counter.clone();
        let counter = known.map_or_else(make, Ok)?;
        Ok(self.notes.lock().counter.insert(counter).clone())
    }

    /// Whether it has been cut into parts, and so will run in one chain.
    pub(crate) fn is_script(&self) -> bool {
        self.notes.lock().part > 0
    }

    /// Puts the launches of `work` in a branch of their own.
    pub(crate) fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = {
            let notes = &mut *self.notes.lock();
            notes.last_branch += 1;
            std::mem::replace(&mut notes.branch, notes.last_branch)
        };
        let result = work();
        self.notes.lock().branch = outer;
        result
    }
}

// SAFETY: no launch runs on a placeholder. `finish` first gives it memory of its size, which it shares only
// with buffers whose use is over or has not begun.
unsafe impl<B: Backend> Allocator for LaunchTape<B> {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        let demands = &mut self.notes.lock().demands;
        let address = FIRST_PLACEHOLDER + demands.len() as u64 * PLACEHOLDER_STRIDE;
        demands.push(Demand { bytes: request.bytes, ..Demand::default() });
        Ok(Buffer::new(address, self.placeholder))
    }
}

impl<B: Backend> Tape for LaunchTape<B> {
    fn placeholder(&self) -> Placeholder {
        self.placeholder
    }

    fn cut(&self) -> usize {
        let notes = &mut *self.notes.lock();
        notes.part += 1;
        notes.part
    }

    fn script(&self, ports: &[Port]) -> Result<Box<dyn Script>> {
        let Notes { nodes, mut accesses, mut demands, kept, part: last, .. } =
            std::mem::take(&mut *self.notes.lock());
        // Branches would save a training step no time, since its host is the slower side, and they hold more memory.
        accesses.iter_mut().for_each(|access| access.branch = 0);
        require!(kept.is_empty(), "a script may use no memory but its placeholders");
        let mut claim = |&Port { ref tensor, is_input, .. }: &Port| {
            let is_whole = |&at: &usize| !demands[at].has_memory && demands[at].bytes == tensor.bytes();
            let placeholder = placeholder_at(tensor.buffer().address()).filter(is_whole);
            let placeholder =
                placeholder.ok_or_else(|| invalid!("a port must be a whole placeholder of its own"))?;
            (demands[placeholder].has_memory, demands[placeholder].is_input) = (true, is_input);
            Ok(placeholder)
        };
        let claimed = ports.iter().map(&mut claim).collect::<Result<Vec<_>>>()?;
        let schedule = Schedule::new(&accesses, demands);

        let (blocks, mut places) = schedule.place(B::HAS_POINTERS);
        places.iter_mut().for_each(|place| place.block += ports.len());
        let mut rooms = Vec::new();
        for (&Port { ref tensor, part, .. }, placeholder) in ports.iter().zip(claimed) {
            let (first, last) = schedule.life(placeholder).unwrap_or(part..=part).into_inner();
            places[placeholder] = Place { block: rooms.len(), offset: 0 };
            rooms.push(Room { bytes: tensor.bytes(), parts: first.min(part)..=last.max(part) });
        }
        rooms.extend(blocks);

        let mut script = LaunchScript::new(self.backend.clone(), rooms, last + 1);
        for (node, access) in nodes.into_iter().zip(accesses) {
            script.push(access.part, node, &places);
        }
        Ok(Box::new(script))
    }

    unsafe fn finish(
        &self,
        context: &ExecutionContext,
        inputs: &[&Tensor],
        outputs: &[&Tensor],
    ) -> Result<(Box<dyn Replay>, Vec<Tensor>)> {
        let Notes { mut nodes, accesses, mut demands, mut kept, .. } =
            std::mem::take(&mut *self.notes.lock());
        let placeholder = |tensor: &&Tensor| placeholder_at(tensor.buffer().address());
        inputs.iter().filter_map(placeholder).for_each(|input| demands[input].is_input = true);
        outputs.iter().filter_map(placeholder).for_each(|output| demands[output].is_output = true);
        let schedule = Schedule::new(&accesses, demands);

        let (rooms, places) = schedule.place(B::HAS_POINTERS);
        let sizes = Vec::from_iter(rooms.iter().map(|room| room.bytes));
        let allocate =
            |&bytes| Ok(context.allocate(Role::Workspace, DType::I32, &[bytes / 4])?.buffer().clone());
        let blocks = sizes.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let real = |placeholder: usize| blocks[places[placeholder].block].offset(places[placeholder].offset);
        for (node, after) in nodes.iter_mut().zip(schedule.after) {
            node.after = after;
            for argument in &mut node.arguments {
                if let Argument::Buffer(address) = argument
                    && let Some(placeholder) = placeholder_at(*address)
                {
                    *address = real(placeholder).address();
                }
            }
        }
        let tensors = inputs.iter().chain(outputs).map(|tensor| {
            let buffer = placeholder(tensor).map_or_else(|| tensor.buffer().clone(), real);
            // SAFETY: the place is on the device and has the placeholder's size. The contract of `finish` leaves
            // it to the caller to take turns with the replay.
            unsafe { Tensor::from_buffer(buffer, tensor.device(), tensor.dtype(), tensor.shape()) }
        });
        let tensors = tensors.collect::<Result<_>>()?;

        kept.extend(blocks);
        // SAFETY: the nodes are launches that a queue checked, on memory that the recording keeps alive.
        let graph = unsafe { self.backend.graph(&nodes)? };
        let (backend, stream, bytes) = (self.backend.clone(), context.stream(), sizes.iter().sum());
        Ok((Box::new(LaunchList { graph, nodes, backend, stream, bytes, _kept: kept }), tensors))
    }
}

struct LaunchList<B: Backend> {
    graph: Option<Box<dyn Graph>>,
    nodes: Vec<Node<B::Kernel>>,
    backend: Arc<B>,
    stream: Stream,
    bytes: usize,
    _kept: Vec<Buffer>,
}

impl<B: Backend> Replay for LaunchList<B> {
    unsafe fn run(&self) -> Result<()> {
        // SAFETY: the stream is the device's, and the launches are as `finish` describes them.
        unsafe {
            if let Some(graph) = &self.graph
                && !self.backend.is_capturing(self.stream)?
            {
                return graph.launch(self.stream);
            }
            let launch = |node: &Node<B::Kernel>| {
                self.backend.launch(self.stream, &node.kernel, node.launch, &node.arguments)
            };
            self.nodes.iter().try_for_each(launch)
        }
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}
