//! A program's own kernels, on torch's tensors.

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    types::PyDict,
};
use sparsefold::{DType, Device, KernelArgument, KernelSource, Result, Tensor};
use sparsefold_gpu::{Kind, Parameter};

use crate::{
    call::Call,
    error::exception,
    memory,
    place::{Place, refuse_staged},
};

/// A kernel for the tensors of one place. It may run on another device, to and from which they are then copied.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Kernel {
    place: Py<Place>,
    elsewhere: Option<Device>,
    kernel: sparsefold::Kernel,
}

enum Operand {
    Tensor { tensor: Tensor, is_written: bool },
    Other(Option<KernelArgument<'static>>),
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(
        place: Py<Place>,
        device: Option<&str>,
        text: &str,
        name: &str,
        defines: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        refuse_staged(place.get())?;
        let (call, mut source) = (Call::new(defines.py(), &place)?, KernelSource::new(text));
        for (name, value) in defines {
            let name = name.extract::<String>()?;
            source = match (value.extract(), place.get().any_dtype(&value)) {
                (Ok(number), _) => source.define(name, number),
                (_, Some(dtype)) => source.define_type(name, dtype),
                _ => {
                    let remedy = "an integer, or torch's float32, float16, bfloat16, int32 or int8";
                    return Err(PyTypeError::new_err(format!(
                        "the macro {name} is {value:?}; it must be {remedy}"
                    )));
                }
            };
        }
        let (elsewhere, kernel) = call.run(|here| {
            let named =
                device.map(Device::named).transpose()?.filter(|named| named.selector() != here.selector());
            named.as_ref().unwrap_or(here).compile(&source, name).map(|kernel| (named, kernel))
        })?;
        Ok(Self { place, elsewhere, kernel })
    }

    #[getter]
    fn threads(&self) -> usize {
        self.kernel.threads()
    }

    /// For each parameter, whether it is a pointer through which the kernel may write.
    #[getter]
    fn writes(&self) -> Vec<bool> {
        let parameters = self.kernel.declaration().parameters.iter();
        parameters.map(|parameter| matches!(parameter.kind, Kind::Pointer { is_const: false, .. })).collect()
    }

    fn launch(&self, py: Python<'_>, groups: usize, arguments: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        let (call, declaration) = (Call::new(py, &self.place)?, self.kernel.declaration());
        declaration.check_count(arguments.len()).map_err(exception)?;
        let operands = declaration
            .parameters
            .iter()
            .zip(&arguments)
            .map(|(parameter, value)| self.operand(parameter, value));
        let mut operands = operands.collect::<PyResult<Vec<_>>>()?;
        call.run(|here| {
            let Some(there) = &self.elsewhere else { return self.launch_on(here, groups, &mut operands) };
            let originals = Vec::from_iter(tensors(&mut operands).map(|(tensor, _)| tensor.share()));
            for (tensor, _) in tensors(&mut operands) {
                *tensor = there.fetch(here, tensor)?;
            }
            self.launch_on(there, groups, &mut operands)?;
            let written = tensors(&mut operands).zip(&originals).filter(|((_, is_written), _)| *is_written);
            // SAFETY: the program has given these tensors to be written, as to any of torch's operations in place.
            written
                .into_iter()
                .try_for_each(|((result, _), original)| unsafe { here.overwrite(original, there, result) })
        })
    }
}

impl Kernel {
    fn launch_on(&self, device: &Device, groups: usize, operands: &mut [Operand]) -> Result<()> {
        let arguments = operands.iter_mut().filter_map(|operand| match operand {
            Operand::Tensor { tensor, is_written: true } => Some(KernelArgument::Write(tensor)),
            Operand::Tensor { tensor, .. } => Some(KernelArgument::Read(tensor)),
            Operand::Other(argument) => argument.take(),
        });
        // SAFETY: `sparsefold.kernel` tells programs that they answer for what their kernels do.
        unsafe { device.launch(&self.kernel, groups, arguments) }
    }

    /// Reads a value as what its parameter declares.
    fn operand(&self, Parameter { name, kind }: &Parameter, value: &Bound<'_, PyAny>) -> PyResult<Operand> {
        let number = match *kind {
            Kind::Pointer { .. } if value.is_none() => Ok(KernelArgument::Null),
            Kind::Pointer { is_const, ref dtypes, foreign_size } => {
                let tensor = self.tensor(name, value, !is_const, dtypes, foreign_size)?;
                return Ok(Operand::Tensor { tensor, is_written: !is_const });
            }
            Kind::U32 => value.extract().map(KernelArgument::U32),
            Kind::I32 => value.extract().map(KernelArgument::I32),
            Kind::F32 => value.extract().map(KernelArgument::F32),
            Kind::U64 => value.extract().map(KernelArgument::U64),
            Kind::I64 => value.extract().map(KernelArgument::I64),
        };
        let kernel = &self.kernel.declaration().name;
        let refusal = |_: PyErr| {
            PyValueError::new_err(format!("the parameter {name} of {kernel} takes {kind}, and got {value:?}"))
        };
        Ok(Operand::Other(Some(number.map_err(refusal)?)))
    }

    /// A view of a tensor. Where the pointer names none of sparsefold's types, it is a view of the bytes.
    fn tensor(
        &self,
        name: &str,
        value: &Bound<'_, PyAny>,
        is_written: bool,
        dtypes: &[DType],
        size: Option<usize>,
    ) -> PyResult<Tensor> {
        let (py, place, what) = (value.py(), self.place.get(), format!("the argument {name}"));
        place.check_holds(&what, "the earlier ones", value)?;
        let (dtype, whole) =
            (value.getattr(intern!(py, "dtype"))?, value.call_method0(intern!(py, "contiguous"))?);
        if is_written && !whole.is(value) {
            return Err(PyValueError::new_err(format!(
                "{what} is written, and is not contiguous; pass a contiguous tensor"
            )));
        }
        let own_size = value.call_method0(intern!(py, "element_size"))?.extract::<usize>()?;
        let (dtype, shape) = match place.any_dtype(&dtype) {
            Some(known) if !dtypes.is_empty() => (known, memory::shape(&whole)?),
            _ if dtypes.is_empty() && size.is_none_or(|size| size == own_size) => {
                (DType::I8, [whole.getattr(intern!(py, "nbytes"))?.extract()?].into_iter().collect())
            }
            _ => {
                return Err(PyValueError::new_err(format!(
                    "{what} is {dtype}, which its parameter does not point to; cast the tensor"
                )));
            }
        };
        memory::adopt(
            place.device.selector(),
            &what,
            memory::Layout { address: memory::address(&whole)?, dtype, shape },
            whole,
        )
    }
}

/// The tensors among the operands, each with whether it is written.
fn tensors(operands: &mut [Operand]) -> impl Iterator<Item = (&mut Tensor, bool)> {
    operands.iter_mut().filter_map(|operand| match operand {
        Operand::Tensor { tensor, is_written } => Some((tensor, *is_written)),
        Operand::Other(_) => None,
    })
}
