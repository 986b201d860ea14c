//! The caller's own pass, as a search runs it.

use std::time::Duration;

use sparsefold_core::{
    Call, DType, ExecutionContext, Plan, PostOp, Result, Role, Rulebook, Tensor,
    ops::{Inputs, Tensors, gather::Gather},
};
use sparsefold_tune::{Extent, Trial};

use crate::{Device, tuning::Compute};

/// About how many elements, and at least how many rows, make a sample.
const SAMPLE_ELEMENTS: usize = 1 << 16;
const SAMPLE_ROWS: usize = 16;
/// A submanifold map usually serves a stage of two residual blocks. Any other serves one layer.
const SUBMANIFOLD_USES: u32 = 4;

/// Whether a plan sorts the rows, and whether it reads lists of pairs instead.
type Layout = (Option<bool>, bool);

/// A pass that every plan writes to the same output.
pub(crate) struct Rehearsal<'a> {
    device: &'a Device,
    compute: Compute<'a>,
    outputs: &'a mut Tensors,
    rulebook: &'a Rulebook,
    /// For the plans that ask for unsorted and for sorted rows, so that neither finds the other's tables.
    copies: [Rulebook; 2],
    layout_times: Vec<(Layout, Duration)>,
    /// One row of NaN, and its number for each row of the output.
    poison: [Tensor; 2],
    sampled_rows: Tensor,
}

impl<'a> Rehearsal<'a> {
    pub(crate) fn new(
        device: &'a Device,
        rulebook: &'a Rulebook,
        compute: Compute<'a>,
        outputs: &'a mut Tensors,
    ) -> Result<Self> {
        let output = &*outputs.result();
        let (rows, columns) = (output.rows(), output.columns());
        let mut not_numbers = device.context().allocate(Role::Workspace, output.dtype(), &[1, columns])?;
        let ones = vec![u8::MAX; not_numbers.bytes()];
        // SAFETY: the tensor came from this device's context, is not empty, and has the size of the bytes.
        unsafe { device.operations().upload(device.context(), &ones, &mut not_numbers)? };
        let count = (SAMPLE_ELEMENTS / columns).max(SAMPLE_ROWS).min(rows);
        let spread =
            Vec::from_iter((0..count).map(|number| (number * (rows - 1) / (count - 1).max(1)) as i32));
        Ok(Self {
            device,
            compute,
            outputs,
            rulebook,
            copies: [rulebook.unbuilt(), rulebook.unbuilt()],
            layout_times: Vec::new(),
            poison: [not_numbers, device.upload(&vec![0; rows], &[rows])?],
            sampled_rows: device.upload(&spread, &[count])?,
        })
    }

    fn run(&mut self, context: &ExecutionContext, plan: Plan) -> Result<()> {
        let rulebook = plan.sort_rows.map_or(self.rulebook, |sorted| &self.copies[usize::from(sorted)]);
        (self.compute)(context, rulebook, plan, self.outputs)
    }

    /// How much longer a rulebook's first call takes than its second.
    fn building_time(&mut self, plan: Plan) -> Result<Duration> {
        let mut least = [Duration::MAX; 2];
        for _ in 0..7 {
            let rulebook = self.rulebook.unbuilt();
            for least in &mut least {
                *least = self
                    .device
                    .time(|| (self.compute)(self.device.context(), &rulebook, plan, self.outputs))?
                    .1
                    .min(*least);
            }
        }
        Ok(least[0].saturating_sub(least[1]))
    }
}

impl Trial for Rehearsal<'_> {
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
        let (device, context) = (self.device, self.device.context());
        let mut run_all = |context: &ExecutionContext| (0..calls).try_for_each(|_| self.run(context, plan));
        // A small layer's kernel is over before the host can launch the next, so only a replay tells plans apart.
        let Some(tape) = device.operations().tape().filter(|_| calls > 1 && !plan.is_blas()) else {
            return Ok(device.time(|| run_all(context))?.1);
        };
        // SAFETY: the tape and the context are the device's. The plan has run before, so its tables are built, and
        // no placeholder outlives the calls. The replay writes only the outputs, which this holds.
        unsafe {
            run_all(&context.taping(tape.clone()))?;
            let (replay, _) = tape.finish(context, &[], &[])?;
            replay.run()?;
            Ok(device.time(|| replay.run())?.1)
        }
    }

    fn layout_time(&mut self, plan: Plan) -> Result<Duration> {
        let layout = (plan.sort_rows, plan.is_blas());
        if let Some(&(_, time)) = self.layout_times.iter().find(|(known, _)| *known == layout) {
            return Ok(time);
        }
        let uses = if self.rulebook.forward().centre.is_some() { SUBMANIFOLD_USES } else { 1 };
        let time = self.building_time(plan)? / uses;
        self.layout_times.push((layout, time));
        Ok(time)
    }

    fn output(&mut self, plan: Plan, extent: Extent) -> Result<Vec<f32>> {
        let (device, [not_numbers, zeros]) = (self.device, &self.poison);
        // SAFETY: all three came from this device's context, and the output has such a row for each number.
        unsafe {
            device.operations().run(
                &Gather.into(),
                &Call::new(device.context(), Inputs::new(&[Some(not_numbers), Some(zeros)])),
                self.outputs,
            )?
        };
        self.run(device.context(), plan)?;
        let output = &*self.outputs.result();
        let sample = (extent == Extent::Sample).then(|| device.gather(output, &self.sampled_rows));
        let sample = sample.transpose()?;
        let values = sample.as_ref().unwrap_or(output);
        device.download(&match DType::FLOATS.contains(&values.dtype()) {
            true => device.cast(values, DType::F32)?,
            false => device.apply(values, &[PostOp::Cast(DType::F32)])?,
        })
    }
}
