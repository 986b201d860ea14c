//! Counting the device memory that some work uses.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use sparsefold_core::{Allocator, Buffer, Request, Result};

use crate::Device;

/// The memory that a [metered](Device::metered) handle and its clones have taken from their allocator.
#[derive(Debug, Default)]
pub struct Meter {
    bytes: AtomicUsize,
    peak: AtomicUsize,
}

impl Meter {
    /// The bytes that are in use now.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The most that were in use at once.
    pub fn peak_bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

impl Device {
    /// Another handle to this device, and a meter of all that is allocated through it.
    #[doc(hidden)]
    pub fn metered(&self) -> (Self, Arc<Meter>) {
        let (mut device, meter) = (self.clone(), Arc::<Meter>::default());
        let source = self.context().allocator().clone();
        // SAFETY: the memory is that of the context's own allocator.
        unsafe { device.context.set_allocator(Arc::new(Metered { source, meter: meter.clone() })) };
        (device, meter)
    }
}

struct Metered {
    source: Arc<dyn Allocator>,
    meter: Arc<Meter>,
}

struct Loan {
    meter: Arc<Meter>,
    bytes: usize,
    _buffer: Buffer,
}

// SAFETY: each buffer is one of the source's, and keeps that alive.
unsafe impl Allocator for Metered {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        let (buffer, meter, bytes) = (self.source.allocate(request)?, self.meter.clone(), request.bytes);
        meter.peak.fetch_max(meter.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Ok(Buffer::new(buffer.address(), Loan { meter, bytes, _buffer: buffer }))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.meter.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use sparsefold_core::DType;

    use super::*;

    #[test]
    fn a_meter_counts_what_is_alive_and_remembers_the_peak() -> Result<()> {
        let plain = Device::named("cpu")?;
        let (device, meter) = plain.metered();
        let (first, _others) = (device.zeros(DType::F32, &[100])?, plain.zeros(DType::F32, &[7])?);
        let _second = device.zeros(DType::F16, &[10])?;
        drop(first);
        assert_eq!((meter.bytes(), meter.peak_bytes()), (20, 420));
        Ok(())
    }
}
