//! Output sites and tables, which must be identical on all devices, and the operations on sets of sites.

use super::small_if;
use crate::{
    Case, Tier,
    array::Array,
    layer::{CUBE, Kind, Layer, Staged, WINDOWS},
    oracle::{geometry::Geometry, rows},
    scene::{Flavor, Scene},
    trial::{Check, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, geometry) in WINDOWS {
        for flavor in Flavor::ALL {
            let is_small =
                name == "3x3x3" && matches!(flavor, Flavor::Duplicates | Flavor::Hostile | Flavor::Empty);
            let rows = if is_small { 40 } else { 120 };
            cases.push(Case::new(
                format!("rulebooks/{name}/{}", flavor.name()),
                small_if(is_small),
                move |trial| {
                    check_tables(
                        trial,
                        geometry,
                        &Staged::flavored(trial, flavor, geometry.kernel.len(), rows)?,
                        &Kind::ALL,
                    )
                },
            ));
        }
    }
    for flavor in Flavor::ALL {
        let name = flavor.name();
        let tier = small_if(matches!(flavor, Flavor::Strays | Flavor::Empty));
        cases.push(Case::new(format!("rulebooks/sets/{name}"), tier, move |trial| {
            sets(trial, flavor, 3, 100)
        }));
    }
    for flavor in [Flavor::Duplicates, Flavor::Hostile] {
        for (rows, tier) in [(20_000, Tier::Normal), (500_000, Tier::Slow)] {
            cases.push(Case::new(format!("rulebooks/{rows}-rows/{}", flavor.name()), tier, move |trial| {
                let kinds = [Kind::Submanifold, Kind::Strided];
                check_tables(trial, CUBE, &Staged::flavored(trial, flavor, 3, rows)?, &kinds)?;
                sets(trial, flavor, 3, rows)
            }));
        }
    }
    cases.extend([
        Case::new("rulebooks/sets/axes", Tier::Normal, |trial| {
            [1, 2, 4].into_iter().try_for_each(|axes| sets(trial, Flavor::Strays, axes, 100))
        }),
        Case::new("rulebooks/pyramid", Tier::Normal, pyramid),
        Case::new("rulebooks/largest-grids", Tier::Normal, largest_grids),
        Case::new("rulebooks/misaligned", Tier::Small, |trial| {
            trial.misalign()?;
            check_tables(trial, CUBE, &Staged::flavored(trial, Flavor::Strays, 3, 40)?, &Kind::ALL[..4])?;
            sets(trial, Flavor::Hostile, 3, 40)
        }),
    ]);
    cases
}

fn check_tables(trial: &Trial, geometry: Geometry, staged: &Staged, kinds: &[Kind]) -> Check {
    kinds.iter().try_for_each(|&kind| Layer::new(trial, kind, geometry, staged)?.check_table(trial))
}

/// Each level's sites come from the device, with whatever it has attached to them.
fn pyramid(trial: &Trial) -> Check {
    for flavor in [Flavor::Clean, Flavor::Vast] {
        let mut staged = Staged::flavored(trial, flavor, 3, 1000)?;
        for _ in 0..4 {
            check_tables(trial, CUBE, &staged, &Kind::ALL[..4])?;
            let sites = Layer::new(trial, Kind::Strided, CUBE, &staged)?.rulebook.output().clone();
            staged = Staged { scene: CUBE.strided_output(&staged.scene), sites };
        }
    }
    Ok(())
}

/// Grids of 2^63 cells, of the longest axis, and on both sides of 2^31 and 2^32 cells, filled at the corners.
fn largest_grids(trial: &Trial) -> Check {
    const SIDE: u32 = 1 << 20;
    const LONGEST: u32 = i32::MAX as u32;
    for extents in [
        [8, SIDE, SIDE, SIDE],
        [1, 3, 3, LONGEST],
        [LONGEST, 3, 3, 3],
        [2, 1024, 1024, 1023],
        [2, 1024, 1024, 1025],
        [4, 1024, 1024, 1024],
        [4, 1024, 1024, 1025],
    ] {
        let mut scene = Scene::new(extents, &[]);
        for _ in 0..200 {
            let mut random = trial.random();
            let near_an_end = |extent: u32| [0, 1.min(extent - 1), extent - 1][random.usize(..3)] as i32;
            scene.rows.push(extents.map(near_an_end).to_vec());
        }
        check_tables(
            trial,
            CUBE,
            &Staged::new(trial, scene)?,
            &[Kind::Submanifold, Kind::Strided, Kind::Inverse],
        )?;
    }
    Ok(())
}

/// Look-up, union, pruning and the check for faulty rows.
fn sets(trial: &Trial, flavor: Flavor, axes: usize, count: usize) -> Check {
    let device = trial.device();
    let Staged { scene, sites } = Staged::flavored(trial, flavor, axes, count)?;
    let other = Staged::flavored(trial, flavor, axes, count)?;
    let locations = Array::list(&rows::locate(&scene, &other.scene));
    trial.expect("the list of located rows", &device.locate(&sites, &other.sites)?, &locations.into())?;
    let union = rows::union(&[&scene, &other.scene]);
    trial.expect_sites("united sites", &device.union(&[&sites, &other.sites, &sites])?, &union)?;

    for choices in [&[0, 0, 1, -1, i32::MIN][..], &[0], &[7]] {
        let flags: Vec<_> =
            scene.rows.iter().map(|_| choices[trial.random().usize(..choices.len())]).collect();
        let kept: Vec<_> = (0..flags.len() as i32).filter(|&row| flags[row as usize] != 0).collect();
        let (pruned, numbers) = device.prune(&sites, &trial.upload(&Array::list(&flags))?)?;
        trial.expect("the list of kept rows", &numbers, &Array::list(&kept).into())?;
        trial.expect(
            "the tensor of kept coords",
            pruned.coords(),
            &rows::gather(&scene.coords(), &kept).into(),
        )?;
    }

    let lowest = rows::locate(&scene, &scene);
    match (0..scene.rows.len()).find(|&row| lowest[row] as usize != row || !scene.contains(&scene.rows[row]))
    {
        Some(row) => {
            trial.expect_error("checking faulty sites", device.check_sites(&sites), &[&format!("row {row},")])
        }
        None => device.check_sites(&sites)?,
    }
    Ok(())
}
