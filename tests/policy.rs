//! What each part of the policy changes, on every device of this machine.

use std::{num::NonZeroU32, time::Duration};

use sparsefold::{
    BackendKind, Compile, Convolution, Device, Grid, Origin, Pass, Policy, Result, Rulebook, Search, Sites,
    Solvers, Tensor, Window,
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
        let (all, portable) = (of(Solvers::All), of(Solvers::Portable));
        assert!(
            portable.iter().all(|plan| plan.solver.ends_with("_fma") || plan.solver.ends_with("_portable"))
        );
        assert_eq!([of(Solvers::MatrixUnit), portable].concat(), all);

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
            assert_eq!(is_refused, device.selector().backend != BackendKind::Cpu);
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
            layer.weight_gradient(&device.with_policy(|policy| policy.split_k = NonZeroU32::new(parts)))
        };
        assert_eq!((&split(1)?, &split(64)?), (&expected, &expected));
        assert!(split(65).unwrap_err().to_string().contains("split_k"));
        let limited =
            |bytes| layer.weight_gradient(&device.with_policy(|policy| policy.workspace_limit = Some(bytes)));
        assert_eq!(limited(16 << 10)?, expected);
        assert_eq!(limited(16).is_err(), device.selector().backend != BackendKind::Cpu);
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
