//! Training from Rust, on the device that `SPARSEFOLD_DEVICE` names or else the best.

use std::num::NonZeroUsize;

use sparsefold_net::{
    DType, Device, Grid, Layout, Model, Network, Pooling, PostOp, Random, Result, Selector, Sites, Tensor,
    Trainer, Window,
};

const CHANNELS: usize = 4;

fn device() -> Result<Device> {
    Ok(Device::best()?.with_policy(|policy| policy.tf32 = false))
}

fn halving() -> Result<Window> {
    Window::new(&[2, 2])?.with_stride(&[2])
}

/// Every fused form: norms with and without a residual and a ReLU, and a convolution with all three steps.
fn unet() -> Result<Model> {
    let mut net = Network::builder(2, CHANNELS)?;
    let x = net.submanifold("stem", net.input(), &[3, 3], 4)?;
    let x = net.batch_norm("stem.norm", x)?;
    let skip = net.activation(x, PostOp::Relu)?;
    let coarse = net.strided("down", skip, &halving()?, 4)?;
    let x = net.submanifold("block", coarse, &[3, 3], 4)?;
    let x = net.batch_norm("block.norm", x)?;
    let x = net.add(coarse, x);
    let coarse = net.activation(x, PostOp::Relu)?;
    let x = net.inverse("up", coarse, &halving()?, 4)?;
    let x = net.bias("up", x)?;
    let x = net.add(x, net.input());
    let x = net.activation(x, PostOp::Relu)?;
    let x = net.concatenate(&[x, skip]);
    let x = net.linear("head", x, 4)?;
    let x = net.batch_norm("head.norm", x)?;
    let fine = net.add(x, skip);
    net.finish(&[("fine", fine), ("coarse", coarse)])
}

/// The layers that are not fused, and each kind of output.
fn classifier() -> Result<Model> {
    let mut net = Network::builder(2, CHANNELS)?.with_seed(1);
    let x = net.transposed("grow", net.input(), &halving()?, 4)?;
    let x = net.layer_norm("norm", x)?;
    let gate = net.activation(x, PostOp::Sigmoid)?;
    let x = net.multiply(x, gate);
    let x = net.activation(x, PostOp::Tanh)?;
    let x = net.pool(x, Pooling::Average, &halving()?);
    let dense = net.dense(x, Layout::ChannelsFirst);
    let x = net.global_pool(x, Pooling::Sum);
    let scores = net.linear("head", x, 4)?;
    net.finish(&[("scores", scores), ("dense", dense)])
}

/// Two samples, in which so many of every 7 cells are active.
fn scan(device: &Device, density: i32) -> Result<(Sites, Tensor)> {
    let cells = (0..2 * 64).filter(|cell| cell * cell % 7 < density);
    let coords = Vec::from_iter(cells.flat_map(|cell| [cell / 64, cell / 8 % 8, cell % 8]));
    let rows = coords.len() / 3;
    let sites = Sites::new(device.upload(&coords, &[rows, 3])?, Grid::new(2, &[8, 8])?)?;
    Ok((sites, Random::new(2).tensor(device, DType::F32, &[rows, CHANNELS], 1.0)?))
}

fn values(device: &Device, tensor: &Tensor) -> Result<Vec<f32>> {
    device.download(&device.cast(tensor, DType::F32)?)
}

fn dot(device: &Device, a: &Tensor, b: &Tensor) -> Result<f64> {
    Ok(values(device, a)?.iter().zip(values(device, b)?).map(|(&a, b)| f64::from(a) * f64::from(b)).sum())
}

/// A weighted sum of all outputs, and its gradients: those of the parameters, and then that of the features.
fn step(
    device: &Device,
    trainer: &mut Trainer,
    sites: &Sites,
    features: &Tensor,
) -> Result<(f64, Vec<Tensor>)> {
    let ((outputs, activations), mut random) = (trainer.forward(sites, features)?, Random::new(3));
    let weights =
        outputs.iter().map(|output| random.tensor(device, DType::F32, output.features.shape(), 1.0));
    let weights = weights.collect::<Result<Vec<_>>>()?;
    let terms = outputs.iter().zip(&weights).map(|(output, weights)| dot(device, &output.features, weights));
    let loss = terms.sum::<Result<_>>()?;
    let gradients = trainer.backward(activations, &Vec::from_iter(weights.iter().map(Some)))?;
    Ok((loss, gradients.parameters.into_iter().chain(gradients.input).collect()))
}

