//! What each part of the policy changes, on every device of this machine.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use sparsefold::{
    Allocator, BackendKind, Buffer, Compile, Convolution, DType, Device, Grid, Origin, Pass, Policy, Request,
    Result, Role, Rulebook, Search, Sites, Solvers, Splits, Tensor, Window,
};

/// A layer on a line of voxels. Its values are small integers, so every plan gives the same sums.
struct Layer {
    rulebook: Rulebook,
    features: Tensor,
    weight: Tensor,
}

impl Layer {
    /// Each test has its own width, because a process remembers plans and kernels.
    fn new(device: &Device, channels: usize) -> Result<Self> {
        const ROWS: usize = 4096;
        let coords: Vec<_> = (0..ROWS as i32).flat_map(|x| [0, x]).collect();
        let sites = Sites::new(device.upload(&coords, &[ROWS, 2])?, Grid::new(1, &[ROWS as u32])?)?;
        let values = |shape: &[usize]| {
            device
                .upload(&Vec::from_iter((0..shape.iter().product()).map(|at: usize| (at % 7) as f32)), shape)
        };
        Ok(Self {
            rulebook: Rulebook::submanifold(&sites, &Window::new(&[3])?)?,
            features: values(&[ROWS, channels])?,
            weight: values(&[channels, 3, channels])?,
        })
    }

    fn forward(&self, device: &Device) -> Result<(Vec<f32>, Origin)> {
        let layer = Convolution::new(&self.weight);
        let output = device.download(&device.convolve(&self.rulebook, &self.features, &layer)?)?;
        Ok((output, device.choice(Pass::Forward, &self.rulebook, &layer)?.origin))
    }

    fn weight_gradient(&self, device: &Device) -> Result<Vec<f32>> {
        device.download(&device.weight_gradient(&self.rulebook, &self.features, &self.features, 1)?)
    }
}

/// Adds up what is allocated in one role.
struct Meter {
    inner: Arc<dyn Allocator>,
    role: Role,
    bytes: AtomicUsize,
}

// SAFETY: every buffer is the inner allocator's.
unsafe impl Allocator for Meter {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        self.bytes.fetch_add(if request.role == self.role { request.bytes } else { 0 }, Relaxed);
        self.inner.allocate(request)
    }
}

fn allocated<T>(device: &Device, role: Role, work: impl FnOnce(&Device) -> Result<T>) -> Result<usize> {
    let mut context = device.context().clone();
    let meter = Arc::new(Meter { inner: context.allocator().clone(), role, bytes: AtomicUsize::new(0) });
    // SAFETY: the meter takes its memory from this device.
    unsafe { context.set_allocator(meter.clone()) };
    work(&device.with_context(context)?)?;
    Ok(meter.bytes.load(Relaxed))
}

fn is_gpu(device: &Device) -> bool {
    device.selector().backend != BackendKind::Cpu
}

fn on_each_device(test: impl Fn(&Device) -> Result<()>) -> Result<()> {
    let isolate = |policy: &mut Policy| (policy.database, policy.search_locked) = (false, true);
    sparsefold::devices()?
        .devices
        .iter()
        .try_for_each(|info| test(&Device::open(info.selector)?.with_policy(isolate)))
}

#[test]
fn a_search_keeps_the_result_and_waits_for_a_capture_to_end() -> Result<()> {
    on_each_device(|device| {
        let layer = Layer::new(device, 24)?;
        let (expected, origin) = layer.forward(device)?;
        let searching = device.with_policy(|policy| {
            (policy.search, policy.budget) = (Search::OnMiss, Some(Duration::from_secs(20)));
        });
        let mut context = searching.context().clone();
        context.set_capturing(true);
        assert_eq!(layer.forward(&device.with_context(context)?)?.1, origin);
        assert_eq!(layer.forward(&searching)?, (expected, Origin::Search));
        assert_eq!(layer.forward(device)?.1, Origin::Search);
        assert_eq!(layer.forward(&searching.with_policy(|policy| policy.deterministic = true))?.1, origin);
        Ok(())
    })
}

