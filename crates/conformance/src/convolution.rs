//! One convolution with seeded operands, on the device and in the oracle.

use std::collections::HashSet;

use sparsefold::{Convolution, DType, Device, PackedWeight, Pass, Plan, Result, Rulebook, Tensor};
use sparsefold_core::ops::{
    Inputs,
    convolution::{Convolve, ConvolveInputGradient},
};

use crate::{
    array::{Accuracy, Array, Expected, Sum},
    chain::Chain,
    layer::{CUBE, Kind, Layer, Staged},
    oracle::{
        chain::Step,
        convolution::{self as oracle, Terms},
        geometry::Geometry,
    },
    scene::Flavor,
    trial::{Check, Data, Trial},
};

pub const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];

/// Which of a problem's plans are forced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// The first plan of each solver.
    Solvers,
    /// Every plan.
    Tilings,
}

pub fn one_per_solver(mut plans: Vec<Plan>) -> Vec<Plan> {
    let mut solvers = HashSet::new();
    plans.retain(|plan| solvers.insert(plan.solver));
    plans
}

/// How the weight is made and passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// As a plain tensor.
    None,
    /// Packed, with up to two non-zeros at random places of each run of four.
    Pruned,
    /// The same but for its last run, which has three.
    Nearly,
}

impl Packing {
    fn prune(self, trial: &Trial, weight: &mut Array) {
        let (inputs, mut random) = (weight.shape[weight.shape.len() - 1], trial.random());
        for run in weight.values.chunks_mut(inputs).flat_map(|row| row.chunks_mut(4)) {
            let kept = [random.usize(..4), random.usize(..4)];
            run.iter_mut()
                .enumerate()
                .filter(|(place, _)| !kept.contains(place))
                .for_each(|(_, value)| *value = 0.0);
        }
        if self == Self::Nearly {
            weight.values.iter_mut().rev().take(3).for_each(|value| *value = 1.0);
        }
    }
}

/// A convolution to check.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub kind: Kind,
    pub geometry: Geometry,
    pub flavor: Flavor,
    pub rows: usize,
    pub dtype: DType,
    pub groups: usize,
    /// The input and output channels of all groups.
    pub channels: [usize; 2],
    pub coverage: Coverage,
    pub packing: Packing,
    /// Whether the input and the upstream gradient have passed through a ReLU.
    pub rectified: bool,
    pub tf32: bool,
    pub sort_rows: Option<bool>,
}

impl Spec {
    /// What cases start from. A GPU compiles kernels for each type, number of offsets and pair of channel
    /// counts, so a case changes those only if they are its subject.
    pub const USUAL: Self = Self {
        kind: Kind::Submanifold,
        geometry: CUBE,
        flavor: Flavor::Clean,
        rows: 150,
        dtype: DType::F16,
        groups: 1,
        channels: [16, 32],
        coverage: Coverage::Solvers,
        packing: Packing::None,
        rectified: false,
        tf32: false,
        sort_rows: None,
    };

    pub fn layer(&self, trial: &Trial) -> Check<Layer> {
        let staged = Staged::flavored(trial, self.flavor, self.geometry.kernel.len(), self.rows)?;
        Layer::new(trial, self.kind, self.geometry, &staged)
    }

    /// Applies the spec's policy.
    pub fn configure(&self, device: &Device) -> Device {
        device.with_policy(|policy| (policy.tf32, policy.sort_rows) = (self.tf32, self.sort_rows))
    }

