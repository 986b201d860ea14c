//! A convolution that failed, as a file that can be run again on any device.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
    process,
};

use serde::{Deserialize, Serialize};
use sparsefold_core::{
    Axis, Grid, Map, Result, Rule, Rulebook, Sites, Tensor, Window, create_whole, invalid, require,
};

/// A pass's problem, geometry and coords. It holds no features and no weights.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The device on which it failed.
    pub device: String,
    /// The error's message.
    pub error: String,
    /// The problem's key.
    pub problem: String,
    /// The plan's name, if one had been chosen.
    pub plan: Option<String>,
    /// The rulebook.
    pub rulebook: SavedRulebook,
}

/// All that a rulebook is built from.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedRulebook {
    kernel: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    offsets: Vec<Vec<i32>>,
    stride: Vec<u32>,
    padding: Vec<u32>,
    dilation: Vec<u32>,
    transposed: bool,
    input: SavedSites,
    /// A submanifold layer has none of its own.
    output: Option<SavedSites>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedSites {
    batch: u32,
    shape: Vec<u32>,
    coords: Vec<i32>,
}

impl Failure {
    /// Writes JSON to a file in `folder` that is named for the problem and the process. It appears whole or
    /// not at all.
    pub fn write(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("{}-{}.json", self.problem.replace('/', "-"), process::id()));
        let write = || -> io::Result<_> {
            // An earlier failure of the same problem gives way.
            _ = fs::remove_file(&path);
            create_whole(&path, &serde_json::to_vec(self)?)
        };
        write().map_err(|error| invalid!("could not write {}: {error}", path.display()))?;
        Ok(path)
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let failure = File::open(path).and_then(|file| Ok(serde_json::from_reader(BufReader::new(file))?));
        failure.map_err(|error| invalid!("could not read a saved failure from {}: {error}", path.display()))
    }
}

impl SavedRulebook {
    /// Copies a rulebook's coords to the host with `download`.
    pub fn new(rulebook: &Rulebook, download: impl Fn(&Tensor) -> Result<Vec<i32>>) -> Result<Self> {
        let Map { sources, targets, window, rule, centre, .. } = rulebook.forward();
        let each = |field: fn(&Axis) -> u32| window.axes().iter().map(field).collect();
        let save = |sites: &Sites| -> Result<_> {
            let (grid, coords) = (sites.grid(), download(sites.coords())?);
            Ok(SavedSites { batch: grid.batch(), shape: grid.shape().to_vec(), coords })
        };
        Ok(Self {
            kernel: each(|axis| axis.kernel),
            offsets: window.listed_offsets(),
            stride: each(|axis| axis.stride),
            padding: each(|axis| axis.padding),
            dilation: each(|axis| axis.dilation),
            transposed: *rule == Rule::Transposed,
            input: save(sources)?,
            output: centre.is_none().then(|| save(targets)).transpose()?,
        })
    }

    /// Builds the rulebook on the device to which `upload` copies values of a shape.
    pub fn restore(&self, upload: impl Fn(&[i32], &[usize]) -> Result<Tensor>) -> Result<Rulebook> {
        let restore = |SavedSites { batch, shape, coords }: &SavedSites| {
            let (grid, width) = (Grid::with_shape(*batch, shape)?, 1 + shape.len());
            require!(
                coords.len().is_multiple_of(width),
                "{} coords do not make rows of {width}",
                coords.len()
            );
            Sites::new(upload(coords, &[coords.len() / width, width])?, grid)
        };
        let window =
            if self.offsets.is_empty() { Window::new(&self.kernel)? } else { Window::listed(&self.offsets)? };
        let window = window.with_stride(&self.stride)?.with_padding(&self.padding)?;
        let (window, input) = (window.with_dilation(&self.dilation)?, restore(&self.input)?);
        match (&self.output, self.transposed) {
            (None, false) => Rulebook::submanifold(&input, &window),
            (None, true) => Ok(Rulebook::submanifold(&input, &window)?.inverse()),
            (Some(output), false) => Rulebook::strided_onto(&input, &restore(output)?, &window),
            (Some(output), true) => Rulebook::transposed_onto(&input, &restore(output)?, &window),
        }
    }
}