#[test]
fn solver_families_and_constraints_narrow_the_choice() -> Result<()> {
    on_each_device(|device| {
        let layer = Layer::new(device, 32)?;
        let convolution = Convolution::new(&layer.weight);
        let plans = |device: &Device| device.plans(Pass::Forward, &layer.rulebook, &convolution);
        let of = |solvers| plans(&device.with_policy(|policy| policy.solvers = solvers)).unwrap_or_default();
        let (all, portable) = (of(Solvers::ALL), of(Solvers::PORTABLE));
        assert!(
            portable.iter().all(|plan| plan.solver.ends_with("_fma") || plan.solver.ends_with("_portable"))
        );
        assert_eq!([of(Solvers::MATRIX_UNIT), portable, of(Solvers::BLAS)].concat(), all);

        let expected = layer.forward(device)?.0;
        let rows = all[all.len() - 1].tiling.register[0];
        let constraints = format!("['forward']\nregister.rows.fixed = {rows}").parse()?;
        let narrowed = device.with_policy(|policy| policy.constraints = Some(constraints));
        assert_eq!(
            narrowed.choice(Pass::Forward, &layer.rulebook, &convolution)?.plan.tiling.register[0],
            rows
        );
        assert!(plans(&narrowed)?.len() < all.len());
        assert_eq!(layer.forward(&narrowed)?.0, expected);
        Ok(())
    })
}

#[test]
fn a_kernel_that_may_not_be_compiled_runs_once_it_has_been() -> Result<()> {
    on_each_device(|device| {
        let layer = Layer::new(device, 9)?;
        let expected = layer.forward(device)?.0;
        for compile in [Compile::NoSolvers, Compile::Nothing] {
            let strict = device.with_policy(|policy| policy.compile = compile);
            assert_eq!(layer.forward(&strict)?.0, expected);
            // Nothing ever compiles this width, so no cache has it.
            let unseen = Layer::new(device, 211)?.forward(&strict).map_err(|error| error.to_string());
            let is_refused = unseen.is_err_and(|message| message.contains("SPARSEFOLD_COMPILE"));
            assert_eq!(is_refused, is_gpu(device));
        }
        Ok(())
    })
}

#[test]
fn splitting_a_weight_gradient_keeps_its_sums() -> Result<()> {
    on_each_device(|device| {
        let layer = Layer::new(device, 8)?;
        let expected = layer.weight_gradient(device)?;
        let split = |parts| {
            let splits = Splits::new(&[parts])?;
            layer.weight_gradient(&device.with_policy(|policy| policy.split_k = Some(splits)))
        };
        assert_eq!((&split(1)?, &split(64)?), (&expected, &expected));
        let limited =
            |bytes| layer.weight_gradient(&device.with_policy(|policy| policy.workspace_limit = Some(bytes)));
        assert_eq!(limited(16 << 10)?, expected);
        assert_eq!(limited(16).is_err(), is_gpu(device));
        Ok(())
    })
}

#[test]
fn a_search_tries_the_policys_splits_and_both_orders_of_rows() -> Result<()> {
    on_each_device(|device| {
        let (layer, splits) = (Layer::new(device, 4)?, Splits::new(&[3, 5])?);
        let searching =
            device.with_policy(|policy| (policy.search, policy.split_k) = (Search::OnMiss, Some(splits)));
        assert_eq!(layer.weight_gradient(&searching)?, layer.weight_gradient(device)?);
        layer.forward(&searching)?;
        let mut tried = Vec::new();
        for pass in [Pass::Forward, Pass::WeightGradient] {
            let problem = device.choice(pass, &layer.rulebook, &Convolution::new(&layer.weight))?.problem;
            let standings = device.standings(&problem).into_iter();
            tried.extend(standings.map(|standing| (standing.plan.split_k, standing.plan.sort_rows)));
        }
        tried.sort();
        tried.dedup();
        let variants = [(None, Some(false)), (None, Some(true)), (Some(3), None), (Some(5), None)];
        assert_eq!(tried[1..], variants[..if is_gpu(device) { 4 } else { 0 }]);
        Ok(())
    })
}

