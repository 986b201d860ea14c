//! The one way in which every operation reaches a device: checked by its definition, and given memory for its results.

use sparsefold_core::{
    Call, DType, NewSites, Op, PostOp, Result, Role, Sites, Tensor, invalid,
    ops::{Backward, Definition, Inputs, Runner, Tensors},
    require,
};

use crate::{Device, ahead::DryRun};

/// What an operation returned.
#[derive(Debug)]
pub struct Outcome {
    /// Its results, in the order that its definition gives.
    pub tensors: Tensors,
    /// The sites that it made, if it makes any.
    pub sites: Option<Sites>,
}

impl Device {
    /// Whether this device can run the operation.
    #[doc(hidden)]
    pub fn supports(&self, op: &Op) -> bool {
        self.operations().supports(op)
    }

    /// Runs any operation that changes none of its inputs. One that makes sites waits for their number.
    #[doc(hidden)]
    pub fn run(&self, op: &Op, inputs: Inputs<'_>) -> Result<Outcome> {
        let signature = op.signature();
        let updated = inputs.tensors.iter().skip(signature.updates_from.unwrap_or(usize::MAX));
        require!(
            updated.flatten().count() == 0,
            "{} would change a tensor that others may be reading",
            signature.name
        );
        // SAFETY: no input is updated.
        unsafe { self.run_updating(op, inputs) }
    }

    /// The gradients of an operation's input tensors. `backward.runner` is usually this device.
    #[doc(hidden)]
    pub fn gradient(&self, op: &Op, backward: &Backward<'_>) -> Result<Tensors> {
        let [result] = op.check(&backward.inputs)?.into_slots();
        let result =
            result.ok_or_else(|| invalid!("{} returned nothing that has a gradient", op.signature().name))?;
        let mut shape = result.shape().to_vec();
        if let Some((rows, sites)) = shape.first_mut().zip(backward.new_sites) {
            *rows = sites.rows();
        }
        sparsefold_core::ops::check::check_floats("the upstream gradient", backward.upstream, &shape)?;
        op.gradient(backward)
    }

    /// The first result of an operation.
    pub(crate) fn result(&self, op: impl Into<Op>, inputs: Inputs<'_>) -> Result<Tensor> {
        Ok(self.run(&op.into(), inputs)?.tensors.into_result())
    }

    /// The other results and the sites of an operation that makes sites.
    pub(crate) fn sites_of(&self, op: impl Into<Op>, inputs: Inputs<'_>) -> Result<(Tensors, Sites)> {
        let Outcome { tensors, sites } = self.run(&op.into(), inputs)?;
        Ok((tensors, sites.expect("the operation makes sites")))
    }

    /// Runs any operation.
    ///
    /// # Safety
    ///
    /// Nothing else may use the inputs that it updates.
    pub(crate) unsafe fn run_updating(&self, op: &Op, inputs: Inputs<'_>) -> Result<Outcome> {
        let (signature, context) = (op.signature(), self.context());
        let mut tensors = op.check(&inputs)?;
        self.check_places(op, &inputs)?;
        if signature.sites.makes_sites() {
            // SAFETY: the inputs were checked, and the caller vouches for any that are updated.
            return unsafe { self.make_sites(op, inputs, tensors) };
        }
        if let Some(problem) = op.problem(&inputs)? {
            return Ok(Outcome {
                tensors: self.solve(op, inputs, self.under_policy(problem), tensors)?,
                sites: None,
            });
        }
        self.allocate(&mut tensors)?;
        if !tensors.result().is_empty() {
            // SAFETY: as above, and the outputs are new.
            unsafe { self.operations().run(op, &Call::new(context, inputs), &mut tensors)? };
        } else {
            // The other results are sums over no rows.
            tensors.iter_mut().flatten().try_for_each(|tensor| self.clear(tensor))?;
        }
        Ok(Outcome { tensors, sites: None })
    }

    /// Gives each description memory.
    pub(crate) fn allocate(&self, outputs: &mut Tensors) -> Result<()> {
        for output in outputs.iter_mut().flatten() {
            *output = self.context().allocate(Role::Output, output.dtype(), output.shape())?;
        }
        Ok(())
    }

    /// Checks that this handle can run the operation, and that everything that it reads lies here.
    fn check_places(&self, op: &Op, inputs: &Inputs<'_>) -> Result<()> {
        let (signature, context) = (op.signature(), self.context());
        require!(
            self.supports(op),
            "{} does not compute {}; use another device",
            self.selector(),
            signature.name
        );
        let is_taped = context.tape().is_some();
        require!(
            !is_taped
                || signature.is_replayable
                || self.levels.as_ref().is_some_and(|levels| levels.admit(op)),
            "{} cannot be recorded, since the rows vary",
            signature.name
        );
        // A dry run touches no memory, so any tensor will do. Its sites must be its own, since they keep its tables.
        let check =
            |what, tensor| if self.dry_run().is_some() { Ok(()) } else { context.check_tensor(what, tensor) };
        for (number, tensor) in inputs.tensors.iter().enumerate() {
            tensor.map_or(Ok(()), |tensor| check(signature.tensor_name(number), tensor))?;
        }
        inputs
            .chain
            .iter()
            .filter_map(PostOp::tensor)
            .try_for_each(|tensor| check("a tensor of the chain", tensor))?;
        let ends = inputs.rulebook.iter().flat_map(|rulebook| [rulebook.input(), rulebook.output()]);
        inputs.sites.iter().copied().chain(ends).try_for_each(|sites| self.check_own(sites))
    }

    /// Checks that this handle may use the sites.
    pub(crate) fn check_own(&self, sites: &Sites) -> Result<()> {
        let context = self.context();
        context.check_tensor("the tensor of coords", sites.coords())?;
        // Other sites would outlive the tape, and keep its placeholders as their index or map.
        require!(
            context.tape().is_none() || (context.is_on_tape(sites.coords()) && sites.extents().is_some()),
            "recorded work may use only sites that come from its input"
        );
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Operations::run`](sparsefold_core::Operations::run).
    unsafe fn make_sites(&self, op: &Op, inputs: Inputs<'_>, mut tensors: Tensors) -> Result<Outcome> {
        let (grid, is_ordered, context) =
            (op.grid(&inputs.grids())?, op.orders_sites(&inputs), self.context());
        let levels = self.levels.as_deref();
        let new = NewSites {
            grid,
            extents: levels.map(|levels| levels.next(op, &inputs, &grid)).transpose()?.flatten(),
        };
        require!(
            new.extents.is_some() == context.tape().is_some(),
            "only a replayer's own handle can record new sites"
        );
        let on_cpu = self.dry_run().map(|dry_run| dry_run.foresee(op, &inputs)).transpose()?.flatten();
        let call = Call { new_sites: Some(&new), ..Call::new(context, inputs) };
        // SAFETY: the caller's promises are the same. The definition says whether the device puts the coords in order.
        let sites = unsafe {
            self.operations().run(op, &call, &mut tensors)?;
            Sites::derive(
                tensors.pop().flatten().expect("the coords come last"),
                grid,
                is_ordered,
                new.extents,
            )?
        };
        DryRun::remember(&sites, on_cpu)?;
        levels.map_or(Ok(()), |levels| levels.note(sites.rows()))?;
        Ok(Outcome { tensors, sites: Some(sites) })
    }
}

impl Runner for Device {
    fn outputs(&self, op: Op, inputs: Inputs<'_>) -> Result<Tensors> {
        Ok(self.run(&op, inputs)?.tensors)
    }

    fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.zeros(dtype, shape)
    }
}
