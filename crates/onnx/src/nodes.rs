//! What the nodes compute. Their inputs and outputs lie in host memory, whichever device does the work.

use std::{ffi::CStr, num::NonZeroUsize};

use sparsefold_core::{invalid, require};
use sparsefold_net::{
    DType, Device, Grid, Model, Network, Result, Selector, Sites, Tensor, Voxelization, Voxelized,
};

use crate::runtime::{Attributes, Call};

/// Where a session's nodes run.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub selector: Option<Selector>,
    pub threads: Option<NonZeroUsize>,
}

impl Place {
    pub fn open(self) -> Result<Device> {
        let device = self.selector.map_or_else(Device::best, Device::open)?;
        Ok(device.with_policy(|policy| policy.threads = self.threads))
    }
}

/// One kind of node. Several runs of a session may compute it at once.
pub trait Node: Sized + Send + Sync {
    const NAME: &CStr;
    /// The type of each input, or none if any will do.
    const INPUTS: &[Option<DType>];
    /// That of each output, or none at all if their number and types are the graph's to say.
    const OUTPUTS: &[DType];

    fn new(device: Device, attributes: &Attributes<'_>) -> Result<Self>;

    fn compute(&self, call: &Call<'_>) -> Result<()>;
}

pub struct Voxelize {
    device: Device,
    voxelization: Voxelization,
}

impl Node for Voxelize {
    const NAME: &CStr = c"Voxelize";
    const INPUTS: &[Option<DType>] = &[Some(DType::F32)];
    const OUTPUTS: &[DType] = &[DType::F32, DType::I32, DType::I32];

    fn new(device: Device, attributes: &Attributes<'_>) -> Result<Self> {
        let voxelization = serde_json::from_str(&attributes.text(c"voxelization")?);
        Ok(Self {
            device,
            voxelization: voxelization
                .map_err(|why| invalid!("the attribute voxelization is wrong: {why}"))?,
        })
    }

    fn compute(&self, call: &Call<'_>) -> Result<()> {
        let device = &self.device;
        let Voxelized { sites, features, ids, .. } =
            self.voxelization.voxelize(device, &call.input(device, 0)?)?;
        call.write(device, [&features, sites.coords(), &ids])
    }
}

pub struct SparseNetwork {
    network: Network,
    grid: Grid,
}

impl Node for SparseNetwork {
    const NAME: &CStr = c"SparseNetwork";
    const INPUTS: &[Option<DType>] = &[None, Some(DType::I32)];
    const OUTPUTS: &[DType] = &[];

    fn new(device: Device, attributes: &Attributes<'_>) -> Result<Self> {
        let (model, numbers) =
            (Model::from_bytes(&attributes.bytes(c"model")?)?, attributes.integers(c"grid")?);
        let extents = numbers.iter().map(|&number| u32::try_from(number).ok()).collect::<Option<Vec<_>>>();
        let extents = extents.filter(|extents| extents.len() == 1 + model.axes());
        let extents = extents.ok_or_else(|| {
            invalid!(
                "the attribute grid is {numbers:?}; it needs the batch size and {} extents",
                model.axes()
            )
        })?;
        let (outputs, needed) = (attributes.outputs()?, 2 * model.outputs().len());
        require!(
            outputs == needed,
            "the node has {outputs} outputs, and its model's features and coords are {needed}"
        );
        Ok(Self {
            grid: Grid::new(extents[0], &extents[1..])?,
            network: Network::new(&device, &model, model.dtype())?,
        })
    }

    fn compute(&self, call: &Call<'_>) -> Result<()> {
        let device = self.network.device();
        let outputs =
            self.network.run(&Sites::new(call.input(device, 1)?, self.grid)?, &call.input(device, 0)?)?;
        call.write(
            device,
            outputs.iter().flat_map(|output| -> [&Tensor; 2] { [&output.features, output.sites.coords()] }),
        )
    }
}
