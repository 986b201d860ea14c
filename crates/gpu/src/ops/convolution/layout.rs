//! Weights in other layouts than the one that the solvers read.

use sparsefold_core::{Channels, MAX_AXES, Pass, Problem, Result, Role, Tensor, WeightLayout, Window};

use crate::{
    Backend, Program, Source, constants,
    queue::{
        Queue,
        argument::{Arguments, ToArguments},
    },
};

/// How a layer's weight lies in memory.
pub(super) struct Strides {
    pub(super) output: usize,
    pub(super) offset: OffsetOrder,
    pub(super) input: usize,
}

/// The `OFFSET_PARAMETERS` of `layout.h`.
pub(super) struct OffsetOrder {
    stride: usize,
    reversed: [usize; MAX_AXES],
}

impl Strides {
    pub(super) fn new(layout: WeightLayout, window: &Window, layer: Channels) -> Self {
        let ([output, stride, input], mut sizes) =
            (layout.strides(layer, window.offsets()), layout.reversed_axes(window));
        Self {
            output,
            offset: OffsetOrder { stride, reversed: std::array::from_fn(|_| sizes.next().unwrap_or(1)) },
            input,
        }
    }
}

impl ToArguments for OffsetOrder {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        [self.stride].iter().chain(&self.reversed).try_for_each(|size| size.push(arguments))
    }
}

impl<B: Backend> Queue<'_, B> {
    /// The weight as a pass's product reads it: `[written channels, offsets, padded read channels]`.
    pub(super) fn arrange_weight(
        &self,
        problem: &Problem,
        weight: &Tensor,
        strides: Strides,
        padded: usize,
        mirrored: bool,
    ) -> Result<Tensor> {
        const SQUARE: usize = constants::SQUARE as usize;
        let Problem { channels: Channels { groups, input: columns, output: rows }, offsets, dtype, .. } =
            *problem;
        let Strides { output, offset, input } = strides;
        let strides = match problem.pass {
            Pass::InputGradient => [columns * output, input, output],
            _ => [rows * output, output, input],
        };
        let [group_stride, row_stride, column_stride] = strides.map(|stride| stride as u64);
        let arranged = self.context.allocate(Role::Workspace, dtype, &[groups * rows, offsets, padded])?;
        let squares = groups * offsets * padded.div_ceil(SQUARE) * rows.div_ceil(SQUARE);
        #[rustfmt::skip]
        self.launch(&Program::typed(Source::shared("operands"), dtype), "arrange_weight", squares, &[
            weight, &group_stride, &rows, &row_stride, &offsets, &offset, &columns, &column_stride, &padded, &mirrored,
            &arranged,
        ])?;
        Ok(arranged)
    }
}
