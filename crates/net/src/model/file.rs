//! A model as one safetensors file.
//!
//! Three entries of its metadata hold the format's version, the description, and a checksum of the
//! description followed by all the tensors' bytes.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Read, Write},
};

use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use sparsefold::{DType, Error, Result};
use sparsefold_core::{invalid, require};
use xxhash_rust::xxh3::Xxh3;

use super::{Model, check::check, description::Description};
use crate::host::{HostTensor, reserved};

const VERSION: &str = "sparsefold.version";
const GRAPH: &str = "sparsefold.graph";
const CHECKSUM: &str = "sparsefold.checksum";

const DTYPES: [(DType, Dtype); 3] =
    [(DType::F32, Dtype::F32), (DType::F16, Dtype::F16), (DType::BF16, Dtype::BF16)];

/// The bytes that give the header's length.
const PREFIX: u64 = 8;

fn damaged(why: impl std::fmt::Display) -> Error {
    // Parsers quote the file, which may hold anything.
    let why: String = why.to_string().chars().filter(|letter| !letter.is_control()).take(600).collect();
    invalid!("the model is damaged: {why}; copy or export it again")
}

fn unreadable(error: io::Error) -> Error {
    invalid!("could not read the model: {error}")
}

fn checksum<'a>(graph: &str, tensors: impl Iterator<Item = &'a HostTensor>) -> String {
    let mut hash = Xxh3::new();
    hash.update(graph.as_bytes());
    tensors.for_each(|tensor| hash.update(tensor.bytes()));
    format!("{:016x}", hash.digest())
}

fn check_sizes(header: u64, file: u64) -> Result<()> {
    let (most_header, most) = (Model::MAX_HEADER_BYTES, Model::MAX_BYTES);
    require!(header <= most_header, "the model's header has {header} bytes; the limit is {most_header}");
    require!(file <= most, "the model has {file} bytes; the limit is {most}");
    Ok(())
}

fn read_bytes(source: &mut impl Read, len: u64) -> Result<Vec<u8>> {
    let mut bytes = reserved(usize::try_from(len).unwrap_or(usize::MAX))?;
    let read = source.take(len).read_to_end(&mut bytes).map_err(unreadable)?;
    if read as u64 == len { Ok(bytes) } else { Err(damaged("it ends early")) }
}

fn read_header(source: &mut impl Read, len: u64) -> Result<Metadata> {
    let foreign = "this is not a safetensors file; write a model with sparsefold.pytorch.export";
    require!(len > PREFIX, "{foreign}");
    let mut start = [0; PREFIX as usize + 1];
    source.read_exact(&mut start).map_err(unreadable)?;
    let [prefix @ .., brace] = start;
    let header = u64::from_le_bytes(prefix);
    require!(brace == b'{' && header >> 32 == 0, "{foreign}");
    check_sizes(header, len)?;
    let data = (len - PREFIX).checked_sub(header).ok_or_else(|| damaged("it ends within its header"))?;
    let text = read_bytes(&mut [brace].chain(source), header)?;
    let metadata: Metadata = serde_json::from_slice(&text).map_err(damaged)?;
    let promised = metadata.data_len();
    if promised as u64 != data {
        return Err(damaged(format!("its header promises {promised} bytes of tensors, and {data} follow")));
    }
    Ok(metadata)
}

/// Reads the `len` bytes of a model. No tensor is allocated until the whole header has been checked.
pub fn read(mut source: impl Read, len: u64) -> Result<Model> {
    let metadata = read_header(&mut source, len)?;
    let entry = |key| metadata.metadata().as_ref().and_then(|entries| entries.get(key));
    let version = entry(VERSION).ok_or_else(|| {
        invalid!("this safetensors file holds no sparsefold graph; write one with sparsefold.pytorch.export")
    })?;
    let version: u64 = version
        .parse()
        .ok()
        .filter(|&version| version > 0)
        .ok_or_else(|| damaged(format!("its format version is {version:?}")))?;
    let known = Model::FORMAT_VERSION;
    require!(
        version <= known.into(),
        "the model has format version {version}, and this sparsefold reads up to {known}; use a newer one"
    );
    let [graph, expected] =
        [GRAPH, CHECKSUM].map(|key| entry(key).ok_or_else(|| damaged(format!("no {key}"))));
    let (graph, expected) = (graph?, expected?);
    let description: Description = serde_json::from_str(graph).map_err(damaged)?;
    let needed = description.version();
    if u64::from(needed) > version {
        return Err(damaged(format!("it has format version {version}, and uses version {needed}")));
    }

    let names = metadata.offset_keys();
    let infos: Vec<_> = names.iter().filter_map(|name| Some((&**name, metadata.info(name)?))).collect();
    let shapes = infos.iter().map(|&(name, info)| (name, &*info.shape));
    let structure = check(&description, shapes).map_err(damaged)?;

    let mut tensors = Vec::with_capacity(infos.len());
    for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in infos {
        let known = DTYPES.iter().find(|(_, known)| known == dtype);
        let &(dtype, _) = known.ok_or_else(|| damaged(format!("the tensor {name:?} is {dtype}")))?;
        let bytes = read_bytes(&mut source, (end - start) as u64)?;
        tensors.push((name.to_owned(), HostTensor::new(dtype, shape, bytes)?));
    }
    if checksum(graph, tensors.iter().map(|(_, tensor)| tensor)) != *expected {
        return Err(damaged("its checksum does not match its contents"));
    }
    Ok(Model { description, tensors: BTreeMap::from_iter(tensors), structure })
}

/// Writes a model. Equal models give equal bytes.
/// The widest elements come first, which aligns them all for readers that map the file.
fn in_order(model: &Model) -> Vec<(&String, &HostTensor)> {
    let mut tensors = Vec::from_iter(&model.tensors);
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    tensors
}

impl Model {
    /// The checksum that its file has, which tells it from other models.
    #[doc(hidden)]
    pub fn checksum(&self) -> String {
        let graph = serde_json::to_string(&self.description).expect("a description is plain data");
        checksum(&graph, in_order(self).into_iter().map(|(_, tensor)| tensor))
    }
}

pub fn write(model: &Model, sink: &mut dyn Write) -> io::Result<()> {
    let (tensors, mut end) = (in_order(model), 0);
    let infos = tensors.iter().filter_map(|&(name, tensor)| {
        let &(_, dtype) = DTYPES.iter().find(|(known, _)| *known == tensor.dtype())?;
        let start = end;
        end += tensor.bytes().len();
        Some((name.clone(), TensorInfo { dtype, shape: tensor.shape().into(), data_offsets: (start, end) }))
    });
    let graph = serde_json::to_string(&model.description)?;
    let entries = HashMap::from([
        (VERSION.into(), model.description.version().to_string()),
        (CHECKSUM.into(), model.checksum()),
        (GRAPH.into(), graph),
    ]);
    let metadata = Metadata::new(Some(entries), infos.collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_value(&metadata)?;
    header.sort_all_objects();
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let len = header.len() as u64;
    check_sizes(len, PREFIX + len + end as u64).map_err(io::Error::other)?;

    sink.write_all(&len.to_le_bytes())?;
    sink.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| sink.write_all(tensor.bytes()))
}
