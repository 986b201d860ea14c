//! The dense products that a vendor's BLAS library is asked for.

use std::fmt;

use crate::{DType, PostOp, Rulebook};

/// `batch` products of `m` rows of `k` features by a weight of `n` rows of `k`, summed in `f32`.
///
/// The features and results of a batch follow one another with no gaps. Its weights are consecutive offsets
/// of a layer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    /// The type of the features and the weight.
    pub dtype: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
    /// The type of the results: `dtype` or `f32`.
    pub result: DType,
    /// Whether `n` values of the results' type are added to each row.
    pub bias: bool,
    /// The number of products.
    pub batch: usize,
    /// The rows of each.
    pub m: usize,
    /// The channels that are written.
    pub n: usize,
    /// The channels that are read.
    pub k: usize,
    /// The layer's offsets, so that a weight's rows are `offsets * k` elements apart.
    pub offsets: usize,
}

impl Gemm {
    /// The product that stands for all whose `batch` and `m` round up to the same powers of two.
    pub fn bucket(self) -> Self {
        Self { batch: self.batch.next_power_of_two(), m: self.m.next_power_of_two(), ..self }
    }

    /// Whether a forward pass is one product, with nothing to do before or after it.
    pub fn is_whole_pass(rulebook: &Rulebook, dtype: DType, chain: &[PostOp<'_>]) -> bool {
        let is_bias = matches!(chain, [PostOp::Bias(bias)] if bias.dtype() == dtype);
        rulebook.offsets() == 1 && rulebook.forward().centre.is_some() && (chain.is_empty() || is_bias)
    }
}

/// The product's key, such as `f16-f32/b8/m4096/n256/k128/o27`.
impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, tf32, result, bias, batch, m, n, k, offsets } = self;
        let (dtype, bias) = (if *tf32 { "tf32" } else { dtype.name() }, if *bias { "+bias" } else { "" });
        write!(f, "{dtype}-{result}{bias}/b{batch}/m{m}/n{n}/k{k}/o{offsets}")
    }
}
