//! Launches joined into a CUDA graph.

use std::ptr;

use cudarc::driver::sys;
use smallvec::SmallVec;
use sparsefold_core::{Result, Stream};
use sparsefold_gpu::{Argument, Graph, Node};

use crate::{
    device::Context,
    launch::Kernel,
    launch::raw,
    library::{driver, output},
};

pub(crate) struct Executable {
    executable: sys::CUgraphExec,
    /// It is kept for the sake of its nodes, by which the executable's are named.
    graph: sys::CUgraph,
    nodes: Vec<(sys::CUgraphNode, sys::CUDA_KERNEL_NODE_PARAMS)>,
    context: Context,
}

// SAFETY: the driver's handles may be used from any thread, by one at a time.
unsafe impl Send for Executable {}

impl Executable {
    /// # Safety
    ///
    /// As for [`Backend::graph`](sparsefold_gpu::Backend::graph).
    pub(crate) unsafe fn new(context: Context, nodes: &[Node<Kernel>]) -> Result<Self> {
        // SAFETY: the context is current, each call writes its output, and the caller vouches for the nodes.
        context.run(|| unsafe {
            let graph = output(|graph| driver!(cuGraphCreate(graph, 0)))?;
            let mut made = Self { executable: ptr::null_mut(), graph, nodes: Vec::new(), context };
            nodes.iter().try_for_each(|node| made.add(node))?;
            made.executable =
                output(|executable| driver!(cuGraphInstantiateWithFlags(executable, graph, 0)))?;
            Ok(made)
        })
    }

    /// # Safety
    ///
    /// The context must be current, and the node's arguments must match its kernel.
    unsafe fn add(&mut self, Node { kernel, launch, arguments, after, .. }: &Node<Kernel>) -> Result<()> {
        let shape = sys::CUDA_KERNEL_NODE_PARAMS {
            func: kernel.0,
            gridDimX: launch.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes,
            kernelParams: ptr::null_mut(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let after = Vec::from_iter(after.iter().map(|&earlier| self.nodes[earlier].0));
        let first = if after.is_empty() { ptr::null() } else { after.as_ptr() };
        // SAFETY: the caller vouches for the arguments, which the driver copies at once.
        let node = with_arguments(shape, arguments, |parameters| unsafe {
            output(|node| driver!(cuGraphAddKernelNode_v2(node, self.graph, first, after.len(), parameters)))
        })?;
        self.nodes.push((node, shape));
        Ok(())
    }
}

fn with_arguments<T>(
    shape: sys::CUDA_KERNEL_NODE_PARAMS,
    arguments: &[Argument],
    call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T,
) -> T {
    let mut pointers: SmallVec<[_; 36]> = arguments.iter().map(Argument::as_ptr).collect();
    call(&sys::CUDA_KERNEL_NODE_PARAMS { kernelParams: pointers.as_mut_ptr(), ..shape })
}

impl Graph for Executable {
    unsafe fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the memory.
        self.context.run(|| unsafe { driver!(cuGraphLaunch(self.executable, raw(stream))) })
    }

    unsafe fn set_arguments(&mut self, node: usize, arguments: &[Argument]) -> Result<()> {
        let (node, shape) = self.nodes[node];
        // SAFETY: the node is the graph's, and the caller vouches for the arguments, which the driver copies at once.
        with_arguments(shape, arguments, |parameters| unsafe {
            self.context.run(|| driver!(cuGraphExecKernelNodeSetParams_v2(self.executable, node, parameters)))
        })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: both were made by `new`, unless the executable is null. A launch that is under way still finishes.
        _ = self.context.run(|| unsafe {
            if !self.executable.is_null() {
                _ = driver!(cuGraphExecDestroy(self.executable));
            }
            driver!(cuGraphDestroy(self.graph))
        });
    }
}
