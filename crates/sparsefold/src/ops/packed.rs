//! Weights that are examined once, for kernels that can use their structure.

use sparsefold_core::{
    Channels, Pass, Problem, Result, Tensor, ops::check::check_factor, require, two_of_four::HostWeight,
};

use super::tensors::host_zeros;
use crate::Device;

/// A weight with whatever its device has prepared from it. [`Device::pack`] makes one, and
/// [`Convolution::packed`](crate::Convolution::packed) uses it.
#[derive(Debug)]
pub struct PackedWeight {
    dense: Tensor,
    is_two_of_four: bool,
    compressed: Option<Tensor>,
}

impl PackedWeight {
    /// The weight as it was given.
    pub fn dense(&self) -> &Tensor {
        &self.dense
    }

    /// The form for sparse matrix units, if the device has a kernel that reads it.
    #[doc(hidden)]
    pub fn compressed(&self) -> Option<&Tensor> {
        self.compressed.as_ref()
    }

    /// Whether each run of four input channels, counted from the first, has at most two non-zeros.
    pub fn is_two_of_four(&self) -> bool {
        self.is_two_of_four
    }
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
        check_factor("the weight", weight.dtype())?;
        let (dtype, shape) = (weight.dtype(), weight.shape());
        require!(
            shape.len() >= 2 && !weight.is_empty(),
            "the weight has shape {shape:?}; it must be [out, ..kernel, in], and not empty"
        );
        let bytes = self.download_as(&weight)?;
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
            let shape = host.packed_shape();
            let mut packed = host_zeros(shape.iter().product::<usize>() * dtype.size())?;
            host.pack(&mut packed);
            self.upload_bytes(&packed, dtype, &shape)
        });
        Ok(PackedWeight { compressed: compressed.transpose()?, dense: weight, is_two_of_four })
    }
}
