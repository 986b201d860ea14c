//! Launches joined into a CUDA graph.

use std::ptr;

use cudarc::driver::sys;
use sparsefold_core::{Result, Stream};
use sparsefold_gpu::{Argument, Graph, Node};

use crate::{
    device::Context,
    launch::Kernel,
    launch::raw,
    library::{driver, output},
};

pub(crate) struct Executable(sys::CUgraphExec, Context);

// SAFETY: the driver's handles may be used from any thread, by one at a time.
unsafe impl Send for Executable {}

impl Executable {
    /// # Safety
    ///
    /// As for [`Backend::graph`](sparsefold_gpu::Backend::graph).
    pub(crate) unsafe fn new(context: Context, nodes: &[Node<Kernel>]) -> Result<Self> {
        // SAFETY: the context is current, each call writes its output, and an executable outlives its graph.
        context.run(|| unsafe {
            let graph = output(|graph| driver!(cuGraphCreate(graph, 0)))?;
            let executable = add_nodes(graph, nodes).and_then(|()| {
                output(|executable| driver!(cuGraphInstantiateWithFlags(executable, graph, 0)))
            });
            _ = driver!(cuGraphDestroy(graph));
            Ok(Self(executable?, context))
        })
    }
}

/// # Safety
///
/// The graph's context must be current, and the nodes' arguments must match their kernels.
unsafe fn add_nodes(graph: sys::CUgraph, nodes: &[Node<Kernel>]) -> Result<()> {
    let mut handles = Vec::new();
    for Node { kernel, launch, arguments, after, .. } in nodes {
        let mut pointers = Vec::from_iter(arguments.iter().map(Argument::as_ptr));
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: kernel.0,
            gridDimX: launch.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let after = Vec::from_iter(after.iter().map(|&earlier| handles[earlier]));
        let first = if after.is_empty() { ptr::null() } else { after.as_ptr() };
        // SAFETY: the caller vouches for the arguments, which the driver copies at once.
        handles.push(unsafe {
            output(|node| driver!(cuGraphAddKernelNode_v2(node, graph, first, after.len(), &parameters)))?
        });
    }
    Ok(())
}

impl Graph for Executable {
    unsafe fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the memory.
        self.1.run(|| unsafe { driver!(cuGraphLaunch(self.0, raw(stream))) })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: it was instantiated by `new`. A launch that is under way still finishes.
        _ = self.1.run(|| unsafe { driver!(cuGraphExecDestroy(self.0)) });
    }
}