fn gradients(device: &Device, model: &Model, dtype: DType, density: i32) -> Result<Vec<Vec<f32>>> {
    let (sites, features) = scan(device, density)?;
    let mut trainer = Trainer::new(device, model, dtype)?.with_input_gradient();
    step(device, &mut trainer, &sites, &features)?.1.iter().map(|tensor| values(device, tensor)).collect()
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    const STEP: f32 = 1e-4;
    let (device, mut random) = (device()?, Random::new(4));
    let (sites, features) = scan(&device, 2)?;
    for model in [unet()?, classifier()?] {
        let new = || Trainer::new(&device, &model, DType::F32).map(Trainer::with_input_gradient);
        for (number, gradient) in step(&device, &mut new()?, &sites, &features)?.1.iter().enumerate() {
            let direction = random.tensor(&device, DType::F32, gradient.shape(), 1.0)?;
            let loss_at = |distance| {
                let (mut trainer, mut features) = (new()?, device.cast(&features, DType::F32)?);
                let moved = trainer.parameters_mut().nth(number).map_or(&mut features, |(_, tensor)| tensor);
                *moved = device.apply(moved, &[PostOp::ScaledResidual(&direction, distance)])?;
                Result::Ok(step(&device, &mut trainer, &sites, &features)?.0)
            };
            let measured = (loss_at(STEP)? - loss_at(-STEP)?) / f64::from(2.0 * STEP);
            let (expected, norm) =
                (dot(&device, gradient, &direction)?, dot(&device, gradient, gradient)?.sqrt());
            assert!(norm > 1.0, "tensor {number} has a gradient of norm {norm}");
            assert!(
                (measured - expected).abs() < 0.01 * norm,
                "tensor {number}: {measured} and {expected} of {norm}"
            );
        }
    }
    Ok(())
}

#[test]
fn half_precision_follows_single() -> Result<()> {
    let (device, model) = (device()?, classifier()?);
    let [single, half] = [DType::F32, DType::F16].map(|dtype| gradients(&device, &model, dtype, 2));
    for (single, half) in single?.iter().zip(&half?) {
        let largest = single.iter().fold(0.0, |largest, value| value.abs().max(largest));
        assert!(single != half && single.iter().zip(half).all(|(a, b)| (a - b).abs() < 0.01 * largest));
    }
    Ok(())
}

#[test]
fn every_run_gives_the_same_bits() -> Result<()> {
    let run = |threads| {
        let device = device()?.with_policy(|policy| policy.threads = NonZeroUsize::new(threads));
        gradients(&device, &unet()?, DType::F32, 7)
    };
    assert_eq!(run(1)?, run(3)?);
    Ok(())
}

/// Two samples on a grid of 64 by 64, in which the first cell of every `gap` is active up to so many rows.
fn sparse_scan(device: &Device, rows: usize, gap: usize) -> Result<(Sites, Tensor)> {
    let cells = (0..rows).map(|row| (row * gap % (2 * 4096)) as i32);
    let coords = Vec::from_iter(cells.flat_map(|cell| [cell / 4096, cell / 64 % 64, cell % 64]));
    let sites = Sites::new(device.upload(&coords, &[rows, 3])?, Grid::new(2, &[64, 64])?)?;
    Ok((sites, Random::new(rows as u64).tensor(device, DType::F32, &[rows, CHANNELS], 1.0)?))
}

