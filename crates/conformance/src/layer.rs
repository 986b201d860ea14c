//! A rulebook on the device, beside the oracle's account of it.

use sparsefold::{Result, Rulebook, Sites, Window};

use crate::{
    oracle::{
        geometry::{Geometry, Table},
        rows,
    },
    scene::{Flavor, Scene},
    trial::{Check, Trial},
};

/// The window that most cases share, so that they share kernels.
pub const CUBE: Geometry =
    Geometry { kernel: &[3; 3], stride: &[2; 3], padding: &[1; 3], dilation: &[1; 3], listed: &[] };

/// Windows that tile the grid.
pub const OCTANTS: Geometry = Geometry { kernel: &[2; 3], padding: &[0; 3], ..CUBE };

/// Windows whose offsets fall below, at and past 32, 64 and 128, and whose axes all differ.
pub const WINDOWS: [(&str, Geometry); 11] = [
    ("3x3x3", CUBE),
    ("2x2x2", OCTANTS),
    ("1x1x1", Geometry { kernel: &[1; 3], ..OCTANTS }),
    ("3x3x3-dilated", Geometry { stride: &[2, 1, 3], padding: &[2, 0, 4], dilation: &[2, 2, 3], ..CUBE }),
    ("3x1x1", Geometry { kernel: &[3, 1, 1], stride: &[2, 1, 1], ..OCTANTS }),
    ("5", Geometry { kernel: &[5], stride: &[3], padding: &[1], dilation: &[2], listed: &[] }),
    ("4x2", Geometry { kernel: &[4, 2], stride: &[1, 3], padding: &[3, 0], dilation: &[1, 2], listed: &[] }),
    ("7x7", Geometry { kernel: &[7, 7], stride: &[2, 2], padding: &[3, 3], dilation: &[1, 1], listed: &[] }),
    ("4x4x4", Geometry { kernel: &[4; 3], ..CUBE }),
    ("5x5x7", Geometry { kernel: &[5, 5, 7], padding: &[5, 2, 3], dilation: &[2, 1, 1], ..CUBE }),
    (
        "3x3x3x3",
        Geometry { kernel: &[3; 4], stride: &[1, 2, 2, 2], padding: &[1; 4], dilation: &[1; 4], listed: &[] },
    ),
];

/// The ways to make a rulebook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Submanifold,
    Strided,
    Transposed,
    /// The inverse of a strided layer.
    Inverse,
    /// The inverse of a submanifold layer.
    Mirrored,
    /// A transposed layer with a larger output grid.
    Widened,
    StridedOnto,
    TransposedOnto,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Submanifold,
        Self::Strided,
        Self::Transposed,
        Self::Inverse,
        Self::Mirrored,
        Self::Widened,
        Self::StridedOnto,
        Self::TransposedOnto,
    ];
}

pub fn window(geometry: Geometry) -> Result<Window> {
    let Geometry { kernel, stride, padding, dilation, listed } = geometry;
    let window = if listed.is_empty() { Window::new(kernel) } else { Window::listed(listed) };
    window?.with_stride(stride)?.with_padding(padding)?.with_dilation(dilation)
}

/// A scene and its sites on the device.
pub struct Staged {
    pub scene: Scene,
    pub sites: Sites,
}

impl Staged {
    pub fn new(trial: &Trial, scene: Scene) -> Check<Self> {
        Ok(Self { sites: trial.sites(&scene)?, scene })
    }

    pub fn flavored(trial: &Trial, flavor: Flavor, axes: usize, rows: usize) -> Check<Self> {
        let scene = flavor.scene(&mut trial.random(), axes, rows);
        let staged = Self::new(trial, scene)?;
        if flavor != Flavor::Ordered {
            return Ok(staged);
        }
        Ok(Self { scene: rows::union(&[&staged.scene]), sites: trial.device().union(&[&staged.sites])? })
    }
}

pub struct Layer {
    pub kind: Kind,
    pub geometry: Geometry,
    pub rulebook: Rulebook,
    pub table: Table,
}

impl Layer {
    /// Builds a layer that reads the staged sites, or for an inverse writes them, and checks its output sites.
    pub fn new(trial: &Trial, kind: Kind, geometry: Geometry, staged: &Staged) -> Check<Self> {
        let (device, window, Staged { scene, sites }) = (trial.device(), window(geometry)?, staged);
        let output = match kind {
            Kind::Submanifold | Kind::Mirrored | Kind::Inverse => scene.clone(),
            Kind::Strided => geometry.strided_output(scene),
            Kind::Transposed => geometry.transposed_output(scene, 0),
            Kind::Widened => geometry.transposed_output(scene, 1),
            Kind::StridedOnto => disturbed(trial, geometry.strided_output(scene), scene),
            Kind::TransposedOnto => disturbed(trial, geometry.transposed_output(scene, 0), scene),
        };
        let rulebook = match kind {
            Kind::Submanifold => Rulebook::submanifold(sites, &window)?,
            Kind::Mirrored => Rulebook::submanifold(sites, &window)?.inverse(),
            Kind::Strided => device.strided(sites, &window)?,
            Kind::Inverse => device.strided(sites, &window)?.inverse(),
            Kind::Transposed => device.transposed(sites, &window)?,
            Kind::Widened => device.transposed_within(sites, &window, &output.extents[1..])?,
            Kind::StridedOnto => Rulebook::strided_onto(sites, &trial.sites(&output)?, &window)?,
            Kind::TransposedOnto => Rulebook::transposed_onto(sites, &trial.sites(&output)?, &window)?,
        };
        let table = match kind {
            Kind::Submanifold => geometry.submanifold(scene, 1),
            Kind::Mirrored => geometry.submanifold(scene, -1),
            Kind::Strided | Kind::StridedOnto => geometry.strided(scene, &output),
            Kind::Inverse => geometry.transposed(&geometry.strided_output(scene), scene),
            Kind::Transposed | Kind::Widened | Kind::TransposedOnto => geometry.transposed(scene, &output),
        };
        trial.expect_sites(&format!("{kind:?} output sites"), rulebook.output(), &output)?;
        Ok(Self { kind, geometry, rulebook, table })
    }

    pub fn check_table(&self, trial: &Trial) -> Check {
        let table = trial.device().table(&self.rulebook)?;
        trial.expect(&format!("the {:?} table", self.kind), &table, &self.table.written().into())
    }

    /// The shape of a weight with these output channels, and these input channels in each group.
    pub fn weight_shape(&self, outputs: usize, inputs: usize) -> Vec<usize> {
        if !self.geometry.listed.is_empty() {
            return vec![outputs, self.geometry.listed.len(), inputs];
        }
        let kernel = self.geometry.kernel.iter().map(|&taps| taps as usize);
        [outputs].into_iter().chain(kernel).chain([inputs]).collect()
    }
}

/// Output sites as a caller might give them: some of the natural ones out of order, and rows that find
/// nothing, lie outside or repeat.
fn disturbed(trial: &Trial, mut natural: Scene, input: &Scene) -> Scene {
    let mut random = trial.random();
    random.shuffle(&mut natural.rows);
    natural.rows.truncate(natural.rows.len().div_ceil(2).min(input.rows.len()));
    natural.rows.extend(input.rows.iter().step_by(4).cloned());
    natural.rows.extend([vec![0; 1 + input.axes()], vec![0; 1 + input.axes()]]);
    natural.rows.extend_from_within(..natural.rows.len() / 8);
    random.shuffle(&mut natural.rows);
    natural
}
