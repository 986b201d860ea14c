//! Convolution and its gradients. A weight is `[output channels, ..kernel, input channels of a group]`.

use super::geometry::Table;
use crate::array::{Array, Sum};

/// A convolution as the set of its terms, each of which joins an input, a weight and an output element.
/// Each pass multiplies two of the three and sums into the third.
pub struct Terms<'a> {
    pub table: &'a Table,
    pub groups: usize,
    /// The input channels of all groups.
    pub inputs: usize,
    /// The output channels of all groups.
    pub outputs: usize,
}

impl Terms<'_> {
    /// Visits the row-major positions of each term's input, weight and output element.
    fn each(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let (reads, writes) = (self.inputs / self.groups, self.outputs / self.groups);
        for (offset, input_row, output_row) in self.table.pairs() {
            for output in 0..self.outputs {
                let input = input_row * self.inputs + output / writes * reads;
                let weight = (output * self.table.sources.len() + offset) * reads;
                (0..reads)
                    .for_each(|read| visit(input + read, weight + read, output_row * self.outputs + output));
            }
        }
    }

    pub fn forward(&self, input: &Array, weight: &Array) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); self.table.outputs * self.outputs];
        self.each(|x, w, y| sums[y].add_product(input.dtype, input.values[x], weight.values[w]));
        sums
    }

    pub fn input_gradient(&self, upstream: &Array, weight: &Array) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); self.table.inputs * self.inputs];
        self.each(|x, w, y| sums[x].add_product(weight.dtype, upstream.values[y], weight.values[w]));
        sums
    }

    pub fn weight_gradient(&self, input: &Array, upstream: &Array) -> Vec<Sum> {
        let mut sums =
            vec![Sum::default(); self.outputs * self.table.sources.len() * self.inputs / self.groups];
        self.each(|x, w, y| sums[w].add_product(input.dtype, input.values[x], upstream.values[y]));
        sums
    }
}

/// Adds a residual, or a bias to each row.
pub fn add(sums: &mut [Sum], addend: &Array) {
    sums.iter_mut().zip(addend.values.iter().cycle()).for_each(|(sum, &term)| sum.add(term));
}

pub fn relu(sums: &mut [Sum]) {
    sums.iter_mut().filter(|sum| sum.value < 0.0).for_each(|sum| sum.value = 0.0);
}

pub fn bias_gradient(upstream: &Array) -> Vec<Sum> {
    let columns = upstream.columns();
    let mut sums = vec![Sum::default(); columns];
    upstream.values.iter().enumerate().for_each(|(position, &term)| sums[position % columns].add(term));
    sums
}
