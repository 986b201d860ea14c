//! Moving, converting and combining dense tensors.

use sparsefold_core::{DType, Element, Error, MAX_ROWS, Result, Selector, Tensor, invalid, require};

use crate::Device;

impl Device {
    /// Copies host values into a new tensor.
    pub fn upload<T: Element>(&self, values: &[T], shape: &[usize]) -> Result<Tensor> {
        let elements = shape.iter().try_fold(1usize, |elements, &extent| elements.checked_mul(extent));
        require!(elements == Some(values.len()), "{} values do not fill the shape {shape:?}", values.len());
        self.check_not_recording("upload")?;
        // SAFETY: the output has the size of the values.
        self.produce(T::DTYPE, shape, |operations, context, output| unsafe {
            operations.upload(context, bytemuck::cast_slice(values), output)
        })
    }

    /// Waits for the stream, and copies a tensor of `T` to the host.
    pub fn download<T: Element>(&self, tensor: &Tensor) -> Result<Vec<T>> {
        self.check_exactly("the tensor to download", tensor, T::DTYPE, tensor.shape())?;
        self.check_not_recording("download")?;
        let mut values = Vec::new();
        values
            .try_reserve_exact(tensor.len())
            .map_err(|_| Error::OutOfMemory { device: Selector::CPU, bytes: tensor.bytes() })?;
        values.resize(tensor.len(), T::zeroed());
        if !tensor.is_empty() {
            // SAFETY: the tensor is on this device and has the size of the vector.
            unsafe {
                self.operations().download(self.context(), tensor, bytemuck::cast_slice_mut(&mut values))?
            };
        }
        Ok(values)
    }

    fn check_not_recording(&self, transfer: &str) -> Result<()> {
        require!(self.context().tape().is_none(), "work that is being recorded cannot {transfer} a tensor");
        Ok(())
    }

    /// Copies a tensor as `dtype`, which is its own type or, for floats, any other float type.
    pub fn cast(&self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        self.check_device("the tensor to cast", tensor.device())?;
        let from = tensor.dtype();
        let floats = DType::FLOATS.contains(&from) && DType::FLOATS.contains(&dtype);
        require!(
            from == dtype || floats,
            "{from} cannot be cast to {dtype}; only floats change their type, and i8 needs a scale"
        );
        // SAFETY: the shapes are equal and the types were checked.
        self.produce(dtype, tensor.shape(), |operations, context, output| unsafe {
            operations.paste(context, tensor, [0, 0], output)
        })
    }

    /// Joins matrices of one type and height side by side, as a skip connection does.
    pub fn concatenate(&self, parts: &[&Tensor]) -> Result<Tensor> {
        self.join(parts, 1)
    }

    /// Joins matrices along dimension 0 or 1.
    pub(crate) fn join(&self, parts: &[&Tensor], dimension: usize) -> Result<Tensor> {
        let first =
            parts.first().ok_or_else(|| invalid!("there is nothing to join; pass at least one tensor"))?;
        let mut shape = [first.rows(), first.columns()];
        let mut extent = 0usize;
        for part in parts {
            shape[dimension] = [part.rows(), part.columns()][dimension];
            self.check_exactly("a tensor to join", part, first.dtype(), &shape)?;
            extent = extent.saturating_add(shape[dimension]);
        }
        shape[dimension] = extent;
        self.produce(first.dtype(), &shape, |operations, context, output| {
            let mut at = [0, 0];
            for part in parts.iter().filter(|part| !part.is_empty()) {
                // SAFETY: the parts have the output's type, and together they tile it.
                unsafe { operations.paste(context, part, at, output)? };
                at[dimension] += part.shape()[dimension];
            }
            Ok(())
        })
    }

    /// Adds two float tensors of one type and shape.
    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.check_float("the first term", a)?;
        self.check_exactly("the second term", b, a.dtype(), a.shape())?;
        // SAFETY: all three tensors have one type and shape.
        self.produce(a.dtype(), a.shape(), |operations, context, output| unsafe {
            operations.add(context, a, b, output)
        })
    }

    /// Picks rows of a tensor by their `i32` numbers. A number that is no row, such as -1, gives zeros.
    pub fn gather(&self, tensor: &Tensor, rows: &Tensor) -> Result<Tensor> {
        self.check_device("the tensor to gather from", tensor.device())?;
        self.check_exactly("the list of rows", rows, DType::I32, &[rows.rows()])?;
        require!(tensor.rows().max(rows.rows()) <= MAX_ROWS, "a gather takes at most {MAX_ROWS} rows");
        let shape = [&[rows.rows()], tensor.shape().get(1..).unwrap_or_default()].concat();
        // SAFETY: the output has a row of the tensor's type and width for each number.
        self.produce(tensor.dtype(), &shape, |operations, context, output| unsafe {
            operations.gather(context, tensor, rows, output)
        })
    }
}
