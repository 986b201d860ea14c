//! Compiling and launching a program's own kernels.

use std::fmt;

use smallvec::SmallVec;
use sparsefold_core::{Result, Selector, Tensor, invalid, require};
use sparsefold_gpu::{Argument, Declaration, KernelSource, Kind, Parameter, Programmable, UserKernel};

use crate::Device;

/// A kernel that [`Device::compile`] has loaded. Clones are cheap, and threads may share one.
#[derive(Clone)]
pub struct Kernel {
    device: Selector,
    loaded: UserKernel,
}

impl Kernel {
    /// The threads of a work-group, as the kernel declares them.
    pub fn threads(&self) -> usize {
        self.loaded.declaration.threads as usize
    }

    /// The work-groups that have a thread for each of so many items.
    pub fn groups_for(&self, items: usize) -> usize {
        items.div_ceil(self.threads())
    }

    /// What its text says about its parameters.
    #[doc(hidden)]
    pub fn declaration(&self) -> &Declaration {
        &self.loaded.declaration
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}, {})", self.declaration().name, self.device)
    }
}

/// One argument of a [`Kernel`]. `into()` makes one of a number or of a reference to a tensor.
#[derive(Debug)]
#[non_exhaustive]
pub enum KernelArgument<'a> {
    /// For a pointer to `const`.
    Read(&'a Tensor),
    /// For any pointer.
    Write(&'a mut Tensor),
    /// For any pointer, which is then null.
    Null,
    /// For a `uint`.
    U32(u32),
    /// For an `int`.
    I32(i32),
    /// For a `float`.
    F32(f32),
    /// For a `u64`.
    U64(u64),
    /// For an `i64`.
    I64(i64),
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),+) => {$(
        impl<'a> From<$type> for KernelArgument<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}

conversions!(&'a Tensor => Read, &'a mut Tensor => Write, u32 => U32, i32 => I32, f32 => F32, u64 => U64, i64 => I64);

impl Device {
    /// Loads the kernel with this name, and first compiles its source unless that is in the kernel cache.
    ///
    /// An [`Error::Compile`](crate::Error::Compile) carries the compiler's log, whose line numbers are the source's.
    /// The native CPU device has no compiler, so there it is an error.
    ///
    /// ```no_run
    /// use sparsefold::{DType, Device, KernelSource};
    ///
    /// let device = Device::best()?;
    /// let text = "KERNEL(THREADS) ramp(GLOBAL float* output, uint count, float step) {
    ///     FOR_EACH(i, count) output[i] = i * step;
    /// }";
    /// let kernel = device.compile(&KernelSource::new(text), "ramp")?;
    /// let mut output = device.zeros(DType::F32, &[3])?;
    /// // SAFETY: the kernel writes `count` floats, which the tensor has.
    /// unsafe { device.launch(&kernel, kernel.groups_for(3), [(&mut output).into(), 3u32.into(), 0.5f32.into()])? };
    /// assert_eq!(device.download::<f32>(&output)?, [0.0, 0.5, 1.0]);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn compile(&self, source: &KernelSource, name: &str) -> Result<Kernel> {
        Ok(Kernel {
            device: self.selector(),
            loaded: self.compiler()?.load_user_kernel(self.context(), source, name)?,
        })
    }

    /// Queues so many work-groups of a kernel on this handle's stream.
    ///
    /// The arguments are checked against the kernel's declaration: their number, their kinds, the types of tensors
    /// where a pointer names one, and that a pointer which is not to `const` gets a tensor that may be written.
    ///
    /// # Safety
    ///
    /// With these arguments the kernel must stay within its tensors, write only those that were passed mutably, make no
    /// access that a tensor is not aligned for, and have no data race. Tensors that sparsefold allocated are aligned to
    /// 16 bytes.
    pub unsafe fn launch<'a>(
        &self,
        kernel: &Kernel,
        groups: usize,
        arguments: impl IntoIterator<Item = KernelArgument<'a>>,
    ) -> Result<()> {
        let (declaration, arguments) = (kernel.declaration(), SmallVec::<[_; 16]>::from_iter(arguments));
        self.check_device("the kernel", kernel.device)?;
        declaration.check_count(arguments.len())?;
        let values = arguments.into_iter().zip(&declaration.parameters).map(|(argument, parameter)| {
            Ok(match argument {
                KernelArgument::Read(tensor) => self.pass(tensor, false, parameter, declaration)?,
                KernelArgument::Write(tensor) => {
                    self.unshare(tensor)?;
                    self.pass(tensor, true, parameter, declaration)?
                }
                KernelArgument::Null => Argument::Buffer(0),
                KernelArgument::U32(value) => Argument::U32(value),
                KernelArgument::I32(value) => Argument::I32(value),
                KernelArgument::F32(value) => Argument::F32(value),
                KernelArgument::U64(value) => Argument::U64(value),
                KernelArgument::I64(value) => Argument::I64(value),
            })
        });
        let values = values.collect::<Result<SmallVec<[_; 16]>>>()?;
        // SAFETY: the kernel and the tensors are this device's, and the caller vouches for what the kernel does.
        unsafe { self.compiler()?.launch_user_kernel(self.context(), &kernel.loaded, groups, &values) }
    }

    fn pass(
        &self,
        tensor: &Tensor,
        is_mutable: bool,
        Parameter { name, kind }: &Parameter,
        of: &Declaration,
    ) -> Result<Argument> {
        self.context().check_tensor(name, tensor)?;
        if let Kind::Pointer { is_const, dtypes, .. } = kind {
            let (kernel, dtype) = (&of.name, tensor.dtype());
            require!(
                *is_const || is_mutable,
                "{kernel} may write {name}; pass the tensor mutably, or declare the pointer const"
            );
            require!(
                dtypes.is_empty() || dtypes.contains(&dtype),
                "the parameter {name} of {kernel} points to {}, and got {dtype}; cast the tensor",
                Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(" or ")
            );
        }
        Ok(Argument::Buffer(tensor.buffer().address()))
    }

    pub(crate) fn compiler(&self) -> Result<&dyn Programmable> {
        self.programmable().ok_or_else(|| {
            invalid!(
                "the device {} has no kernel compiler; use a GPU, or install an OpenCL runtime for the processor, such \
                 as PoCL, and use the device opencl:0",
                self.selector()
            )
        })
    }
}