#[test]
fn a_plan_decides_whether_rows_are_sorted() -> Result<()> {
    on_each_device(|device| {
        let layer = Layer::new(device, 8)?;
        let expected = layer.forward(device)?.0;
        let tables = |sorted| {
            let mut plan = device.plans(Pass::Forward, &layer.rulebook, &Convolution::new(&layer.weight))?[0];
            plan.sort_rows = Some(sorted);
            let layer = Layer::new(device, 8)?;
            allocated(&device.with_policy(|policy| policy.plan = Some(plan)), Role::Rulebook, |device| {
                layer.forward(device).map(|(output, _)| assert_eq!(output, expected))
            })
        };
        match is_gpu(device) {
            // Only sorted rows need a table of their order.
            true => assert!(tables(true)? > tables(false)?),
            false => assert!(tables(true).unwrap_err().to_string().contains("does not fit")),
        }
        Ok(())
    })
}

#[test]
fn the_workspace_is_known_before_a_plan_is() -> Result<()> {
    on_each_device(|device| {
        // An odd width needs padded copies.
        let Layer { rulebook, features, weight } = &Layer::new(device, 9)?;
        let (features, weight) = (&device.cast(features, DType::F16)?, device.cast(weight, DType::F16)?);
        let layer = &Convolution::new(&weight);
        for pass in [Pass::Forward, Pass::InputGradient, Pass::WeightGradient] {
            let run = |device: &Device| match pass {
                Pass::Forward => device.convolve(rulebook, features, layer),
                Pass::InputGradient => device.input_gradient(rulebook, features, layer),
                _ => device.weight_gradient(rulebook, features, features, 1),
            };
            let bound = device.workspace_size(pass, rulebook, layer)?;
            let plans = device.plans(pass, rulebook, layer)?;
            for plan in [plans[0], plans[plans.len() - 1]] {
                let forced = device.with_policy(|policy| policy.plan = Some(plan));
                run(&forced)?;
                let taken = allocated(&forced, Role::Workspace, run)?;
                assert_eq!(forced.workspace_size(pass, rulebook, layer)?, taken, "{pass:?} by {plan}");
                assert!(taken > 0 && taken <= bound);
            }
        }
        Ok(())
    })
}

#[test]
fn a_lower_load_factor_takes_a_larger_table_and_finds_the_same_rows() -> Result<()> {
    on_each_device(|device| {
        let expected = Layer::new(device, 8)?.forward(device)?.0;
        let tables = |load| {
            let layer = Layer::new(device, 8)?;
            allocated(&device.with_policy(|policy| policy.load_factor = load), Role::Rulebook, |device| {
                layer.forward(device).map(|(output, _)| assert_eq!(output, expected))
            })
        };
        assert_eq!(tables(0.1)? > tables(0.5)?, is_gpu(device));
        assert_eq!(tables(0.6).is_err_and(|error| error.to_string().contains("load_factor")), is_gpu(device));
        Ok(())
    })
}

#[test]
fn strided_sites_are_the_same_by_table_and_by_sort() -> Result<()> {
    on_each_device(|device| {
        let (layer, window) = (Layer::new(device, 1)?, Window::new(&[2])?.with_stride(&[2])?);
        let expected: Vec<_> = (0..2048).flat_map(|x| [0, x]).collect();
        for direct in [true, false] {
            let device = device.with_policy(|policy| policy.direct_table = Some(direct));
            assert_eq!(
                device.download::<i32>(device.strided(layer.rulebook.input(), &window)?.output().coords())?,
                expected
            );
        }
        Ok(())
    })
}
