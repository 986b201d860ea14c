//! The options that say which network runs on which scans, and where.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use sparsefold::{DType, Device};
use sparsefold_net::{Architecture, Model};

use crate::{
    options::{DeviceOptions, TypeOption},
    progress::Progress,
    scan::{Expectation, Scan, VoxelOptions},
};

#[derive(Args)]
pub struct Workload {
    /// A PLY, PCD, LAS, LAZ, E57, PTX, .npy, OBJ or raw .bin file, or a table of text [default: a simulated sweep]
    #[arg(value_name = "SCAN")]
    pub scans: Vec<PathBuf>,
    /// A model that sparsefold.pytorch.export wrote
    #[arg(long, value_name = "FILE", conflicts_with = "network")]
    pub model: Option<PathBuf>,
    /// A built-in network with random weights: second, centerpoint or unet
    #[arg(long, default_value_t = Architecture::Second)]
    pub network: Architecture,
    #[command(flatten)]
    pub device: DeviceOptions,
    #[command(flatten)]
    pub dtype: TypeOption,
    #[command(flatten)]
    pub voxels: VoxelOptions,
}

/// A workload whose model, if it has one, has been read.
pub struct Job<'a> {
    workload: &'a Workload,
    model: Option<Model>,
}

impl Workload {
    pub fn load(&self) -> Result<Job<'_>> {
        Ok(Job { workload: self, model: self.model.as_ref().map(Model::load).transpose()? })
    }

    pub fn first_scan(&self) -> Option<&Path> {
        self.scans.first().map(PathBuf::as_path)
    }

    /// The model's file, or the built-in network's name.
    pub fn name(&self) -> String {
        self.model.as_ref().map_or_else(|| self.network.to_string(), |path| path.display().to_string())
    }
}

impl Job<'_> {
    /// A model runs in the type of its bundle or else that in which it was exported, unless another is asked for.
    pub fn dtype(&self, device: &Device) -> DType {
        let option = &self.workload.dtype;
        let bundled = device.bundle().map(|bundle| bundle.dtype());
        option
            .given()
            .or(bundled)
            .or(self.model.as_ref().map(Model::dtype))
            .unwrap_or_else(|| option.on(device))
    }

    /// Reads the file, or else simulates a sweep.
    pub fn scan(&self, path: Option<&Path>, progress: &Progress) -> Result<Scan> {
        let expectation = self.model.as_ref().map_or(self.workload.network.into(), Expectation::Model);
        Scan::load(path, &self.workload.voxels, expectation, progress)
    }

    /// The model that was read, or else the built-in network for a scan's channels.
    pub fn model(&self, scan: &Scan) -> Result<Cow<'_, Model>> {
        Ok(match &self.model {
            Some(model) => Cow::Borrowed(model),
            None => Cow::Owned(Model::seeded(self.workload.network, scan.channels())?),
        })
    }
}
