//! Coords with no bounds, and windows that list their offsets.

use sparsefold::{DType, Layout};
use sparsefold_core::ops::reach::Reach;

use super::small_if;
use crate::{
    Case, Tier,
    array::Array,
    convolution::Spec,
    layer::{CUBE, Kind, Layer, OCTANTS, Staged, WINDOWS, window},
    oracle::{geometry::Geometry, rows},
    scene::{Flavor, Scene},
    trial::{Check, Data, Trial},
};

/// Every kind of layer but the one that widens a grid.
const KINDS: [Kind; 7] = [
    Kind::Submanifold,
    Kind::Strided,
    Kind::Transposed,
    Kind::Inverse,
    Kind::Mirrored,
    Kind::StridedOnto,
    Kind::TransposedOnto,
];

const CROSS: Geometry = Geometry {
    kernel: &[1; 3],
    padding: &[0; 3],
    listed: &[&[0, 0, 0], &[1, 0, 0], &[-1, 0, 0], &[0, 1, 0], &[0, -1, 0], &[0, 0, 1], &[0, 0, -1]],
    ..CUBE
};

/// It has no centre, repeats an offset, and is not symmetric.
const ODD_ONE: Geometry = Geometry {
    kernel: &[1; 2],
    stride: &[1, 2],
    padding: &[0, 1],
    dilation: &[2, 1],
    listed: &[&[1, 0], &[-2, 3], &[1, 0], &[0, -1], &[300, -300]],
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for flavor in [Flavor::Lattice, Flavor::HostileLattice] {
        for (name, geometry) in [0, 1, 3, 5, 6, 10].map(|number| WINDOWS[number]) {
            let tier = small_if(name == "3x3x3" && flavor == Flavor::Lattice);
            cases.push(Case::new(format!("lattices/{name}/{}", flavor.name()), tier, move |trial| {
                let staged = Staged::flavored(trial, flavor, geometry.kernel.len(), 40)?;
                tables(trial, geometry, &staged)?;
                reached(trial, geometry, &staged)
            }));
        }
        cases.push(Case::new(format!("lattices/sets/{}", flavor.name()), Tier::Normal, move |trial| {
            sets(trial, flavor)
        }));
    }
    for (name, geometry) in [("cross", CROSS), ("odd-one", ODD_ONE)] {
        cases.push(Case::new(format!("lattices/listed/{name}"), small_if(name == "odd-one"), move |trial| {
            [Flavor::Lattice, Flavor::Strays].into_iter().try_for_each(|flavor| {
                tables(trial, geometry, &Staged::flavored(trial, flavor, geometry.kernel.len(), 40)?)
            })
        }));
    }
    cases.extend([
        Case::new("lattices/many-rows", Tier::Normal, |trial| {
            let staged = Staged::flavored(trial, Flavor::Lattice, 3, 20_000)?;
            Layer::new(trial, Kind::Strided, OCTANTS, &staged)?.check_table(trial)?;
            reached(trial, OCTANTS, &staged)
        }),
        Case::new("lattices/convolution", Tier::Normal, |trial| {
            for kind in [Kind::Submanifold, Kind::Strided, Kind::TransposedOnto] {
                for geometry in [CUBE, CROSS] {
                    Spec { kind, geometry, flavor: Flavor::Lattice, ..Spec::USUAL }
                        .check(trial, &[Data::Integers])?;
                }
            }
            Ok(())
        }),
    ]);
    cases
}

fn tables(trial: &Trial, geometry: Geometry, staged: &Staged) -> Check {
    KINDS.into_iter().try_for_each(|kind| Layer::new(trial, kind, geometry, staged)?.check_table(trial))
}

/// The two other sets of cells that a strided layer can make.
fn reached(trial: &Trial, geometry: Geometry, Staged { scene, sites }: &Staged) -> Check {
    let (device, window, mut cells) = (trial.device(), window(geometry)?, geometry.reading_cells(scene));
    trial.expect_sites("reached sites", device.reach(sites, Reach::strided(window))?.output(), &cells)?;
    for axis in 0..scene.axes() {
        let end = scene.rows.iter().map(|row| i64::from(row[1 + axis])).max().unwrap_or(0);
        let [kernel, stride, padding, dilation] =
            [geometry.kernel, geometry.stride, geometry.padding, geometry.dilation]
                .map(|each| i64::from(each[axis]));
        let last = (end + 2 * padding - (kernel - 1) * dilation).div_euclid(stride);
        cells.rows.retain(|row| (0..=last).contains(&row[1 + axis].into()));
    }
    trial.expect_sites("trimmed sites", device.reach(sites, Reach::trimmed(window))?.output(), &cells)
}

fn sets(trial: &Trial, flavor: Flavor) -> Check {
    let (device, staged) = (trial.device(), || Staged::flavored(trial, flavor, 3, 100));
    let (Staged { scene, sites }, other) = (staged()?, staged()?);
    let locations = Array::list(&rows::locate(&scene, &other.scene));
    trial.expect("the list of located rows", &device.locate(&sites, &other.sites)?, &locations.into())?;
    let none = trial.sites(&Scene { rows: Vec::new(), ..scene.clone() })?;
    let union = device.union(&[&none, &sites, &other.sites])?;
    trial.expect_sites("united sites", &union, &rows::union(&[&scene, &other.scene]))?;
    let features = trial.upload(&trial.array(Data::Integers, DType::F32, &[sites.rows(), 1]))?;
    trial.expect_error(
        "a dense lattice",
        device.densify(Layout::ChannelsLast, &sites, &features),
        &["lattice"],
    );
    Ok(())
}
