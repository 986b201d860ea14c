//! A chain of post-operations as the macros and arguments that `chain.h` describes.

use smallvec::SmallVec;
use sparsefold_core::{DType, MAX_POST_OPS, PostOp, Result, Tensor, before_store, invalid};

use crate::{
    Backend, Program,
    argument::{Arguments, Parameter},
    program::type_code,
    queue::{Operand, Queue},
    sources,
    tensors::elements,
};

/// The operations of `chain.h`, in its order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Nothing,
    Bias,
    Scale,
    Multiply,
    Residual,
    AtLeast,
    LeakyRelu,
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Clamp,
    Round,
    Normalize,
}

struct Step<'a> {
    operation: Operation,
    /// The type of its tensor, or the one that it rounds to.
    dtype: DType,
    tensor: Option<Operand<'a>>,
    numbers: [f32; 2],
}

impl<'a> Step<'a> {
    /// A step that is compiled in, and whose arguments make it change nothing.
    fn idle(operation: Operation, dtype: DType) -> Self {
        let number = if operation == Operation::AtLeast { f32::NEG_INFINITY } else { 1.0 };
        Self { operation, dtype, tensor: None, numbers: [number, 0.0] }
    }

    fn new(step: PostOp<'a>) -> Result<Self> {
        let (operation, numbers) = match step {
            PostOp::Bias(_) => (Operation::Bias, [0.0; 2]),
            PostOp::Scale(_) => (Operation::Scale, [0.0; 2]),
            PostOp::Normalize(_, epsilon) => (Operation::Normalize, [epsilon, 0.0]),
            PostOp::Multiply(factor) => (Operation::Multiply, [factor, 0.0]),
            PostOp::Residual(_) => (Operation::Residual, [1.0, 0.0]),
            PostOp::ScaledResidual(_, factor) => (Operation::Residual, [factor, 0.0]),
            PostOp::Relu => (Operation::AtLeast, [0.0; 2]),
            PostOp::LeakyRelu(slope) => (Operation::LeakyRelu, [slope, 0.0]),
            PostOp::Gelu => (Operation::Gelu, [0.0; 2]),
            PostOp::GeluTanh => (Operation::GeluTanh, [0.0; 2]),
            PostOp::Silu => (Operation::Silu, [0.0; 2]),
            PostOp::Sigmoid => (Operation::Sigmoid, [0.0; 2]),
            PostOp::Clamp(low, high) => (Operation::Clamp, [low, high]),
            PostOp::Cast(dtype) => return Ok(Self::idle(Operation::Round, dtype)),
            _ => return Err(invalid!("no GPU kernel computes {step:?}")),
        };
        let tensor = step.tensor();
        let dtype = tensor.map_or(DType::F32, Tensor::dtype);
        Ok(Self { operation, dtype, tensor: tensor.map(Operand::Given), numbers })
    }

    fn code(&self) -> u64 {
        self.operation as u64 | u64::from(type_code(self.dtype)) << 4
    }
}

/// The steps that a kernel is compiled for, and the type that it stores.
pub(crate) struct Chain<'a> {
    steps: SmallVec<[Step<'a>; 5]>,
    output: DType,
}

impl<'a> Chain<'a> {
    pub(crate) fn new(chain: &[PostOp<'a>], output: DType) -> Result<Self> {
        Ok(Self { steps: before_store(chain).iter().copied().map(Step::new).collect::<Result<_>>()?, output })
    }

    /// The steps that most layers of this type take some of, all idle. Those layers then share one kernel.
    pub(crate) fn usual(dtype: DType) -> Self {
        use {DType::F32, Operation::*};
        let steps: &[_] = match dtype {
            DType::I8 => &[(Scale, F32), (Bias, F32), (Residual, dtype), (AtLeast, F32), (Multiply, F32)],
            _ => &[(Bias, dtype), (Residual, dtype), (AtLeast, F32)],
        };
        Self {
            steps: steps.iter().map(|&(operation, dtype)| Step::idle(operation, dtype)).collect(),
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

impl Parameter for Chain<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let nothing = Step::idle(Operation::Nothing, DType::F32);
        (0..self.slots()).try_for_each(|slot| {
            let Step { tensor, numbers, .. } = self.steps.get(slot).unwrap_or(&nothing);
            tensor.as_deref().push(arguments)?;
            numbers.iter().try_for_each(|number| number.push(arguments))
        })
    }
}

/// The program that applies a chain to `input` values, `width` of them at a time.
pub(crate) fn apply_program(input: DType, chain: &Chain<'_>, width: usize) -> Program {
    chain.define(Program::new(&sources::APPLY).define("TYPE", type_code(input)).define_size("WIDTH", width))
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

    fn aligned_chain<'a>(&self, chain: &[PostOp<'a>], output: DType) -> Result<Chain<'a>> {
        let mut chain = Chain::new(chain, output)?;
        for step in &mut chain.steps {
            if let Some(Operand::Given(tensor)) = step.tensor {
                step.tensor = Some(self.aligned(tensor)?);
            }
        }
        Ok(chain)
    }

    pub(crate) fn apply(&self, input: &Tensor, chain: &[PostOp<'_>], output: &Tensor) -> Result<()> {
        let (input, chain) = (self.aligned(input)?, self.aligned_chain(chain, output.dtype())?);
        let channels = output.shape().last().copied().unwrap_or(1);
        let width = if channels.is_multiple_of(4) { 4 } else { 1 };
        self.for_each(
            &apply_program(input.dtype(), &chain, width),
            "apply",
            output.len() / width,
            &[&*input, &elements(output), &(channels as u64), &chain, output],
        )
    }
}
