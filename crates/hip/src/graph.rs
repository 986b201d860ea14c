//! Launches joined into a HIP graph.

use std::ptr;

use sparsefold_core::{Result, Stream};
use sparsefold_gpu::{Argument, Graph, Node};

use crate::{
    device::Card,
    launch::Kernel,
    launch::check_size,
    library::{Handle, KernelNode, Rocm, Version, call, output},
    memory::pointer,
};

pub(crate) struct Executable(Handle, Card);

// SAFETY: the runtime's handles may be used from any thread, by one at a time.
unsafe impl Send for Executable {}

impl Executable {
    /// # Safety
    ///
    /// As for [`Backend::graph`](sparsefold_gpu::Backend::graph).
    pub(crate) unsafe fn new(card: Card, nodes: &[Node<Kernel>]) -> Result<Self> {
        let (no_node, no_log) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the card is current, each call writes its output, and an executable outlives its graph.
        card.run(|rocm| unsafe {
            let graph = output(|graph| call!(rocm, hipGraphCreate(graph, 0)))?;
            let executable = add_nodes(rocm, graph, nodes).and_then(|()| {
                output(|executable| call!(rocm, hipGraphInstantiate(executable, graph, no_node, no_log, 0)))
            });
            _ = call!(rocm, hipGraphDestroy(graph));
            Ok(Self(executable?, card))
        })
    }
}

/// # Safety
///
/// The graph's card must be current, and the nodes' arguments must match their kernels.
unsafe fn add_nodes(rocm: &Rocm, graph: Handle, nodes: &[Node<Kernel>]) -> Result<()> {
    let mut handles = Vec::new();
    for Node { kernel, launch, arguments, after, .. } in nodes {
        check_size(*launch)?;
        let mut pointers = Vec::from_iter(arguments.iter().map(Argument::as_ptr));
        let parameters = KernelNode {
            threads: [launch.threads, 1, 1],
            extra: ptr::null_mut(),
            function: kernel.0,
            groups: [launch.groups, 1, 1],
            arguments: pointers.as_mut_ptr(),
            shared_bytes: launch.shared_bytes,
        };
        // An older runtime prepares its packets ahead only for a graph that is one chain.
        let after = if rocm.version < Version(6, 3, 0) {
            Vec::from_iter(handles.last().copied())
        } else {
            Vec::from_iter(after.iter().map(|&earlier| handles[earlier]))
        };
        let first = if after.is_empty() { ptr::null() } else { after.as_ptr() };
        // SAFETY: the caller vouches for the arguments, which the runtime copies at once.
        handles.push(unsafe {
            output(|node| call!(rocm, hipGraphAddKernelNode(node, graph, first, after.len(), &parameters)))?
        });
    }
    Ok(())
}

impl Graph for Executable {
    unsafe fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the memory.
        self.1.run(|rocm| unsafe { call!(rocm, hipGraphLaunch(self.0, pointer(stream.0))) })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: it was instantiated by `new`, and its owner has waited for every launch.
        _ = self.1.run(|rocm| unsafe { call!(rocm, hipGraphExecDestroy(self.0)) });
    }
}
