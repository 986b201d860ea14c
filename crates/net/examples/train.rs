//! Trains a small U-Net to tell floors from walls by their shape alone, and fails unless it learns that.
//!
//! `train [MODEL]` also writes the trained model's file.

use std::{collections::BTreeMap, env, error::Error};

use sparsefold_net::{
    Builder, DType, Device, Grid, Model, Network, Node, PostOp, Result, Sites, Tensor, Trainer, Window,
};

const SIDE: i32 = 16;
const STEPS: u64 = 60;
const RATE: f32 = 0.2;
const MOMENTUM: f32 = 0.8;

fn norm_and_relu(net: &mut Builder, name: &str, x: Node) -> Result<Node> {
    let x = net.batch_norm(name, x)?;
    net.activation(x, PostOp::Relu)
}

/// It gives each voxel one score, which is positive for a wall.
fn unet() -> Result<Model> {
    let (mut net, halving) = (Network::builder(3, 1)?, Window::new(&[2; 3])?.with_stride(&[2])?);
    let x = net.submanifold("stem", net.input(), &[3; 3], 8)?;
    let skip = norm_and_relu(&mut net, "stem.norm", x)?;
    let x = net.strided("down", skip, &halving, 16)?;
    let x = norm_and_relu(&mut net, "down.norm", x)?;
    let x = net.inverse("up", x, &halving, 8)?;
    let x = norm_and_relu(&mut net, "up.norm", x)?;
    let x = net.concatenate(&[skip, x]);
    let x = net.linear("head", x, 1)?;
    let scores = net.bias("head", x)?;
    net.finish(&[("scores", scores)])
}

/// A floor and two walls with holes in them. Every feature is 1, and the label of a wall is 1.
fn room(device: &Device, seed: u64) -> Result<(Sites, Tensor, Tensor)> {
    let (mut random, mut cells) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
    let [floor, front, side] = [(); 3].map(|()| random.i32(0..SIDE));
    for (a, b) in (0..SIDE * SIDE).map(|cell| (cell / SIDE, cell % SIDE)).filter(|_| random.f32() < 0.9) {
        cells.extend([([0, floor, a, b], 0.0f32), ([0, a, front, b], 1.0), ([0, a, b, side], 1.0)]);
    }
    let (rows, (coords, labels)): (_, (Vec<_>, Vec<_>)) = (cells.len(), cells.into_iter().unzip());
    let sites =
        Sites::new(device.upload(coords.as_flattened(), &[rows, 4])?, Grid::new(1, &[SIDE as u32; 3])?)?;
    Ok((sites, device.upload(&vec![1.0f32; rows], &[rows, 1])?, device.upload(&labels, &[rows, 1])?))
}

/// The share of the voxels whose score has the right sign.
fn accuracy(device: &Device, scores: &Tensor, labels: &Tensor) -> Result<f32> {
    let pairs = device.download::<f32>(scores)?.into_iter().zip(device.download::<f32>(labels)?);
    Ok(pairs.filter(|&(score, label)| (score > 0.0) == (label > 0.0)).count() as f32 / labels.rows() as f32)
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    let mut trainer = Trainer::new(&device, &unet()?, DType::F32)?;
    let zeros = trainer.parameters().map(|(_, parameter)| device.zeros(DType::F32, parameter.shape()));
    let mut velocities = zeros.collect::<Result<Vec<_>>>()?;

    for step in 0..STEPS {
        let (sites, features, labels) = room(&device, step)?;
        let (outputs, activations) = trainer.forward(&sites, &features)?;
        let scores = &outputs[0].features;
        if step % 10 == 0 {
            println!("step {step}: {:.1}% right", 100.0 * accuracy(&device, scores, &labels)?);
        }

        // The gradient of the mean cross-entropy is (sigmoid(score) - label) / rows.
        let mean = PostOp::Multiply(1.0 / sites.rows() as f32);
        let upstream =
            device.apply(scores, &[PostOp::Sigmoid, PostOp::ScaledResidual(&labels, -1.0), mean])?;
        let gradients = trainer.backward(activations, &[Some(&upstream)])?;

        // Gradient descent with momentum.
        let states = gradients.parameters.iter().zip(&mut velocities);
        for ((_, parameter), (gradient, velocity)) in trainer.parameters_mut().zip(states) {
            *velocity = device.apply(gradient, &[PostOp::ScaledResidual(velocity, MOMENTUM)])?;
            *parameter = device.apply(parameter, &[PostOp::ScaledResidual(velocity, -RATE)])?;
        }
    }

    let (model, (sites, features, labels)) = (trainer.model()?, room(&device, STEPS)?);
    let outputs = Network::new(&device, &model, DType::F32)?.run(&sites, &features)?;
    let share = accuracy(&device, &outputs[0].features, &labels)?;
    println!("a new room: {:.1}% right", 100.0 * share);
    if let Some(path) = env::args_os().nth(1) {
        model.save(path)?;
    }
    if share >= 0.95 { Ok(()) } else { Err("the network has not learnt its task".into()) }
}