/// A GPU replays a step that is like an earlier one. A new trainer has seen none, and so is the reference.
#[test]
fn earlier_steps_do_not_change_the_bits_of_a_step() -> Result<()> {
    // The rows, their gap, the outputs that get a gradient, and whether a GPU replays the forward pass.
    const STEPS: [(usize, usize, usize, bool); 11] = [
        (600, 1, 2, false),
        (600, 1, 2, true),
        (550, 1, 2, true),
        // The input outgrows its bound, and then a coarser level leaves its class.
        (1000, 1, 2, false),
        (990, 1, 2, true),
        (990, 7, 2, false),
        (700, 1, 2, true),
        // These rows repeat sites.
        (700, 32, 2, false),
        (700, 32, 2, true),
        // The backward pass is not the one that was expected.
        (600, 1, 1, true),
        (0, 1, 2, false),
    ];
    let device = device()?;
    for (model, dtype, is_unet) in [(unet()?, DType::F32, true), (classifier()?, DType::F16, false)] {
        let new = |model: &Model| Trainer::new(&device, model, dtype).map(Trainer::with_input_gradient);
        let (mut veteran, mut were_replayed) = (new(&model)?, Vec::new());
        for (rows, gap, used, _) in STEPS {
            let (sites, features) = sparse_scan(&device, rows, gap)?;
            let take_step = |trainer: &mut Trainer| {
                let (outputs, activations) = trainer.forward(&sites, &features)?;
                let is_replayed = activations.is_replayed();
                let upstream =
                    outputs.iter().enumerate().map(|(at, output)| (at < used).then_some(&output.features));
                let gradients = trainer.backward(activations, &Vec::from_iter(upstream))?;
                let tensors = outputs.iter().map(|output| &output.features);
                let tensors = tensors.chain(&gradients.parameters).chain(&gradients.input);
                let found = tensors.map(|tensor| values(&device, tensor)).collect::<Result<Vec<_>>>()?;
                Result::Ok((is_replayed, found, trainer.model()?.checksum()))
            };
            let direct = take_step(&mut new(&veteran.model()?)?)?;
            let found = take_step(&mut veteran)?;
            assert!(!direct.0 && (&found.1, &found.2) == (&direct.1, &direct.2), "{rows} rows, {gap} apart");
            were_replayed.push(found.0);
        }
        // The other model's levels have other rows.
        let known = if is_unet { STEPS.len() } else { 2 };
        let expected = STEPS.map(|(.., is_replayed)| is_replayed && device.selector() != Selector::CPU);
        assert_eq!(were_replayed[..known], expected[..known]);
    }
    Ok(())
}

#[test]
fn no_rows_give_zeros() -> Result<()> {
    for model in [unet()?, classifier()?] {
        let found = gradients(&device()?, &model, DType::F32, 0)?.concat();
        assert!(!found.is_empty() && found.iter().all(|&value| value == 0.0));
    }
    Ok(())
}

#[test]
fn running_statistics_reach_the_saved_model() -> Result<()> {
    let (device, mut net) = (device()?, Network::builder(1, 1)?);
    let y = net.batch_norm("norm", net.input())?;
    let mut trainer = Trainer::new(&device, &net.finish(&[("y", y)])?, DType::F32)?.with_momentum(0.5)?;
    assert_eq!(Vec::from_iter(trainer.parameters().map(|(name, _)| name)), ["norm.bias", "norm.weight"]);
    let sites = Sites::new(device.upload(&[0, 0, 0, 1, 0, 2], &[3, 2])?, Grid::new(1, &[4])?)?;
    // The mean is 4 and the unbiased variance 7, so the running ones become 2 and 4.
    let features = device.upload(&[2.0f32, 3.0, 7.0], &[3, 1])?;
    trainer.forward(&sites, &features)?;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trained.safetensors");
    trainer.model()?.save(&path)?;
    let found = values(&device, &Network::load(&device, &path)?.run(&sites, &features)?[0].features)?;
    assert!(
        found.iter().zip([0.0, 0.5, 2.5]).all(|(found, expected)| (found - expected).abs() < 1e-5),
        "{found:?}"
    );
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    fn says<T>(result: Result<T>, words: &str) {
        let message = result.err().expect("it is a mistake").to_string();
        assert!(message.contains(words), "{message}");
    }
    let mut net = Network::builder(2, CHANNELS)?;
    let coarse = net.strided("down", net.input(), &halving()?, CHANNELS)?;
    says(net.linear("down", coarse, 4), "already a tensor \"down.weight\"");
    says(net.linear("none", coarse, 0), "0 channels");
    says(net.activation(coarse, PostOp::Multiply(2.0)), "no activation");
    let sum = net.add(coarse, net.input());
    says(net.finish(&[("sum", sum)]), "different sites");

    let (device, model) = (device()?, unet()?);
    let ((sites, features), new) = (scan(&device, 2)?, || Trainer::new(&device, &model, DType::F32));
    let mut trainer = new()?;
    says(Trainer::new(&device, &model, DType::I8), "cannot train in i8");
    says(new()?.with_momentum(f32::NAN), "momentum is NaN");
    says(trainer.backward(new()?.forward(&sites, &features)?.1, &[None, None]), "another trainer's");
    let (_, activations) = trainer.forward(&sites, &features)?;
    says(trainer.backward(activations, &[None]), "each of the 2 outputs");
    let (_, activations) = trainer.forward(&sites, &features)?;
    says(trainer.backward(activations, &[None, Some(&features)]), "the upstream gradient");
    *trainer.parameters_mut().next().unwrap().1 = device.zeros(DType::F32, &[1])?;
    says(trainer.forward(&sites, &features), "block.norm.bias");
    Ok(())
}
