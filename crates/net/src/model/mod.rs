//! A network apart from any device.

pub(crate) mod check;
pub(crate) mod description;
mod file;
pub(crate) mod summary;

use std::{collections::BTreeMap, fmt, fs::File, io::BufReader, path::Path};

use sparsefold::{DType, Error, Layout, Result};
use sparsefold_core::invalid;
use sparsefold_io::write_atomically;

use self::{check::Structure, description::Description};
use crate::{Architecture, Voxelization, host::HostTensor, seeded::Seeded};

/// A graph of layers with its weights, in host memory. A [`Network`](crate::Network) runs it on a device.
///
/// Its file is one safetensors file, which `sparsefold.pytorch.export` writes and every later version of
/// sparsefold reads. Loading runs no code, and checks every shape, size and reference and a checksum.
#[derive(Clone, PartialEq)]
pub struct Model {
    pub(crate) description: Description,
    pub(crate) tensors: BTreeMap<String, HostTensor>,
    pub(crate) structure: Structure,
}

/// What is known of one of a model's results before it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputInfo {
    /// Its name, which is unique among the outputs.
    pub name: String,
    /// Its channels.
    pub channels: usize,
    /// How its features are laid out.
    pub kind: OutputKind,
}

/// How the features of an [`Output`](crate::Output) are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// `[rows, channels]`, with a row for each of its sites.
    Sparse,
    /// `[batch, channels]`. Its sites have one cell for each sample.
    Pooled,
    /// The whole grid of its sites, with zeros at the inactive cells.
    Dense(Layout),
}

impl Model {
    /// The newest version of the file format. [`save`](Self::save) writes the oldest that can hold the model.
    pub const FORMAT_VERSION: u32 = 2;
    /// The size of the largest file.
    pub const MAX_BYTES: u64 = 16 << 30;
    /// The most bytes of a file that may go to its graph and its list of tensors.
    pub const MAX_HEADER_BYTES: u64 = 16 << 20;
    /// The most layers, with each batch norm and activation counted as one.
    pub const MAX_LAYERS: usize = 1 << 14;

    /// Reads a model's file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (len, file) = opened.map_err(|error| invalid!("could not open {}: {error}", path.display()))?;
        file::read(BufReader::new(file), len).map_err(|error| match error {
            Error::Invalid(why) => invalid!("{}: {why}", path.display()),
            other => other,
        })
    }

    /// Reads the contents of a model's file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        file::read(bytes, bytes.len() as u64)
    }

    /// Writes the model's file. Whatever happens, `path` holds either what it held or the whole model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let written = write_atomically(path, |sink| file::write(self, sink));
        written.map_err(|error| invalid!("could not write {}: {error}", path.display()))
    }

    /// A built-in network for input of `channels` channels, with random weights in place of trained ones.
    ///
    /// The weights are the same on every platform.
    pub fn seeded(architecture: Architecture, channels: usize) -> Result<Self> {
        let mut builder = Seeded::new(channels)?;
        let output = architecture.build(&mut builder)?;
        builder.finish(output)
    }

    /// A model from the JSON of its graph, and the tensors that this names.
    #[doc(hidden)]
    pub fn from_parts(graph: &str, tensors: BTreeMap<String, HostTensor>) -> Result<Self> {
        Self::new(serde_json::from_str(graph).map_err(|error| invalid!("{error}"))?, tensors)
    }

    pub(crate) fn new(description: Description, tensors: BTreeMap<String, HostTensor>) -> Result<Self> {
        let shapes = tensors.iter().map(|(name, tensor)| (&**name, tensor.shape()));
        Ok(Self { structure: check::check(&description, shapes)?, description, tensors })
    }

    /// The spatial axes of its input. The grid's extents and the batch size come with each input.
    pub fn axes(&self) -> usize {
        self.description.input.axes
    }

    /// The channels of its input.
    pub fn channels(&self) -> usize {
        self.description.input.channels
    }

    /// The type in which it was exported.
    pub fn dtype(&self) -> DType {
        self.description.input.dtype
    }

    /// Its results, in the order in which a run returns them.
    pub fn outputs(&self) -> &[OutputInfo] {
        &self.structure.outputs
    }

    /// A name for each channel of the first output, or none.
    pub fn classes(&self) -> &[String] {
        &self.description.classes
    }

    /// How its input is made from points, if it says.
    pub fn voxelization(&self) -> Option<&Voxelization> {
        self.description.voxelization.as_ref()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { input, layers, .. } = &self.description;
        f.debug_struct("Model")
            .field("input", input)
            .field("layers", &layers.len())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
