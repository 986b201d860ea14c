//! A layer with random data on its device, and how it is timed.

use std::time::Duration;

use sparsefold::{
    Convolution, DType, Device, PackedWeight, Pass, Plan, PostOp, Result, Rulebook, Search, Sites, Tensor,
};
use sparsefold_net::Random;

use crate::{
    operands::{BYTE_DEVIATION, prune, round},
    output::median,
    scan::copy_coords,
    shapes::Shape,
};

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

/// In `i8` a layer ends in a scale, a bias and a ReLU.
pub struct Layer {
    device: Device,
    shape: Shape,
    sites: Sites,
    rulebook: Rulebook,
    input: Tensor,
    upstream: Tensor,
    weight: PackedWeight,
    /// For `i8`, each channel's scale and bias.
    requantization: Option<[Tensor; 2]>,
}

impl Layer {
    pub fn new(
        device: &Device,
        sites: &Sites,
        shape: Shape,
        dtype: DType,
        two_of_four: bool,
    ) -> anyhow::Result<Self> {
        let (rulebook, [inputs, outputs]) = (shape.rulebook(device, sites)?, shape.channels);
        let (mut random, rows, offsets) = (Random::new(0), rulebook.output().rows(), rulebook.offsets());
        anyhow::ensure!(
            rows.min(rulebook.input().rows()) > 0,
            "the layer {shape} joins none of these voxels"
        );
        // These keep the results of every pass well within the range of `f16`, whatever the sizes.
        let (weight_deviation, upstream_deviation) =
            ((offsets as f32 * inputs as f32).powf(-0.5), (rows as f32).powf(-0.25));
        let mut seeded = |shape: &[usize], deviation| random.tensor(device, DType::F32, shape, deviation);
        let rounded = |values: Tensor, deviation| round(device, &values, deviation, dtype);
        let mut weight = seeded(&[outputs, offsets, inputs], weight_deviation)?;
        if two_of_four {
            weight = prune(device, &weight)?;
        }
        let (input, upstream) =
            (seeded(&[rulebook.input().rows(), inputs], 1.0)?, seeded(&[rows, outputs], upstream_deviation)?);
        let scale = weight_deviation / BYTE_DEVIATION;
        Ok(Self {
            device: device.clone(),
            shape,
            sites: sites.clone(),
            rulebook,
            weight: device.pack(rounded(weight, weight_deviation)?)?,
            input: rounded(input, 1.0)?,
            upstream: rounded(upstream, upstream_deviation)?,
            requantization: match dtype {
                DType::I8 => Some([seeded(&[outputs], scale)?, seeded(&[outputs], 1.0)?]),
                _ => None,
            },
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn rulebook(&self) -> &Rulebook {
        &self.rulebook
    }

    /// Every plan, after the one that a call would use.
    pub fn plans(&self, pass: Pass) -> Result<Vec<Plan>> {
        let layer = Convolution::packed(&self.weight);
        let chosen = self.device.choice(pass, &self.rulebook, &layer)?.plan;
        let mut plans = self.device.plans(pass, &self.rulebook, &layer)?;
        plans.retain(|&plan| plan != chosen);
        plans.insert(0, chosen);
        Ok(plans)
    }

    /// Searches, and gives the plans that were timed, the winner first.
    pub fn search(&self, pass: Pass) -> Result<Vec<(Plan, Duration)>> {
        let searching =
            self.device.with_policy(|policy| (policy.search, policy.deterministic) = (Search::Always, false));
        self.call(&searching, pass, &self.rulebook)?;
        let problem = searching.choice(pass, &self.rulebook, &Convolution::packed(&self.weight))?.problem;
        Ok(searching.standings(&problem).iter().map(|standing| (standing.plan, standing.call)).collect())
    }

    /// The multiplications and additions that any pass needs.
    pub fn flops(&self, pairs: usize) -> f64 {
        2.0 * pairs as f64 * self.input.columns() as f64 * self.upstream.columns() as f64
    }

    /// The bytes of any pass that touches each tensor, and one row number for each pair, only once.
    pub fn least_traffic(&self, pairs: usize) -> f64 {
        (self.input.bytes() + self.upstream.bytes() + self.weight.dense().bytes() + pairs * size_of::<i32>())
            as f64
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
        let (device, sites) = (self.forcing(plan), &self.sites);
        let work = |coords| {
            let rulebook = self.shape.rulebook(&device, &Sites::new(coords, *sites.grid())?)?;
            self.call(&device, Pass::Forward, &rulebook)
        };
        measure(&device, || copy_coords(&device, sites), work)
    }

    fn forcing(&self, plan: Plan) -> Device {
        self.device.with_policy(|policy| policy.plan = Some(plan))
    }

    fn call(&self, device: &Device, pass: Pass, rulebook: &Rulebook) -> Result<Tensor> {
        let chain = self.requantization.as_ref().map(|[scale, bias]| {
            [PostOp::Scale(scale), PostOp::Bias(bias), PostOp::Relu, PostOp::Cast(DType::I8)]
        });
        let convolution =
            Convolution::packed(&self.weight).with_post_ops(chain.as_ref().map_or(&[], |chain| chain));
        match pass {
            Pass::InputGradient => device.input_gradient(rulebook, &self.upstream, &convolution),
            Pass::WeightGradient => device.weight_gradient(rulebook, &self.input, &self.upstream, 1),
            _ => device.convolve(rulebook, &self.input, &convolution),
        }
    }
}
