//! Launches that are told at each run where their memory lies.
//!
//! An allocator that caches mostly returns the same addresses in every step of a loop. So a part keeps those of its last
//! run, and a graph hears only of the launches whose buffers have moved.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold_core::{Result, Room, Script, Stream};

use super::{schedule::Place, tape::placeholder_at};
use crate::{Argument, Backend, Graph, Node};

pub(super) struct LaunchScript<B: Backend> {
    parts: Vec<Mutex<Part<B>>>,
    rooms: Vec<Room>,
    backend: Arc<B>,
}

struct Part<B: Backend> {
    graph: Option<Box<dyn Graph>>,
    nodes: Vec<Node<B::Kernel>>,
    /// For each node, the numbers of the arguments that are buffers, with their rooms.
    buffers: Vec<Vec<(usize, Place)>>,
}

impl<B: Backend> LaunchScript<B> {
    pub(super) fn new(backend: Arc<B>, rooms: Vec<Room>, parts: usize) -> Self {
        let empty = || Mutex::new(Part { graph: None, nodes: Vec::new(), buffers: Vec::new() });
        Self { parts: (0..parts).map(|_| empty()).collect(), rooms, backend }
    }

    /// Appends a launch. Its arguments are placeholders.
    pub(super) fn push(&mut self, part: usize, mut node: Node<B::Kernel>, places: &[Place]) {
        let buffers = node.arguments.iter().enumerate().filter_map(|(number, argument)| match *argument {
            Argument::Buffer(address) => Some((number, places[placeholder_at(address)?])),
            _ => None,
        });
        let part = self.parts[part].get_mut();
        part.buffers.push(buffers.collect());
        node.after = Vec::from_iter(part.nodes.len().checked_sub(1));
        part.nodes.push(node);
    }
}

impl<B: Backend> Script for LaunchScript<B> {
    fn rooms(&self) -> &[Room] {
        &self.rooms
    }

    fn takes_offsets(&self) -> bool {
        B::HAS_POINTERS
    }

    unsafe fn run(&self, part: usize, stream: Stream, addresses: &[u64]) -> Result<()> {
        let Part { graph: kept, nodes, buffers } = &mut *self.parts[part].lock();
        // After an error the graph might lack a change that the nodes have, and so it is dropped.
        let mut graph = kept.take();
        for (number, (node, buffers)) in nodes.iter_mut().zip(&*buffers).enumerate() {
            let mut has_moved = false;
            for &(at, Place { block, offset }) in buffers {
                let buffer = Argument::Buffer(addresses[block] + offset as u64);
                has_moved |= std::mem::replace(&mut node.arguments[at], buffer) != buffer;
            }
            if let Some(graph) = graph.as_mut().filter(|_| has_moved) {
                // SAFETY: only buffers have changed, to rooms for which the caller vouches.
                unsafe { graph.set_arguments(number, &node.arguments)? };
            }
        }
        // SAFETY: the nodes are launches that a queue checked, and the caller vouches for the stream and the rooms.
        unsafe {
            if graph.is_none() && B::CHANGES_GRAPHS && !nodes.is_empty() {
                graph = self.backend.graph(nodes)?;
            }
            match graph {
                Some(graph) => kept.insert(graph).launch(stream),
                None => nodes.iter().try_for_each(|node| {
                    self.backend.launch(stream, &node.kernel, node.launch, &node.arguments)
                }),
            }
        }
    }
}
