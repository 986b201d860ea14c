//! A layer with random data on its device, and how it is timed.

use std::time::Duration;

use sparsefold::{Convolution, DType, Device, Pass, Plan, Result, Rulebook, Search, Sites, Tensor, Window};
use sparsefold_net::Random;

use crate::{output::median, scan::copy_coords};

/// The median time of one call of `work`, which takes what `prepare` made outside the timing.
///
/// A sample times a batch of calls, so that a GPU does not sit waiting for the first to be launched.
pub fn measure<I, O>(
    device: &Device,
    mut prepare: impl FnMut() -> Result<I>,
    mut work: impl FnMut(I) -> Result<O>,
) -> Result<Duration> {
    const BATCH: Duration = Duration::from_millis(5);
    const ALL_SAMPLES: Duration = Duration::from_millis(500);
    let mut sample = |calls: u32| -> Result<Duration> {
        let inputs: Vec<_> = (0..calls).map(|_| prepare()).collect::<Result<_>>()?;
        Ok(device.time(|| inputs.into_iter().try_for_each(|input| work(input).map(drop)))?.1 / calls)
    };
    // The first call compiles kernels and builds tables.
    sample(1)?;
    let once = sample(1)?;
    let calls = (BATCH.div_duration_f64(once) as u32).clamp(1, 50);
    let samples = (ALL_SAMPLES.div_duration_f64(once) as u32).clamp(3, 9);
    Ok(median((0..samples).map(|_| sample(calls)).collect::<Result<_>>()?))
}

/// A submanifold layer that reads as many channels as it writes.
pub struct Layer {
    device: Device,
    window: Window,
    rulebook: Rulebook,
    input: Tensor,
    upstream: Tensor,
    weight: Tensor,
}

impl Layer {
    pub fn new(
        device: &Device,
        sites: &Sites,
        window: Window,
        channels: usize,
        dtype: DType,
    ) -> Result<Self> {
        let (mut random, rows, offsets) = (Random::new(0), sites.rows(), window.offsets());
        // These keep the results of every pass well within the range of `f16`, whatever the sizes.
        let (weight_deviation, upstream_deviation) =
            ((offsets as f32 * channels as f32).powf(-0.5), (rows as f32).powf(-0.25));
        Ok(Self {
            device: device.clone(),
            window,
            rulebook: Rulebook::submanifold(sites, &window)?,
            weight: random.tensor(device, dtype, &[channels, offsets, channels], weight_deviation)?,
            input: random.tensor(device, dtype, &[rows, channels], 1.0)?,
            upstream: random.tensor(device, dtype, &[rows, channels], upstream_deviation)?,
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Every plan, after the one that a call would use.
    pub fn plans(&self, pass: Pass) -> Result<Vec<Plan>> {
        let layer = Convolution::new(&self.weight);
        let chosen = self.device.choice(pass, &self.rulebook, &layer)?.plan;
        let mut plans = self.device.plans(pass, &self.rulebook, &layer)?;
        plans.sort_by_key(|&plan| plan != chosen);
        Ok(plans)
    }

    pub fn search(&self, pass: Pass) -> Result<()> {
        let searching =
            self.device.with_policy(|policy| (policy.search, policy.deterministic) = (Search::Always, false));
        self.call(&searching, pass, &self.rulebook).map(drop)
    }

    /// The multiplications and additions that any pass needs.
    pub fn flops(&self, pairs: usize) -> f64 {
        2.0 * pairs as f64 * (self.input.columns() as f64).powi(2)
    }

    /// The bytes of any pass that touches each tensor, and one row number for each pair, only once.
    pub fn least_traffic(&self, pairs: usize) -> f64 {
        (2 * self.input.bytes() + self.weight.bytes() + pairs * size_of::<i32>()) as f64
    }

    pub fn compute(&self, pass: Pass, plan: Plan) -> Result<Tensor> {
        self.call(&self.forcing(plan), pass, &self.rulebook)
    }

    /// The time of a pass whose tables are built.
    pub fn time(&self, pass: Pass, plan: Plan) -> Result<Duration> {
        let device = self.forcing(plan);
        measure(&device, || Ok(()), |()| self.call(&device, pass, &self.rulebook))
    }

    /// The time of a forward pass that starts from bare coords.
    pub fn time_with_map(&self, plan: Plan) -> Result<Duration> {
        let (device, sites) = (self.forcing(plan), self.rulebook.input());
        let work = |coords| {
            let rulebook = Rulebook::submanifold(&Sites::new(coords, *sites.grid())?, &self.window)?;
            self.call(&device, Pass::Forward, &rulebook)
        };
        measure(&device, || copy_coords(&device, sites), work)
    }

    fn forcing(&self, plan: Plan) -> Device {
        self.device.with_policy(|policy| policy.plan = Some(plan))
    }

    fn call(&self, device: &Device, pass: Pass, rulebook: &Rulebook) -> Result<Tensor> {
        let convolution = Convolution::new(&self.weight);
        match pass {
            Pass::InputGradient => device.input_gradient(rulebook, &self.upstream, &convolution),
            Pass::WeightGradient => device.weight_gradient(rulebook, &self.input, &self.upstream, 1),
            _ => device.convolve(rulebook, &self.input, &convolution),
        }
    }
}
