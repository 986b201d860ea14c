//! A replay gives the result of running the same work directly, whatever scans came before.

use std::cell::{Cell, RefCell};

use sparsefold::{
    BackendKind, Convolution, DType, Device, Outcome, Pooling, PostOp, Replayer, Result, Rulebook, Sites,
    Sparse, Tensor, Window,
};
use sparsefold_core::{
    Op,
    ops::{
        Inputs,
        coords::{Move, MovedAxis, Stack},
        copy::Slice,
        group_norm::GroupNorm,
        prune::Prune,
        reach::Reach,
        union::Union,
    },
};

use crate::{
    Case, Tier,
    array::Array,
    scene::Scene,
    trial::{Check, Data, Stop, Trial},
};

const CHANNELS: usize = 16;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("replay/bitmaps", Tier::Small, |trial| changing_scans(trial, true, false)),
        Case::new("replay/sorts", Tier::Normal, |trial| changing_scans(trial, false, true)),
        Case::new("replay/fixed", Tier::Normal, fixed_bound),
        Case::new("replay/levels-from-values", Tier::Normal, levels_from_values),
        Case::new("replay/lattice", Tier::Normal, lattice),
        Case::new("replay/refused-memory", Tier::Normal, refused_memory),
        Case::new("replay/after-a-huge-scan", Tier::Normal, after_a_huge_scan),
        Case::new("replay/kept-tensor", Tier::Normal, kept_tensor),
    ]
}

type Layers = fn(&Network, &Device, &Sites, &Tensor) -> Result<Vec<Sparse>>;

/// Some layers with their weights. Their sums stay small integers, so any plan gives the same bits.
struct Network {
    layers: Layers,
    weights: [Tensor; 2],
    runs: Cell<usize>,
}

impl Network {
    fn new(trial: &Trial, layers: Layers) -> Check<Self> {
        let weight = |size| {
            trial.upload(&trial.array(Data::Integers, DType::F16, &[CHANNELS, size, size, size, CHANNELS]))
        };
        Ok(Self { layers, weights: [weight(2)?, weight(3)?], runs: Cell::new(0) })
    }

    fn convolve(&self, device: &Device, rulebook: &Rulebook, input: &Tensor) -> Result<Tensor> {
        let weight = &self.weights[usize::from(rulebook.offsets() > 8)];
        device.convolve(rulebook, input, &Convolution::new(weight).with_post_ops(&[PostOp::Clamp(-3.0, 3.0)]))
    }

