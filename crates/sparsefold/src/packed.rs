//! Weights that are examined once, for kernels that can use their structure.

use sparsefold_core::{
    Channels, Error, Pass, Problem, Result, Selector, Tensor, require, two_of_four::HostWeight,
};

use crate::Device;

/// A weight with whatever its device has prepared from it. [`Device::pack`] makes one, and
/// [`Convolution::packed`](crate::Convolution::packed) uses it.
#[derive(Debug)]
pub struct PackedWeight {
    dense: Tensor,
    is_two_of_four: bool,
    /// The form for sparse matrix units, if the device has a kernel that reads it.
    pub(crate) compressed: Option<Tensor>,
}

impl PackedWeight {
    /// The weight as it was given.
    pub fn dense(&self) -> &Tensor {
        &self.dense
    }

    /// Whether each run of four input channels, counted from the first, has at most two non-zeros.
    pub fn is_two_of_four(&self) -> bool {
        self.is_two_of_four
    }
}

fn zeros(bytes: usize) -> Result<Vec<u8>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { device: Selector::CPU, bytes })?;
    zeros.resize(bytes, 0);
    Ok(zeros)
}

impl Device {
    /// Waits for the stream, and looks for the 2:4 pattern in a convolution's weight.
    ///
    /// If it is there and the device has sparse matrix units, a compressed copy is kept too, and their
    /// kernels join the layer's plans. Any other weight is used as it is: nothing is ever pruned.
    ///
    /// ```
    /// let device = sparsefold::Device::best()?;
    /// assert!(device.pack(device.upload(&[0i8, 5, 0, -1], &[1, 1, 4])?)?.is_two_of_four());
    /// assert!(!device.pack(device.upload(&[1i8, 5, 0, -1], &[1, 1, 4])?)?.is_two_of_four());
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn pack(&self, weight: Tensor) -> Result<PackedWeight> {
        self.check_factor("the weight", &weight)?;
        let (dtype, shape) = (weight.dtype(), weight.shape());
        require!(
            shape.len() >= 2 && !weight.is_empty(),
            "the weight has shape {shape:?}; it must be [out, ..kernel, in], and not empty"
        );
        let mut bytes = zeros(weight.bytes())?;
        // SAFETY: the weight is on this device, is not empty, and has the size of the bytes.
        unsafe { self.operations().download(self.context(), &weight, &mut bytes)? };
        let inputs = shape[shape.len() - 1];
        let host = HostWeight { bytes: &bytes, dtype, offsets: weight.columns() / inputs, inputs };

        let channels = Channels { groups: 1, input: inputs, output: weight.rows() };
        let plans = |two_of_four| {
            let problem = Problem {
                pass: Pass::Forward,
                dtype,
                tf32: false,
                two_of_four,
                channels,
                offsets: host.offsets,
                rows: 1,
            };
            self.operations().plans(&problem).len()
        };
        let is_two_of_four = host.has_pattern();
        let compressed = (is_two_of_four && plans(true) > plans(false)).then(|| {
            self.produce(dtype, &host.packed_shape(), |operations, context, output| {
                let mut packed = zeros(output.bytes())?;
                host.pack(&mut packed);
                // SAFETY: the output has the size of the bytes.
                unsafe { operations.upload(context, &packed, output) }
            })
        });
        Ok(PackedWeight { compressed: compressed.transpose()?, dense: weight, is_two_of_four })
    }
}
