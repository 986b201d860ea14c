//! Moving, converting and combining dense tensors.

use sparsefold_core::{
    Call, DType, Element, Error, Op, PostOp, Result, Role, Selector, Tensor,
    ops::{
        Inputs,
        check::{check_exactly, check_float},
        copy::{Cast, Concatenate},
        gather::Gather,
    },
    require,
};

use crate::Device;

/// Zeros in host memory, or an error if that has run out.
pub(super) fn host_zeros<T: bytemuck::Pod>(len: usize) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { device: Selector::CPU, bytes })?;
    values.resize(len, T::zeroed());
    Ok(values)
}

/// The start of a tensor's memory in another shape, for a device to write.
///
/// # Safety
///
/// The tensor must have so many elements, and nothing may use it while the result is written.
unsafe fn alias(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    // SAFETY: the caller promises it.
    unsafe { Tensor::from_buffer(tensor.buffer().clone(), tensor.device(), tensor.dtype(), shape) }
}

impl Device {
    /// Copies host values into a new tensor.
    pub fn upload<T: Element>(&self, values: &[T], shape: &[usize]) -> Result<Tensor> {
        let elements = shape.iter().try_fold(1usize, |elements, &extent| elements.checked_mul(extent));
        require!(elements == Some(values.len()), "{} values do not fill the shape {shape:?}", values.len());
        self.upload_bytes(bytemuck::cast_slice(values), T::DTYPE, shape)
    }

    /// Waits for the stream, and copies a tensor of `T` to the host.
    pub fn download<T: Element>(&self, tensor: &Tensor) -> Result<Vec<T>> {
        check_exactly("the tensor to download", tensor, T::DTYPE, tensor.shape())?;
        self.download_as(tensor)
    }

    /// Copies a tensor of another device to this one, through host memory. It waits for that device's stream.
    #[doc(hidden)]
    pub fn fetch(&self, from: &Self, tensor: &Tensor) -> Result<Tensor> {
        self.upload_bytes(&from.download_as(tensor)?, tensor.dtype(), tensor.shape())
    }

    /// The same, into a tensor of that type and shape.
    ///
    /// # Safety
    ///
    /// Nothing else may use the memory of `target` meanwhile.
    #[doc(hidden)]
    pub unsafe fn overwrite(&self, target: &Tensor, from: &Self, tensor: &Tensor) -> Result<()> {
        self.context().check_tensor("the tensor to overwrite", target)?;
        check_exactly("the tensor to overwrite", target, tensor.dtype(), tensor.shape())?;
        require!(self.context().tape().is_none(), "work that is being recorded cannot upload a tensor");
        if target.is_empty() {
            return Ok(());
        }
        // SAFETY: the target is this device's and has the size of the bytes, and the caller vouches for the rest.
        unsafe { self.operations().upload(self.context(), &from.download_as(tensor)?, &mut target.share()) }
    }

    /// A new tensor of zeros, such as one for a [kernel](Self::launch) to write.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = self.context().allocate(Role::Output, dtype, shape)?;
        self.clear(&mut tensor).map(|()| tensor)
    }

    /// Gives a tensor that is about to be written in place memory of its own, if another still reads what it has.
    pub(crate) fn unshare(&self, tensor: &mut Tensor) -> Result<()> {
        if tensor.is_shared() {
            *tensor = self.cast(tensor, tensor.dtype())?;
        }
        Ok(())
    }

    /// Zeroes a tensor that this handle has just allocated.
    pub(crate) fn clear(&self, tensor: &mut Tensor) -> Result<()> {
        // SAFETY: it came from the context, and is not empty.
        if tensor.is_empty() { Ok(()) } else { unsafe { self.operations().clear(self.context(), tensor) } }
    }

    /// Copies host memory into a new tensor of any type.
    #[doc(hidden)]
    pub fn upload_bytes(&self, bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        require!(self.context().tape().is_none(), "work that is being recorded cannot upload a tensor");
        let tensor = self.context().allocate(Role::Output, dtype, shape)?;
        // SAFETY: the tensor is new.
        unsafe { self.upload_into(bytes, &tensor) }.map(|()| tensor)
    }

    /// Copies host memory into a tensor of its size.
    ///
    /// # Safety
    ///
    /// The tensor must be this device's and have real memory, which only work on this handle's stream may use.
    #[doc(hidden)]
    pub unsafe fn upload_into<T: bytemuck::Pod>(&self, values: &[T], tensor: &Tensor) -> Result<()> {
        let bytes = bytemuck::cast_slice(values);
        assert_eq!(tensor.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: it is not empty and has the size of the bytes, and the caller promises the rest.
        unsafe { self.operations().upload(self.context(), bytes, &mut alias(tensor, tensor.shape())?) }
    }

    /// Queues a copy of a tensor to the start of another, as that one's type. It allocates nothing.
    ///
    /// # Safety
    ///
    /// `room` must be aligned to 16 bytes and have no less elements, and only work on this handle's stream may use it.
    #[doc(hidden)]
    pub unsafe fn copy_into(&self, tensor: &Tensor, room: &Tensor) -> Result<()> {
        let (op, tensors) = (Op::from(Cast { dtype: room.dtype() }), [Some(tensor)]);
        let call = Call::new(self.context(), Inputs::new(&tensors));
        op.check(&call.inputs)?;
        [tensor, room]
            .into_iter()
            .try_for_each(|tensor| call.context.check_tensor("a tensor to copy", tensor))?;
        if tensor.is_empty() {
            return Ok(());
        }
        // SAFETY: the input was checked and is not empty, and the caller vouches for the room.
        unsafe { self.operations().run(&op, &call, &mut alias(room, tensor.shape())?.into()) }
    }

    /// A tensor's memory as values of a type whose size divides that of its own.
    pub(super) fn download_as<T: bytemuck::Pod>(&self, tensor: &Tensor) -> Result<Vec<T>> {
        let mut values = host_zeros(tensor.bytes() / size_of::<T>())?;
        self.download_into(tensor, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    /// Waits for the stream, and copies a tensor to host memory of its size.
    #[doc(hidden)]
    pub fn download_into(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        self.context().check_tensor("the tensor to download", tensor)?;
        require!(self.context().tape().is_none(), "work that is being recorded cannot download a tensor");
        assert_eq!(tensor.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the tensor is on this device, is not empty, and has the size of the bytes.
        unsafe { self.operations().download(self.context(), tensor, bytes) }
    }

    /// Copies a tensor as `dtype`, which is its own type or, for floats, any other float type.
    pub fn cast(&self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        self.result(Cast { dtype }, Inputs::new(&[Some(tensor)]))
    }

    /// Joins matrices of one type and height side by side, as a skip connection does.
    pub fn concatenate(&self, parts: &[&Tensor]) -> Result<Tensor> {
        require!(!parts.is_empty(), "there is nothing to join; pass at least one tensor");
        self.result(Concatenate, Inputs::new(&Vec::from_iter(parts.iter().copied().map(Some))))
    }

    /// Adds two float tensors of one type and shape.
    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        check_float("the first term", a.dtype())?;
        check_exactly("the second term", b, a.dtype(), a.shape())?;
        self.apply(a, &[PostOp::Residual(b)])
    }

    /// Picks rows of a tensor by their `i32` numbers. A number that is no row, such as -1, gives zeros.
    pub fn gather(&self, tensor: &Tensor, rows: &Tensor) -> Result<Tensor> {
        self.result(Gather, Inputs::new(&[Some(tensor), Some(rows)]))
    }
}
