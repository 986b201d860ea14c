//! The BLAS solver and its records, on an OpenCL device with a library that multiplies on the host.
//!
//! Without an OpenCL device the trials are ignored.

mod library;

use std::{env, mem, time::Duration};

use libtest_mimic::{Arguments, Trial};
use sparsefold_core::{
    Call, Config, DType, DeviceInfo, ExecutionContext, Gemm, Grid, Operations, Plan, Planner, PostOp,
    Problem, Result, Role, Rulebook, Search, Sites, Solvers, Tensor, Transfer, Window,
    ops::{Inputs, Tensors, convolution::Convolve},
};
use sparsefold_gpu::{Discover, Gpu, OpenBlas};
use sparsefold_opencl::OpenCl;
use sparsefold_tune::{Database, Entry, Extent, Origin, Tuner};

use self::library::{CALLS, FAST, FUSSY, SLOW, open};

const WIDTH: usize = 64;

struct Bench {
    info: &'static DeviceInfo,
    gpu: Gpu<OpenCl>,
    context: ExecutionContext,
}

/// A layer along a line, with small integers for values, so that every plan gives the same sums.
struct Layer {
    problem: Problem,
    rulebook: Rulebook,
    input: Tensor,
    weight: Tensor,
}

impl Bench {
    fn new(library: OpenBlas<OpenCl>) -> Result<Self> {
        let info = &*Box::leak(Box::new(OpenCl::enumerate()?.swap_remove(0)));
        let gpu = Gpu::new(OpenCl::open(info)?).with_blas(library);
        // SAFETY: the allocator is this device's.
        Ok(Self { context: unsafe { ExecutionContext::new(info.selector, gpu.allocator()) }, info, gpu })
    }

    fn upload(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let mut tensor = self.context.allocate(Role::Output, dtype, shape)?;
        assert_eq!(tensor.bytes(), bytes.len());
        // SAFETY: the tensor is this context's, and has the size of the bytes.
        unsafe { self.gpu.upload(&self.context, bytes, &mut tensor) }.map(|()| tensor)
    }

    /// One value in `period` is not zero.
    fn values(&self, shape: &[usize], period: usize) -> Result<Tensor> {
        let value = |at: usize| if at.is_multiple_of(period) { (at % 7) as f32 - 3.0 } else { 0.0 };
        self.upload(
            DType::F32,
            shape,
            bytemuck::cast_slice(&Vec::from_iter((0..shape.iter().product()).map(value))),
        )
    }

    /// One row in `period` has a neighbour before it.
    fn layer(&self, rows: usize, period: usize, offsets: usize) -> Result<Layer> {
        let coords = Vec::from_iter((0..rows).flat_map(|row| [0, (2 * row - row / period) as i32]));
        let coords = self.upload(DType::I32, &[rows, 2], bytemuck::cast_slice(&coords))?;
        let sites = Sites::new(coords, Grid::new(1, &[2 * rows as u32])?)?;
        Ok(Layer {
            problem: format!("forward/f32/g1/c{WIDTH}x{WIDTH}/k{offsets}/r{}", rows.next_power_of_two())
                .parse()?,
            rulebook: Rulebook::submanifold(&sites, &Window::new(&[offsets as u32])?)?,
            input: self.values(&[rows, WIDTH], 1)?,
            weight: self.values(&[WIDTH, offsets, WIDTH], 29)?,
        })
    }

