//! Launches joined into a CUDA graph.

use std::ptr;

use cudarc::driver::sys;
use sparsefold_core::{Result, Stream};
use sparsefold_gpu::{Argument, Graph, Node};

use crate::{
    Cuda,
    device::Context,
    launch::raw,
    library::{check, driver, output},
};

const USE_PRIORITIES: u64 = 8;

/// `cuGraphAddDependencies_v2`, which drivers have from CUDA 12.3 on.
type AddEdges = unsafe extern "C" fn(
    sys::CUgraph,
    *const sys::CUgraphNode,
    *const sys::CUgraphNode,
    *const [u8; 8],
    usize,
) -> sys::CUresult;

/// The `CUgraphEdgeData` with which a kernel starts once the earlier one allows it.
const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

pub(crate) struct Executable(sys::CUgraphExec, Context);

// SAFETY: the driver's handles may be used from any thread, by one at a time.
unsafe impl Send for Executable {}

impl Executable {
    /// # Safety
    ///
    /// As for [`Backend::graph`](sparsefold_gpu::Backend::graph).
    pub(crate) unsafe fn new(context: Context, nodes: &[Node<Cuda>]) -> Result<Self> {
        // SAFETY: the context is current, each call writes its output, and an executable outlives its graph.
        context.run(|| unsafe {
            let graph = output(|graph| driver!(cuGraphCreate(graph, 0)))?;
            let executable = add_nodes(graph, nodes).and_then(|()| {
                output(|executable| driver!(cuGraphInstantiateWithFlags(executable, graph, USE_PRIORITIES)))
            });
            _ = driver!(cuGraphDestroy(graph));
            Ok(Self(executable?, context))
        })
    }
}

/// # Safety
///
/// The graph's context must be current, and the nodes' arguments must match their kernels.
unsafe fn add_nodes(graph: sys::CUgraph, nodes: &[Node<Cuda>]) -> Result<()> {
    // SAFETY: the driver is loaded, and that is the function's signature.
    let add_edges = unsafe { sys::culib().get::<AddEdges>(c"cuGraphAddDependencies_v2") }.ok();
    let add_edges = add_edges.filter(|_| std::env::var("SF_NO_EARLY").is_err());
    let mut handles = Vec::new();
    for Node { kernel, launch, arguments, after, on_features } in nodes {
        let mut pointers = Vec::from_iter(arguments.iter().map(Argument::as_ptr));
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: kernel.function,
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
        let may_overlap = kernel.starts_early && add_edges.is_some();
        let overlapped = after.iter().copied().find(|&earlier| may_overlap && nodes[earlier].on_features);
        let awaited = after.iter().filter(|&&earlier| Some(earlier) != overlapped);
        let awaited = Vec::from_iter(awaited.map(|&earlier| handles[earlier]));
        let first = if awaited.is_empty() { ptr::null() } else { awaited.as_ptr() };
        // SAFETY: the caller vouches for the arguments, which the driver copies at once. The nodes are the graph's.
        unsafe {
            let node = output(|node| {
                driver!(cuGraphAddKernelNode_v2(node, graph, first, awaited.len(), &parameters))
            })?;
            if let Some((earlier, add_edges)) = overlapped.zip(add_edges.as_ref()) {
                check(
                    "cuGraphAddDependencies_v2",
                    add_edges(graph, &handles[earlier], &node, &PROGRAMMATIC_EDGE, 1),
                )?;
            }
            // A map is a chain of short kernels, each of which would otherwise queue behind a whole convolution.
            if !on_features && std::env::var("SF_NO_PRIORITY").is_err() {
                let (name, urgent) = (
                    sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
                    sys::CUlaunchAttributeValue { priority: -1 },
                );
                driver!(cuGraphKernelNodeSetAttribute(node, name, &urgent))?;
            }
            handles.push(node);
        }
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
