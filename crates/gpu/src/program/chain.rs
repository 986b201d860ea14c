//! A chain of post-operations as the macros and arguments that `chain.h` describes.

use smallvec::SmallVec;
use sparsefold_core::{DType, Format, MAX_POST_OPS, PostOp, Result, Tensor, before_store, invalid};

use super::type_code;
use crate::{
    Backend, Program,
    constants::{self, AT_LEAST, BIAS, MULTIPLY_BY, NOTHING, OPERATION_BITS, RESIDUAL, ROUND, SCALE},
    queue::{
        Operand, Queue,
        argument::{Arguments, ToArguments},
    },
};

/// A step as a kernel takes it.
struct Slot<'a> {
    /// Its number in `constants.h`.
    operation: u32,
    /// The type of its tensor, or the one that it rounds to.
    dtype: DType,
    tensor: Option<Operand<'a>>,
    numbers: [f32; 2],
}

impl<'a> Slot<'a> {
    /// A step that is compiled in, and whose arguments make it change nothing.
    fn idle(operation: u32, dtype: DType) -> Self {
        let number = if operation == AT_LEAST { f32::NEG_INFINITY } else { 1.0 };
        Self { operation, dtype, tensor: None, numbers: [number, 0.0] }
    }

    fn new(step: PostOp<'a>) -> Result<Self> {
        let (operation, numbers) = match step {
            PostOp::Bias(_) => (BIAS, [0.0; 2]),
            PostOp::Scale(_) => (SCALE, [0.0; 2]),
            PostOp::Normalize(_, epsilon) => (constants::NORMALIZE, [epsilon, 0.0]),
            PostOp::Multiply(factor) => (MULTIPLY_BY, [factor, 0.0]),
            PostOp::Residual(_) => (RESIDUAL, [1.0, 0.0]),
            PostOp::ScaledResidual(_, factor) => (RESIDUAL, [factor, 0.0]),
            PostOp::Relu => (AT_LEAST, [0.0; 2]),
            PostOp::LeakyRelu(slope) => (constants::LEAKY_RELU, [slope, 0.0]),
            PostOp::Gelu => (constants::GELU, [0.0; 2]),
            PostOp::GeluTanh => (constants::GELU_TANH, [0.0; 2]),
            PostOp::Silu => (constants::SILU, [0.0; 2]),
            PostOp::Sigmoid => (constants::SIGMOID, [0.0; 2]),
            PostOp::Clamp(low, high) => (constants::CLAMP, [low, high]),
            PostOp::Product(_) => (constants::PRODUCT, [0.0; 2]),
            PostOp::Prelu(_) => (constants::PRELU, [0.0; 2]),
            PostOp::Elu(alpha) => (constants::ELU, [alpha, 0.0]),
            PostOp::Tanh => (constants::TANH, [0.0; 2]),
            PostOp::Cast(dtype) => return Ok(Self::idle(ROUND, dtype)),
            _ => return Err(invalid!("no GPU kernel computes {step:?}")),
        };
        let tensor = step.tensor();
        let dtype = tensor.map_or(DType::F32, Tensor::dtype);
        Ok(Self { operation, dtype, tensor: tensor.map(Operand::Given), numbers })
    }

    fn code(&self) -> u64 {
        (self.operation | type_code(self.dtype) << OPERATION_BITS).into()
    }
}

/// The steps that a kernel is compiled for, and the type that it stores.
pub(crate) struct Chain<'a> {
    steps: SmallVec<[Slot<'a>; 5]>,
    output: DType,
}

impl<'a> Chain<'a> {
    pub(crate) fn new(chain: &[PostOp<'a>], output: DType) -> Result<Self> {
        Ok(Self { steps: before_store(chain).iter().copied().map(Slot::new).collect::<Result<_>>()?, output })
    }

    /// The steps that most layers of this type take some of, all idle. Those layers then share one kernel.
    pub(crate) fn usual(dtype: DType) -> Self {
        use DType::F32;
        let steps: &[_] = match dtype.format() {
            Format::I8 | Format::I32 => {
                &[(SCALE, F32), (BIAS, F32), (RESIDUAL, dtype), (AT_LEAST, F32), (MULTIPLY_BY, F32)]
            }
            Format::F32 | Format::F16 | Format::BF16 => &[(BIAS, dtype), (RESIDUAL, dtype), (AT_LEAST, F32)],
        };
        Self {
            steps: steps.iter().map(|&(operation, dtype)| Slot::idle(operation, dtype)).collect(),
            output: dtype,
        }
    }

    /// The same chain with idle steps added, if that gives it the usual operations of a layer of this type.
    fn made_usual(self, dtype: DType) -> Self {
        let mut usual = Self::usual(dtype).steps;
        let mut places = usual.iter();
        if !self.steps.iter().all(|step| places.any(|place| place.operation == step.operation)) {
            return self;
        }
        for step in self.steps {
            if let Some(place) = usual.iter_mut().find(|place| place.operation == step.operation) {
                *place = step;
            }
        }
        Self { steps: usual, output: self.output }
    }

    /// The steps that the kernel has parameters for.
    fn slots(&self) -> usize {
        [3, 8].into_iter().find(|&slots| self.steps.len() <= slots).unwrap_or(MAX_POST_OPS)
    }

    /// Sets the chain's macros, in place of any other chain's that is no longer.
    pub(crate) fn define(&self, mut program: Program) -> Program {
        let names = ["CODES0", "CODES1", "CODES2", "CODES3"];
        for (word, name) in names.into_iter().enumerate().take(self.slots().div_ceil(8)) {
            let steps = self.steps.iter().skip(8 * word).take(8);
            program = program.redefine(name, steps.rfold(0, |codes, step| codes << 8 | step.code()));
        }
        program.redefine("STEPS", self.slots() as u64).redefine("OUTPUT_TYPE", type_code(self.output).into())
    }
}

impl ToArguments for Chain<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let nothing = Slot::idle(NOTHING, DType::F32);
        (0..self.slots()).try_for_each(|slot| {
            let Slot { tensor, numbers, .. } = self.steps.get(slot).unwrap_or(&nothing);
            tensor.as_deref().push(arguments)?;
            numbers.iter().try_for_each(|number| number.push(arguments))
        })
    }
}

impl<B: Backend> Queue<'_, B> {
    /// The chain as it follows a product of `operands`.
    pub(crate) fn epilogue<'a>(
        &self,
        chain: &[PostOp<'a>],
        operands: DType,
        output: DType,
    ) -> Result<Chain<'a>> {
        Ok(self.aligned_chain(chain, output)?.made_usual(operands))
    }

    /// The chain, with copies of any tensors that are not aligned.
    pub(crate) fn aligned_chain<'a>(&self, chain: &[PostOp<'a>], output: DType) -> Result<Chain<'a>> {
        let mut chain = Chain::new(chain, output)?;
        for step in &mut chain.steps {
            if let Some(Operand::Given(tensor)) = step.tensor {
                step.tensor = Some(self.aligned(tensor)?);
            }
        }
        Ok(chain)
    }
}