    fn run(&self, layer: &Layer, plan: Plan, chain: &[PostOp<'_>]) -> Result<Vec<f32>> {
        let Layer { problem, rulebook, input, weight } = layer;
        let (mut outputs, mut values) =
            (Tensors::from(self.values(input.shape(), 1)?), vec![0f32; input.len()]);
        let tensors = [Some(input), Some(weight)];
        let inputs = Inputs::new(&tensors).through(rulebook).then(chain);
        let call = Call { plan: Some((*problem, plan)), ..Call::new(&self.context, inputs) };
        // SAFETY: all is this device's, the layer's shapes are the problem's, and so is the plan.
        unsafe {
            self.gpu.run(&Convolve { groups: 1, layout: Default::default() }.into(), &call, &mut outputs)?;
            self.gpu.download(&self.context, outputs.result(), bytemuck::cast_slice_mut(&mut values))?;
        }
        Ok(values)
    }

    fn blas_plan(&self, layer: &Layer) -> Option<Plan> {
        self.gpu.blas_plan(self.context.policy(), &layer.problem).map(|(plan, _)| plan)
    }

    /// The library's calls for a pass, whose output must be that of the default plan.
    fn check(&self, layer: &Layer, chain: &[PostOp<'_>]) -> Result<Vec<(Gemm, u32)>> {
        let expected = self.run(layer, self.gpu.plans(&layer.problem)[0], chain)?;
        assert!(self.run(layer, self.blas_plan(layer).unwrap(), chain)? == expected, "the outputs differ");
        Ok(mem::take(&mut CALLS.lock().unwrap()))
    }
}

fn gathers_multiplies_and_sums_within_the_workspace() -> Result<()> {
    let mut bench = Bench::new(open::<_, 1, FUSSY>)?;
    let (dense, sparse) = (bench.layer(4500, 2, 3)?, bench.layer(20000, 100, 3)?);
    let (bias, residual) = (bench.values(&[WIDTH], 1)?, bench.values(&[4500, WIDTH], 3)?);
    let chain = [PostOp::Bias(&bias), PostOp::Residual(&residual), PostOp::Relu];
    let shapes = |calls: Vec<(Gemm, u32)>| Vec::from_iter(calls.iter().map(|(gemm, _)| (gemm.batch, gemm.m)));
    assert_eq!(shapes(bench.check(&sparse, &[])?), [(1, 199), (1, 20000), (1, 199)]);
    assert_eq!(shapes(bench.check(&dense, &chain)?), [(3, 4500)]);
    bench.context.policy_mut().workspace_limit = Some(8 << 20);
    assert_eq!(shapes(bench.check(&dense, &chain)?), [(3, 2048), (3, 2452)]);
    bench.context.policy_mut().workspace_limit = Some(5 << 20);
    assert_eq!(bench.blas_plan(&dense), None);
    Ok(())
}

fn one_tap_with_a_bias_is_one_product() -> Result<()> {
    let mut bench = Bench::new(open::<_, 1, FAST>)?;
    let (layer, bias) = (bench.layer(100, 2, 1)?, bench.values(&[WIDTH], 1)?);
    let has_bias = |chain| Ok::<_, sparsefold_core::Error>(bench.check(&layer, chain)?[0].0.bias);
    let (plain, longer) = ([PostOp::Bias(&bias)], [PostOp::Bias(&bias), PostOp::Relu]);
    assert_eq!([has_bias(&[])?, has_bias(&plain)?, has_bias(&longer)?], [false, true, false]);
    bench.context.set_capturing(true);
    assert!(
        bench.run(&layer, bench.blas_plan(&layer).unwrap(), &[]).unwrap_err().to_string().contains("capture")
    );
    Ok(())
}

fn an_algorithm_is_kept_for_its_bucket_and_library() -> Result<()> {
    let used = |library, rows, search, deterministic| {
        let mut bench = Bench::new(library)?;
        let policy = bench.context.policy_mut();
        (policy.search, policy.deterministic) = (search, deterministic);
        bench.check(&bench.layer(rows, 2, 1)?, &[]).map(|calls| calls[calls.len() - 1].1)
    };
    let (old, new): (OpenBlas<_>, OpenBlas<_>) = (open::<_, 2, SLOW>, open::<_, 3, SLOW>);
    assert_eq!(used(old, 10, Search::Off, false)?, SLOW);
    assert_eq!(used(old, 10, Search::OnMiss, false)?, FAST);
    assert_eq!(used(old, 16, Search::Off, false)?, FAST);
    assert_eq!(used(old, 16, Search::Off, true)?, SLOW);
    assert_eq!(used(old, 17, Search::Off, false)?, SLOW);
    assert_eq!(used(new, 10, Search::Off, false)?, SLOW);

    let records = Database::in_folder(Config::get()?.cache_dir.as_ref().unwrap()).algorithms()?;
    let [record] = &records[..] else { panic!("{records:?}") };
    assert_eq!((&*record.library, &*record.product), ("host 2", "f32-f32/b1/m16/n64/k64/o1"));
    let entry = Entry::Algorithm(record.clone());
    assert_eq!(Entry::from_json(&serde_json::to_string(&entry).unwrap())?, entry);
    Ok(())
}

/// BLAS is the fastest, and this plan the next.
struct Race(Plan);

impl sparsefold_tune::Trial for Race {
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
        Ok(Duration::from_micros(
            [100, 50, 10][usize::from(plan == self.0) + 2 * usize::from(plan.is_blas())],
        ) * calls)
    }

    fn layout_time(&mut self, _: Plan) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    fn output(&mut self, _: Plan, _: Extent) -> Result<Vec<f32>> {
        Ok(vec![1.0])
    }
}

fn blas_is_chosen_only_where_that_library_won() -> Result<()> {
    let (bench, other) = (Bench::new(open::<_, 4, FAST>)?, Bench::new(open::<_, 5, FAST>)?);
    let (layer, tuner, policy) = (bench.layer(300, 2, 1)?, Tuner::new(bench.info)?, bench.context.policy());
    let (problem, mut no_blas) = (&layer.problem, policy.clone());
    no_blas.solvers = Solvers::ALL.without(Solvers::BLAS);
    let (default, runner_up) = (tuner.choose(&bench.gpu, policy, problem)?, bench.gpu.plans(problem)[1]);
    assert!(!default.plan.is_blas());
    tuner.search(&bench.gpu, policy, default, &layer.rulebook, &mut Race(runner_up))?;
    for (tuner, origin) in [(tuner, Origin::Search), (Tuner::new(bench.info)?, Origin::Database)] {
        for (policy, plan) in [(policy, bench.blas_plan(&layer).unwrap()), (&no_blas, runner_up)] {
            let choice = tuner.choose(&bench.gpu, policy, problem)?;
            assert_eq!((choice.plan, choice.origin), (plan, origin));
        }
    }
    assert_eq!(Tuner::new(other.info)?.choose(&other.gpu, policy, problem)?.plan, runner_up);
    Ok(())
}

fn main() {
    let cache = tempfile::tempdir().unwrap();
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("SPARSEFOLD_CACHE_DIR", cache.path()) };
    let absent = OpenCl::enumerate().is_err();
    macro_rules! trials {
        ($($name:ident),+) => { vec![$(Trial::test(stringify!($name), || Ok($name()?)).with_ignored_flag(absent)),+] };
    }
    let trials = trials!(
        gathers_multiplies_and_sums_within_the_workspace,
        one_tap_with_a_bias_is_one_product,
        an_algorithm_is_kept_for_its_bucket_and_library,
        blas_is_chosen_only_where_that_library_won
    );
    // The trials share the list of calls.
    let conclusion =
        libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials);
    drop(cache);
    conclusion.exit();
}
