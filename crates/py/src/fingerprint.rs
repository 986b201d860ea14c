//! A hash of the contents of some tensors, by which a copy of them is known to be current.
//!
//! torch counts no write through `.data`, through another view of a storage, or by a fused optimiser. So the memory
//! itself is read, on the device where it lies.

use std::{
    slice,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use pyo3::{intern, prelude::*};
use sparsefold::{DType, Device, Kernel, KernelSource, Result, Selector, Tensor};
use sparsefold_core::Role;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    call::Call,
    dlpack, memory,
    place::{Place, refuse_staged},
};

/// The most bytes that one work-group hashes.
const PIECE_BYTES: u64 = 1 << 16;

/// An address and a number of bytes.
type Span = [u64; 2];

/// Some spans of a GPU's memory, and the pieces into which the kernel divides them.
struct Table {
    spans: Vec<Span>,
    pieces: Tensor,
}

/// Hashes tensors for the calls on one device.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Fingerprint {
    place: Py<Place>,
    kernel: OnceLock<Kernel>,
    /// That of the latest call, since weights seldom move.
    table: Mutex<Option<Arc<Table>>>,
}

#[pymethods]
impl Fingerprint {
    #[new]
    fn new(example: &Bound<'_, PyAny>) -> PyResult<Self> {
        let place = Place::nearest("the input", example)?;
        refuse_staged(place.get())?;
        Ok(Self { place, kernel: OnceLock::new(), table: Mutex::default() })
    }

    /// The hash of the tensors once the current stream's work is done, which it waits for.
    fn of(&self, py: Python<'_>, tensors: Vec<Bound<'_, PyAny>>) -> PyResult<u64> {
        let (mut on_host, mut on_gpu) = (Vec::new(), Vec::new());
        let locate = |tensor| {
            let (tensor, is_on_gpu, span) = self.locate(tensor)?;
            if is_on_gpu { &mut on_gpu } else { &mut on_host }.extend((span[1] > 0).then_some(span));
            Ok(tensor)
        };
        let _held = tensors.into_iter().map(locate).collect::<PyResult<Vec<_>>>()?;
        Call::new(py, &self.place)?.run(|device| {
            let seed = if on_gpu.is_empty() { 0 } else { self.hash_on_gpu(device, on_gpu)? };
            Ok(on_host.iter().fold(seed, |hash, &[address, bytes]| {
                // SAFETY: this is the memory of a contiguous CPU tensor, which `_held` keeps alive.
                xxh3_64_with_seed(
                    unsafe { slice::from_raw_parts(address as *const u8, bytes as usize) },
                    hash,
                )
            }))
        })
    }
}

impl Fingerprint {
    /// The tensor or a contiguous copy, whether that lies on this GPU rather than on the host, and its memory.
    fn locate<'py>(&self, tensor: Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyAny>, bool, Span)> {
        let (py, place) = (tensor.py(), self.place.get());
        let here = place.device.selector();
        if let Some((there, layout)) = dlpack::describe(&tensor)
            && there == here
        {
            let bytes = layout.shape.iter().product::<usize>() * layout.dtype.size();
            return Ok((tensor, here != Selector::CPU, [layout.address, bytes as u64]));
        }
        let is_here = tensor.getattr(intern!(py, "device"))?.eq(&place.torch_device)?;
        let tensor = if is_here { tensor } else { tensor.call_method0(intern!(py, "cpu"))? };
        let tensor = tensor.call_method0(intern!(py, "contiguous"))?;
        let span = [memory::address(&tensor)?, tensor.getattr(intern!(py, "nbytes"))?.extract()?];
        Ok((tensor, is_here && here != Selector::CPU, span))
    }

    fn hash_on_gpu(&self, device: &Device, spans: Vec<Span>) -> Result<u64> {
        let kernel = match self.kernel.get() {
            Some(kernel) => kernel,
            None => {
                let kernel =
                    device.compile(&KernelSource::new(include_str!("fingerprint.h")), "hash_pieces")?;
                self.kernel.get_or_init(|| kernel)
            }
        };
        let known = self.table.lock().clone().filter(|table| table.spans == spans);
        let table = known.map_or_else(|| Table::new(device, spans).map(Arc::new), Ok)?;
        let groups = table.pieces.rows();
        let mut hashes = device.context().allocate(Role::Workspace, DType::I32, &[groups, 2])?;
        // SAFETY: each work-group reads one piece, which lies within a live tensor of this device, and writes one hash.
        unsafe { device.launch(kernel, groups, [(&table.pieces).into(), (&mut hashes).into()])? };
        let hashes = device.download::<i32>(&hashes)?;
        // The table's upload is over by now, so any stream may read it. The old one is freed with no lock held.
        let old = self.table.lock().replace(table);
        drop(old);
        Ok(xxh3_64(bytemuck::cast_slice(&hashes)))
    }
}

impl Table {
    fn new(device: &Device, spans: Vec<Span>) -> Result<Self> {
        let pieces = Vec::from_iter(spans.iter().flat_map(|&[address, bytes]| {
            let starts = (0..bytes).step_by(PIECE_BYTES as usize);
            starts.map(move |start| [address + start, PIECE_BYTES.min(bytes - start)])
        }));
        Ok(Self { pieces: device.upload::<i32>(bytemuck::cast_slice(&pieces), &[pieces.len(), 4])?, spans })
    }
}