    /// Every kind of convolution and pooling, with branches.
    fn resampling(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<Vec<Sparse>> {
        let (cube, octants) = (Window::new(&[3; 3])?, Window::new(&[2; 3])?.with_stride(&[2; 3])?);
        let layer = |rulebook: &Rulebook, input: &Tensor| self.convolve(device, rulebook, input);
        let fine = layer(&Rulebook::submanifold(sites, &cube)?, features)?;
        let down = device.strided(sites, &cube.with_stride(&[2; 3])?)?;
        let coarse = layer(&Rulebook::submanifold(down.output(), &cube)?, &layer(&down, &fine)?)?;
        let pooling = device.strided(down.output(), &octants)?;
        let pooled = device.pool(Pooling::Max, &pooling, &coarse)?;
        let padded = Vec::from_iter(pooling.output().grid().shape().iter().map(|extent| 2 * extent + 1));
        let grown = device.transposed_within(pooling.output(), &octants, &padded)?;
        let joined = device.concatenate(&[&layer(&down.inverse(), &coarse)?, &fine])?;
        Ok(vec![
            (sites.clone(), joined),
            (grown.output().clone(), layer(&grown, &pooled)?),
            (down.output().clone(), coarse),
        ])
    }

    /// Prunes by a computed score, and goes on with the sites that are left.
    fn pruning(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<Vec<Sparse>> {
        let cube = Window::new(&[3; 3])?;
        let smooth = |(sites, features): Sparse| {
            self.convolve(device, &Rulebook::submanifold(&sites, &cube)?, &features)
                .map(|output| (sites, output))
        };
        let make = |op: Op, tensors: &[Option<&Tensor>], sites: &[&Sites]| {
            let Outcome { tensors, sites } = device.run(&op, Inputs::new(tensors).on(sites))?;
            Result::Ok((sites.expect("it makes sites"), tensors.into_result()))
        };
        let (_, fine) = smooth((sites.clone(), features.share()))?;
        let scores = device
            .run(&Slice { start: 3, channels: 1 }.into(), Inputs::new(&[Some(&fine)]))?
            .tensors
            .into_result();
        let kept = smooth(make(Prune { threshold: 0.5 }.into(), &[Some(&fine), Some(&scores)], &[sites])?)?;
        let shift = Move::try_from(Vec::from_iter((0..3).map(|from| MovedAxis {
            from,
            scale: 1,
            shift: 1,
            extent: (1, 0),
        })))?;
        let moved = make(shift.into(), &[Some(&kept.1)], &[&kept.0])?;
        let stacked = make(Stack.into(), &[Some(&moved.1), Some(&fine)], &[&moved.0, sites])?;
        let merged = smooth(make(
            Union::default().into(),
            &[Some(&stacked.1), Some(&kept.1)],
            &[&stacked.0, &kept.0],
        )?)?;
        // Only the signs are kept, since the order of a norm's sums follows the bound on its rows.
        let signs = [
            PostOp::Multiply(1e3),
            PostOp::Clamp(-1.0, 1.0),
            PostOp::Cast(DType::I8),
            PostOp::Cast(DType::F16),
        ];
        let norm = GroupNorm { groups: 2, epsilon: 1.0 }.into();
        let signs = device
            .run(&norm, Inputs::new(&[Some(&kept.1)]).on(&[&kept.0]).then(&signs))?
            .tensors
            .into_result();
        Ok(vec![(kept.0.clone(), signs), kept, stacked, merged])
    }

    fn run(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<Vec<Sparse>> {
        self.runs.set(self.runs.get() + 1);
        (self.layers)(self, device, sites, features)
    }

    fn replay(
        &self,
        device: &Device,
        replayer: &Replayer,
        sites: &Sites,
        features: &Tensor,
    ) -> Result<Vec<Sparse>> {
        let work = |device: &Device, sites: &Sites, features: &Tensor| self.run(device, sites, features);
        Ok(replayer.run(device, sites, features, &work, &mut || ())?.outputs)
    }

    /// Compares a replayer's result with a direct one, and returns how often the replayer ran the layers.
    fn compare(&self, trial: &Trial, device: &Device, replayer: &Replayer, scene: &Scene) -> Check<usize> {
        let (sites, features) = input(trial, scene)?;
        let expected = self.run(device, &sites, &features)?;
        self.runs.set(0);
        let actual = self.replay(device, replayer, &sites, &features)?;
        for (number, ((sites, features), (wanted_sites, wanted))) in actual.iter().zip(&expected).enumerate()
        {
            let what = format!("output {number} for {} rows in {:?}", scene.rows.len(), scene.grid()?);
            if sites.grid() != wanted_sites.grid() {
                trial.fail(format!("{what} lies in {:?}, not {:?}", sites.grid(), wanted_sites.grid()));
            }
            trial.expect(&what, sites.coords(), &Array::download(device, wanted_sites.coords())?.into())?;
            trial.expect(&what, features, &Array::download(device, wanted)?.into())?;
        }
        Ok(self.runs.get())
    }

    /// Compares scan after scan. Each has its batch and grid, its rows, and how often a GPU runs the layers for it:
    /// directly, or to record them.
    fn compare_scans(
        &self,
        trial: &Trial,
        device: &Device,
        replayer: &Replayer,
        scans: &[([u32; 4], usize, usize)],
    ) -> Check {
        for &(extents, rows, wanted) in scans {
            let scene = Scene::scattered(&mut trial.random(), &extents, rows);
            let runs = self.compare(trial, device, replayer, &scene)?;
            if runs != wanted && device.selector().backend != BackendKind::Cpu {
                trial.fail(format!("{rows} rows in {extents:?} ran the layers {runs} times, not {wanted}"));
            }
        }
        Ok(())
    }
}

fn input(trial: &Trial, scene: &Scene) -> Check<Sparse> {
    Ok((
        trial.sites(scene)?,
        trial.upload(&trial.array(Data::Integers, DType::F16, &[scene.rows.len(), CHANNELS]))?,
    ))
}

/// The device, if it records work, under a policy that lets it.
fn recorder(trial: &Trial) -> Check<Device> {
    match trial.device().selector().backend {
        BackendKind::Cpu => Err(Stop::Skip("the CPU records nothing".into())),
        _ => Ok(trial.device().with_policy(|policy| policy.deterministic = false)),
    }
}

fn changing_scans(trial: &Trial, direct_table: bool, sort_rows: bool) -> Check {
    let device = &trial.device().with_policy(|policy| {
        (policy.direct_table, policy.sort_rows, policy.deterministic) =
            (Some(direct_table), Some(sort_rows), false);
    });
    let scans = [
        ([2, 24, 24, 24], 12, 1),
        ([2, 24, 24, 24], 9, 1),
        // A smaller grid cuts off cells that the recorded one has.
        ([1, 8, 6, 10], 20, 0),
        ([2, 24, 24, 24], 0, 1),
        // The input fits, and a later level does not.
        ([2, 24, 24, 24], 150, 1),
        ([2, 24, 24, 24], 140, 1),
        ([1, 24, 7, 24], 3, 0),
        ([3, 5, 5, 30], 300, 1),
        ([3, 9, 9, 9], 290, 1),
    ];
    Network::new(trial, Network::resampling)?.compare_scans(trial, device, &Replayer::default(), &scans)
}

fn levels_from_values(trial: &Trial) -> Check {
    let device = trial.device().with_policy(|policy| policy.deterministic = false);
    let scans = [
        ([2, 8, 8, 8], 60, 1),
        ([2, 8, 8, 8], 50, 1),
        ([1, 5, 8, 6], 70, 0),
        ([2, 8, 8, 8], 1, 0),
        // The input fits, and the stack does not.
        ([2, 8, 8, 8], 250, 1),
        ([2, 8, 8, 8], 240, 1),
        ([2, 8, 8, 8], 30, 0),
    ];
    Network::new(trial, Network::pruning)?.compare_scans(trial, &device, &Replayer::default(), &scans)
}

/// A lattice's index measures its box on the device, so one recording serves rows wherever they lie.
fn lattice(trial: &Trial) -> Check {
    let (device, replayer) = (recorder(trial)?, Replayer::default());
    let network = Network::new(trial, |network, device, sites, features| {
        let halving = Window::new(&[3; 3])?.with_stride(&[2])?.with_padding(&[1])?;
        let down = device.strided(sites, &halving)?;
        let coarse = network.convolve(device, &down, features)?;
        let trimmed = device.reach(down.output(), Reach::trimmed(halving))?;
        Ok(vec![
            (sites.clone(), network.convolve(device, &down.inverse(), &coarse)?),
            (trimmed.output().clone(), network.convolve(device, &trimmed, &coarse)?),
        ])
    })?;
    for (shift, rows, wanted) in [(0, 90, 1), (0, 80, 1), (-4, 60, 0), (-1_000_000, 70, 0), (1 << 30, 9, 0)] {
        let mut scene = Scene::scattered(&mut trial.random(), &[2, 9, 9, 9], rows);
        scene.rows.iter_mut().for_each(|row| row[2] += shift);
        scene.extents[1..].fill(0);
        if network.compare(trial, &device, &replayer, &scene)? != wanted {
            trial.fail(format!("the rows that were moved by {shift} did not run the layers {wanted} times"));
        }
    }
    Ok(())
}

/// A recording that fails for lack of memory is tried again at the next scan.
fn refused_memory(trial: &Trial) -> Check {
    let (device, network, replayer) =
        (recorder(trial)?, Network::new(trial, Network::resampling)?, Replayer::default());
    let extents = [1, 24, 24, 24];
    let scene = Scene::scattered(&mut trial.random(), &extents, 12);
    let (sites, features) = input(trial, &scene)?;
    network.replay(&device, &replayer, &sites, &features)?;
    trial.guards().refuse_after(0);
    network.replay(&device, &replayer, &sites, &features)?;
    network.compare_scans(trial, &device, &replayer, &[(extents, 10, 1), (extents, 9, 0)])
}

/// Small scans do not go on paying for the room that a huge one needed.
fn after_a_huge_scan(trial: &Trial) -> Check {
    let (device, replayer, extents) = (recorder(trial)?, Replayer::default(), [1, 40, 40, 40]);
    let network = Network::new(trial, |_, device, sites, features| {
        Ok(vec![(sites.clone(), device.add(features, features)?)])
    })?;
    network.compare_scans(trial, &device, &replayer, &[(extents, 20_000, 1); 2])?;
    let huge = replayer.bytes();
    network.compare_scans(trial, &device, &replayer, &[0, 0, 1, 1, 0].map(|runs| (extents, 100, runs)))?;
    if replayer.bytes() > huge / 10 {
        trial.fail(format!("the recordings still hold {} of {huge} bytes", replayer.bytes()));
    }
    Ok(())
}

/// A tensor that is kept from being recorded has no memory, so nothing may accept it later.
fn kept_tensor(trial: &Trial) -> Check {
    let (device, replayer, kept) = (recorder(trial)?, Replayer::default(), RefCell::new(Vec::new()));
    let scene = Scene::scattered(&mut trial.random(), &[1, 9, 9, 9], 12);
    let (sites, features) = input(trial, &scene)?;
    let work = |device: &Device, sites: &Sites, features: &Tensor| {
        kept.borrow_mut().push((device.clone(), device.add(features, features)?));
        Ok(vec![(sites.clone(), device.add(features, features)?)])
    };
    for _ in 0..2 {
        replayer.run(&device, &sites, &features, &work, &mut || ())?;
    }
    let (taping, tensor) = kept.take().pop().expect("the work ran");
    trial.expect_error("downloading a kept tensor", Array::download(&device, &tensor), &["recorded"]);
    trial.expect_error("reading a kept tensor", device.add(&tensor, &tensor), &["recorded"]);
    trial.expect_error(
        "downloading it through the kept handle",
        Array::download(&taping, &tensor),
        &["recorded"],
    );
    Ok(())
}

fn fixed_bound(trial: &Trial) -> Check {
    let (device, network, replayer) =
        (trial.device(), Network::new(trial, Network::resampling)?, Replayer::fixed(400));
    for (rows, refusal) in
        [(10, None), (12, None), (401, Some("the input has 401 rows")), (300, Some("a layer's")), (8, None)]
    {
        let scene = Scene::scattered(&mut trial.random(), &[1, 30, 30, 30], rows);
        let Some(refusal) = refusal else {
            network.compare(trial, device, &replayer, &scene)?;
            continue;
        };
        let (sites, features) = input(trial, &scene)?;
        let result = network.replay(device, &replayer, &sites, &features);
        trial.expect_error("a scan past the bound", result, &[refusal, "fixed at 400"]);
    }
    Ok(())
}
