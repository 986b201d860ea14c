//! A replay gives the result of running the same work directly, whatever scans came before.

use std::cell::Cell;

use sparsefold::{
    BackendKind, Convolution, DType, Device, Pooling, PostOp, Replayer, Result, Rulebook, Sites, Sparse,
    Tensor, Window,
};

use crate::{
    Case, Tier,
    array::Array,
    scene::Scene,
    trial::{Check, Data, Trial},
};

const CHANNELS: usize = 16;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("replay/bitmaps", Tier::Small, |trial| changing_scans(trial, true, false)),
        Case::new("replay/sorts", Tier::Normal, |trial| changing_scans(trial, false, true)),
        Case::new("replay/fixed", Tier::Normal, fixed_bound),
    ]
}

/// Every kind of layer, with branches. Its values stay small integers, so any plan gives the same bits.
struct Network {
    weights: [Tensor; 2],
    runs: Cell<usize>,
}

impl Network {
    fn new(trial: &Trial) -> Check<Self> {
        let weight = |size| {
            trial.upload(&trial.array(Data::Integers, DType::F16, &[CHANNELS, size, size, size, CHANNELS]))
        };
        Ok(Self { weights: [weight(2)?, weight(3)?], runs: Cell::new(0) })
    }

    fn run(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<Vec<Sparse>> {
        self.runs.set(self.runs.get() + 1);
        let (cube, octants) = (Window::new(&[3; 3])?, Window::new(&[2; 3])?.with_stride(&[2; 3])?);
        let layer = |rulebook: &Rulebook, input: &Tensor| {
            let weight = &self.weights[usize::from(rulebook.offsets() > 8)];
            device.convolve(
                rulebook,
                input,
                &Convolution::new(weight).with_post_ops(&[PostOp::Clamp(-3.0, 3.0)]),
            )
        };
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

    fn replay(
        &self,
        device: &Device,
        replayer: &Replayer,
        sites: &Sites,
        features: &Tensor,
    ) -> Result<Vec<Sparse>> {
        replayer.run(
            device,
            sites,
            features,
            &|device, sites, features| self.run(device, sites, features),
            &mut || (),
        )
    }

    /// Compares a replayer's result with a direct one, and returns how often the replayer ran the layers.
    fn compare(&self, trial: &Trial, device: &Device, replayer: &Replayer, scene: &Scene) -> Check<usize> {
        let sites = trial.sites(scene)?;
        let features = trial.upload(&trial.array(Data::Integers, DType::F16, &[sites.rows(), CHANNELS]))?;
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
}

fn changing_scans(trial: &Trial, direct_table: bool, sort_rows: bool) -> Check {
    let device = &trial.device().with_policy(|policy| {
        (policy.direct_table, policy.sort_rows, policy.deterministic) =
            (Some(direct_table), Some(sort_rows), false);
    });
    let (network, replayer) = (Network::new(trial)?, Replayer::default());
    // Each scan's batch and grid, its rows, and how often a GPU runs the layers: directly, or to record them.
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
    for (extents, rows, wanted) in scans {
        let scene = Scene::scattered(&mut trial.random(), &extents, rows);
        let runs = network.compare(trial, device, &replayer, &scene)?;
        if runs != wanted && device.selector().backend != BackendKind::Cpu {
            trial.fail(format!("{rows} rows in {extents:?} ran the layers {runs} times, not {wanted}"));
        }
    }
    Ok(())
}

fn fixed_bound(trial: &Trial) -> Check {
    let (device, network, replayer) = (trial.device(), Network::new(trial)?, Replayer::fixed(400));
    for (rows, refusal) in
        [(10, None), (12, None), (401, Some("the input has 401 rows")), (300, Some("a layer's")), (8, None)]
    {
        let scene = Scene::scattered(&mut trial.random(), &[1, 30, 30, 30], rows);
        let Some(refusal) = refusal else {
            network.compare(trial, device, &replayer, &scene)?;
            continue;
        };
        let features = trial.upload(&trial.array(Data::Integers, DType::F16, &[rows, CHANNELS]))?;
        let result = network.replay(device, &replayer, &trial.sites(&scene)?, &features);
        trial.expect_error("a scan past the bound", result, &[refusal, "fixed at 400"]);
    }
    Ok(())
}
