//! Exhausted memory is an error, after which the device, sites and rulebooks stay usable.

use sparsefold::{DType, Error, Layout, Rulebook};

use super::voxels;
use crate::{
    Case,
    Tier::{Normal, Small},
    convolution::{Operands, PASSES, Spec},
    layer::{Kind, Layer, Staged, window},
    scene::{Flavor, Scene},
    trial::{Check, Data, Stop, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("memory/more-than-exists", Small, more_than_exists),
        Case::new("memory/refused/voxels", Normal, |trial| {
            let cloud = voxels::cloud(trial, voxels::ROOM, 300, 4);
            refuse_each(trial, || Ok(()), |()| voxels::check(trial, voxels::ROOM, &cloud))
        }),
    ];
    for flavor in [Flavor::Duplicates, Flavor::Hostile] {
        cases.push(Case::new(format!("memory/refused/{}", flavor.name()), Normal, move |trial| {
            let spec = Spec { flavor, rows: 40, sort_rows: Some(true), ..Spec::USUAL };
            let staged = || Staged::flavored(trial, flavor, 3, spec.rows);
            refuse_each(trial, staged, |staged| {
                Layer::new(trial, Kind::Strided, spec.geometry, staged)?.check_table(trial)
            })?;
            convolution(trial, &spec)
        }));
    }
    cases
}

/// Refuses the first allocation of `work`, then the second, and so on. After each refusal the work must
/// succeed on the same state, whatever part of its tables was left built.
fn refuse_each<T>(trial: &Trial, state: impl Fn() -> Check<T>, work: impl Fn(&T) -> Check) -> Check {
    for served in 0.. {
        let state = state()?;
        trial.guards().refuse_after(served);
        let result = work(&state);
        trial.guards().refuse_after(usize::MAX);
        match result {
            Err(Stop::Error(Error::OutOfMemory { .. })) => work(&state)?,
            Ok(()) if served == 0 => panic!("the work did not use the context's allocator"),
            ending => return ending,
        }
        trial.check_guards()?;
    }
    Ok(())
}

fn convolution(trial: &Trial, spec: &Spec) -> Check {
    let Staged { scene, sites } = Staged::flavored(trial, spec.flavor, 3, spec.rows)?;
    let layer = Layer::new(trial, spec.kind, spec.geometry, &Staged { scene: scene.clone(), sites })?;
    let (operands, device) =
        (Operands::new(trial, spec, &layer, Data::Integers)?, spec.configure(trial.device()));
    let expected = PASSES.map(|pass| (pass, operands.expected(pass, &operands.sums(pass))));
    let rulebook = || Ok(Rulebook::submanifold(&trial.sites(&scene)?, &window(spec.geometry)?)?);
    refuse_each(trial, rulebook, |rulebook| {
        expected.iter().try_for_each(|(pass, expected)| {
            trial.expect(&format!("the {pass:?}"), &operands.run_with(&device, rulebook, *pass)?, expected)
        })
    })
}

/// Asks the device's own allocator for 4 PiB.
fn more_than_exists(trial: &Trial) -> Check {
    let sites = trial.sites(&Scene::new([1, 1 << 20, 1 << 20, 1 << 10], &[[0; 4]]))?;
    let array = trial.array(Data::Reals, DType::F32, &[1, 1]);
    let (device, input) = (trial.unguarded(), trial.upload(&array)?);
    let dense = device.densify(Layout::ChannelsLast, &sites, &input);
    trial.expect_error("a dense tensor of 4 PiB", dense, &["out of memory", &device.selector().to_string()]);
    trial.expect("a later copy", &device.cast(&input, DType::F32)?, &array.into())
}