    /// `i8` has no gradients, and packing changes none.
    fn passes(&self) -> &'static [Pass] {
        if self.dtype == DType::I8 || self.packing != Packing::None { &PASSES[..1] } else { &PASSES }
    }

    /// Checks each pass, on each kind of data.
    pub fn check(&self, trial: &Trial, data: &[Data]) -> Check {
        let (layer, device) = (self.layer(trial)?, self.configure(trial.device()));
        for &data in data {
            let operands = Operands::new(trial, self, &layer, data)?;
            for &pass in self.passes() {
                let expected = operands.expected(pass, &operands.sums(pass));
                let what = format!("the {:?} {pass:?} of {data:?}", self.kind);
                for plan in operands.plans(&device, pass)? {
                    trial.with_plan(&device, plan, |device| {
                        trial.expect(&what, &operands.run(device, pass)?, &expected)
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Checks the forward pass with each combination of bias, residual and ReLU that is listed.
    pub fn check_epilogues(&self, trial: &Trial, data: Data, epilogues: &[[bool; 3]]) -> Check {
        let (layer, device) = (self.layer(trial)?, self.configure(trial.device()));
        let operands = Operands::new(trial, self, &layer, data)?;
        let plain = operands.sums(Pass::Forward);
        let bias = trial.array(data, self.dtype, &[self.channels[1]]);
        let mut residual = trial.array(data, self.dtype, &operands.upstream.0.shape);
        residual.values.iter_mut().step_by(97).for_each(|value| *value = f64::NAN);
        let (bias, residual) = (Operand::new(trial, bias)?, Operand::new(trial, residual)?);
        for &[has_bias, has_residual, has_relu] in epilogues {
            let (mut sums, mut convolution) = (plain.clone(), operands.convolution());
            if has_bias {
                oracle::add(&mut sums, &bias.0);
                convolution = convolution.with_bias(&bias.1);
            }
            if has_residual {
                oracle::add(&mut sums, &residual.0);
                convolution = convolution.with_residual(&residual.1);
            }
            if has_relu {
                oracle::relu(&mut sums);
                convolution = convolution.with_relu();
            }
            let expected = operands.expected(Pass::Forward, &sums);
            let what =
                format!("the output with bias {has_bias}, residual {has_residual} and ReLU {has_relu}");
            operands.check_forward(trial, &device, &what, &convolution, &expected)?;
        }
        Ok(())
    }

    /// Checks an input gradient that is added to another.
    pub fn check_addend(&self, trial: &Trial, data: Data) -> Check {
        let (layer, device) = (self.layer(trial)?, self.configure(trial.device()));
        let operands = Operands::new(trial, self, &layer, data)?;
        let (Operands { input: addend, upstream, weight, .. }, pass) = (&operands, Pass::InputGradient);
        let mut sums = operands.sums(pass);
        oracle::add(&mut sums, &addend.0);
        let op = ConvolveInputGradient(Convolve { groups: self.groups, layout: Default::default() }).into();
        let tensors = [upstream, weight, addend].map(|operand| Some(&operand.1));
        operands.plans(&device, pass)?.into_iter().try_for_each(|plan| {
            trial.with_plan(&device, plan, |device| {
                let found = device.run(&op, Inputs::new(&tensors).through(&layer.rulebook))?.tensors;
                trial.expect(
                    "the sum of two input gradients",
                    &found.into_result(),
                    &operands.expected(pass, &sums),
                )
            })
        })
    }

    /// Checks the forward pass with each of the chains.
    pub fn check_chains(&self, trial: &Trial, data: Data, chains: &[&[Step]]) -> Check {
        let (layer, device) = (self.layer(trial)?, self.configure(trial.device()));
        let operands = Operands::new(trial, self, &layer, data)?;
        let sums = operands.sums(Pass::Forward);
        for steps in chains {
            let chain = Chain::new(trial, steps, data, &operands.upstream.0.shape)?;
            let expected = chain.expected(self.dtype, sums.iter().map(|sum| sum.estimate(operands.accuracy)));
            let (what, post_ops) = (format!("the output after {steps:?}"), chain.post_ops());
            operands.check_forward(
                trial,
                &device,
                &what,
                &operands.convolution().with_post_ops(&post_ops),
                &expected,
            )?;
        }
        Ok(())
    }
}

/// An array, and its copy on the device.
pub struct Operand(pub Array, pub Tensor);

impl Operand {
    pub fn new(trial: &Trial, array: Array) -> Check<Self> {
        let tensor = trial.upload(&array)?;
        Ok(Self(array, tensor))
    }
}

/// The tensors that a layer's three passes read.
pub struct Operands<'a> {
    spec: &'a Spec,
    layer: &'a Layer,
    accuracy: Accuracy,
    input: Operand,
    weight: Operand,
    packed: Option<PackedWeight>,
    upstream: Operand,
}

impl<'a> Operands<'a> {
    pub fn new(trial: &Trial, spec: &'a Spec, layer: &'a Layer, data: Data) -> Check<Self> {
        let [inputs, outputs] = spec.channels;
        let seeded = |shape: &[usize]| {
            let mut array = trial.array(data, spec.dtype, shape);
            if spec.rectified {
                array.values.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            Operand::new(trial, array)
        };
        let mut weight = trial.array(data, spec.dtype, &layer.weight_shape(outputs, inputs / spec.groups));
        let mut packed = None;
        if spec.packing != Packing::None {
            spec.packing.prune(trial, &mut weight);
            let is_two_of_four = packed.insert(trial.device().pack(trial.upload(&weight)?)?).is_two_of_four();
            assert_eq!(is_two_of_four, spec.packing == Packing::Pruned, "whether the weight is 2:4");
        }
        Ok(Self {
            spec,
            layer,
            accuracy: match data {
                Data::Integers => Accuracy::Exact,
                _ if spec.dtype == DType::I8 => Accuracy::Exact,
                _ if spec.tf32 => Accuracy::Tf32,
                _ if trial.device().info().flushes_subnormals => Accuracy::Flushing,
                _ => Accuracy::Single,
            },
            input: seeded(&[layer.table.inputs, inputs])?,
            weight: Operand::new(trial, weight)?,
            packed,
            upstream: seeded(&[layer.table.outputs, outputs])?,
        })
    }

    fn convolution(&self) -> Convolution<'_> {
        self.packed
            .as_ref()
            .map_or(Convolution::new(&self.weight.1), Convolution::packed)
            .with_groups(self.spec.groups)
    }

    pub fn plans(&self, device: &Device, pass: Pass) -> Result<Vec<Plan>> {
        let plans = device.plans(pass, &self.layer.rulebook, &self.convolution())?;
        assert!(!plans.is_empty(), "the device has no plan for the {pass:?} pass");
        Ok(if self.spec.coverage == Coverage::Tilings { plans } else { one_per_solver(plans) })
    }

    fn check_forward(
        &self,
        trial: &Trial,
        device: &Device,
        what: &str,
        convolution: &Convolution<'_>,
        expected: &Expected,
    ) -> Check {
        self.plans(device, Pass::Forward)?.into_iter().try_for_each(|plan| {
            trial.with_plan(device, plan, |device| {
                trial.expect(
                    what,
                    &device.convolve(&self.layer.rulebook, &self.input.1, convolution)?,
                    expected,
                )
            })
        })
    }

    pub fn run(&self, device: &Device, pass: Pass) -> Result<Tensor> {
        self.run_with(device, &self.layer.rulebook, pass)
    }

    /// Runs a pass through another rulebook of the same layer.
    pub fn run_with(&self, device: &Device, rulebook: &Rulebook, pass: Pass) -> Result<Tensor> {
        let (input, upstream) = (&self.input.1, &self.upstream.1);
        match pass {
            Pass::Forward => device.convolve(rulebook, input, &self.convolution()),
            Pass::InputGradient => device.input_gradient(rulebook, upstream, &self.convolution()),
            _ => device.weight_gradient(rulebook, input, upstream, self.spec.groups),
        }
    }

    pub fn sums(&self, pass: Pass) -> Vec<Sum> {
        let [inputs, outputs] = self.spec.channels;
        let terms = Terms { table: &self.layer.table, groups: self.spec.groups, inputs, outputs };
        match pass {
            Pass::Forward => terms.forward(&self.input.0, &self.weight.0),
            Pass::InputGradient => terms.input_gradient(&self.upstream.0, &self.weight.0),
            _ => terms.weight_gradient(&self.input.0, &self.upstream.0),
        }
    }

    pub fn expected(&self, pass: Pass, sums: &[Sum]) -> Expected {
        let Operand(like, _) = match pass {
            Pass::Forward => &self.upstream,
            Pass::InputGradient => &self.input,
            _ => &self.weight,
        };
        let dtype = if self.spec.dtype == DType::I8 { DType::I32 } else { self.spec.dtype };
        Expected::sums(dtype, &like.shape, sums, self.accuracy)
    }
}
