//! A network's work at fixed sizes and addresses, for a control loop or a caller's own graph.
//!
//! A [`Replayer`](super::Replayer) reads the row counts back, and returns tensors of just that size. A pipeline leaves
//! the counts on the device, and its results in tensors that have room for the bound. So on a GPU a scan needs no
//! allocation and no wait.

mod recorded;

use sparsefold_core::{
    DType, Grid, MAX_ROWS, PointLayout, Result, Sites, Tensor, ops::check::check_exactly, require,
};

use self::recorded::Recorded;
use super::{Replayed, Sparse, run_directly};
use crate::{Device, Encoding};

/// What all the scans of a pipeline have in common.
pub enum Form {
    /// They are points, which the pipeline voxelises.
    Points {
        /// How they lie in memory.
        layout: PointLayout,
        /// The most that a scan has.
        most_points: usize,
        /// How they become the network's input.
        encoding: Encoding,
    },
    /// They are the network's input already.
    Voxels {
        /// Their grid.
        grid: Grid,
        /// The type of their features.
        dtype: DType,
        /// The channels of those.
        channels: usize,
    },
}

/// One scan.
#[derive(Clone, Copy)]
pub enum Scan<'a> {
    /// Records of `i8`, of shape `[points, stride]`.
    Points(&'a Tensor),
    /// Coords and features.
    Voxels([&'a Tensor; 2]),
}

impl Scan<'_> {
    fn rows(self) -> usize {
        let (Self::Points(first) | Self::Voxels([first, _])) = self;
        first.rows()
    }
}

/// A network's layers. It must do the same at every call, and may end in dense outputs.
pub type PipelineWork = dyn Fn(&Device, &Sites, &Tensor) -> Result<Vec<Sparse>> + Send + Sync;

/// What a [`Pipeline`] is made of.
pub struct Blueprint {
    /// Its input.
    pub form: Form,
    /// The most rows that the input and each layer's output may have.
    pub bound: usize,
    /// Its layers.
    pub work: Box<PipelineWork>,
    /// Whether each result of those is a dense tensor, and so has no row for each site.
    pub are_dense: Vec<bool>,
}

/// Where every scan leaves its results.
pub struct Destination {
    /// The results of the work. Those with a row for each site have room for the bound.
    pub outputs: Vec<Sparse>,
    /// For points, the voxel of each, or -1.
    pub point_voxels: Option<Tensor>,
    /// Words of `i32`: see [`Pipeline::OVERFLOWED`] and the constants that follow it.
    pub counts: Tensor,
}

/// Runs one kind of scan on the stream of the handle that it was made with.
pub struct Pipeline {
    device: Device,
    blueprint: Blueprint,
    destination: Destination,
    /// None on the CPU, which has no queue to keep fed, and so runs each scan directly.
    recorded: Option<Recorded>,
}

/// What a direct run gave.
struct Direct {
    replayed: Replayed,
    point_voxels: Option<Tensor>,
    is_capped: bool,
}

impl Pipeline {
    /// The count that is 1 if the scan did not fit the bounds, so that rows are missing, and otherwise 0.
    pub const OVERFLOWED: usize = 0;
    /// The same if the voxeliser's cap left voxels out.
    pub const CAPPED: usize = 1;
    /// The rows of the network's input.
    pub const INPUT_ROWS: usize = 2;
    /// The rows of the first output, which those of the others follow.
    pub const OUTPUT_ROWS: usize = 3;

    /// Takes all the memory and loads all the kernels that any scan will need, and runs a `typical` one. Plans are
    /// chosen for that one's rows.
    pub fn new(device: &Device, blueprint: Blueprint, typical: Scan<'_>) -> Result<Self> {
        let bound = blueprint.bound;
        require!(
            (1..=MAX_ROWS).contains(&bound),
            "the row bound is {bound}; it must be from 1 to {MAX_ROWS}"
        );
        if let Form::Points { most_points, .. } = blueprint.form {
            require!(
                (1..=MAX_ROWS).contains(&most_points),
                "the bound on points is {most_points}; it must be from 1 to {MAX_ROWS}"
            );
        }
        blueprint.check(device, typical, None)?;
        let direct = blueprint.run_directly(device, typical)?;
        let (recorded, destination) = match device.operations().tape() {
            Some(tape) => Recorded::new(device, tape, &blueprint, &direct.replayed.rows)
                .map(|(recorded, destination)| (Some(recorded), destination))?,
            None => (None, blueprint.room_for(device, &direct)?),
        };
        // Results may be copied out in any float type.
        for (_, features) in &destination.outputs {
            let sample = device.zeros(features.dtype(), &[1])?;
            DType::FLOATS.iter().try_for_each(|&dtype| device.cast(&sample, dtype).map(drop))?;
        }
        let mut pipeline = Self { device: device.clone(), blueprint, destination, recorded };
        // SAFETY: nothing else has the destination yet.
        unsafe { pipeline.queue(typical, None)? };
        device.synchronize().map(|()| pipeline)
    }

    /// What its scans have in common.
    pub fn form(&self) -> &Form {
        &self.blueprint.form
    }

    /// Where every scan leaves its results.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Queues a scan. If `live` is given, that one `i32` says how many of the scan's rows count when the work runs.
    ///
    /// # Safety
    ///
    /// Only work on the pipeline's stream may use the destination meanwhile. If that stream is being captured, the
    /// pipeline and the scan's memory must outlive the graph's launches.
    pub unsafe fn queue(&mut self, scan: Scan<'_>, live: Option<&Tensor>) -> Result<()> {
        self.blueprint.check(&self.device, scan, live)?;
        // SAFETY: the scan was checked, and the caller vouches for the destination.
        unsafe {
            match &self.recorded {
                Some(recorded) => recorded.queue(&self.device, scan, live),
                None => self.run_now(scan, live),
            }
        }
    }

    /// # Safety
    ///
    /// Nothing else may use the destination.
    unsafe fn run_now(&self, scan: Scan<'_>, live: Option<&Tensor>) -> Result<()> {
        let (Self { device, blueprint, destination, .. }, bound) = (self, self.blueprint.bound);
        let live = live.map(|live| device.download::<i32>(live)).transpose()?;
        let rows = live.map_or(scan.rows(), |live| live[0].cast_unsigned() as usize);
        let Direct { replayed, point_voxels, is_capped } = match scan {
            Scan::Points(bytes) => blueprint.run_directly(device, Scan::Points(&bytes.first_rows(rows))),
            Scan::Voxels(parts) => blueprint
                .run_directly(device, Scan::Voxels(parts.map(|part| part.first_rows(rows)).each_ref())),
        }?;
        let has_overflowed = rows > scan.rows() || replayed.rows.iter().any(|&rows| rows > bound);
        let made = replayed.outputs.iter().map(|(sites, _)| sites.rows());
        let counts = [has_overflowed.into(), is_capped.into(), replayed.rows[0]].into_iter().chain(made);
        let counts = Vec::from_iter(counts.map(|count: usize| count.min(bound) as i32));
        // As on a GPU, a point whose voxel is past the bound has none.
        let point_voxels = point_voxels.zip(destination.point_voxels.as_ref()).map(|(ids, room)| {
            let mut ids = device.download::<i32>(&ids)?;
            ids.iter_mut().filter(|id| **id >= bound as i32).for_each(|id| *id = -1);
            ids.resize(room.len(), -1);
            device.upload(&ids, room.shape())
        });
        let (point_voxels, counts) = (point_voxels.transpose()?, device.upload(&counts, &[counts.len()])?);
        let found = Destination { outputs: replayed.outputs, point_voxels, counts };
        // SAFETY: the caller vouches for the destination, which is aligned since it came from the context.
        found
            .tensors()
            .zip(destination.tensors())
            .try_for_each(|(found, room)| unsafe { device.copy_into(&found.first_rows(room.rows()), room) })
    }
}

impl Destination {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let outputs = self.outputs.iter().flat_map(|(sites, features)| [sites.coords(), features]);
        outputs.chain(&self.point_voxels).chain([&self.counts])
    }
}

impl Blueprint {
    fn check(&self, device: &Device, scan: Scan<'_>, live: Option<&Tensor>) -> Result<()> {
        let (context, rows) = (device.context(), scan.rows());
        if let Some(live) = live {
            context.check_tensor("the count", live)?;
            check_exactly("the count", live, DType::I32, &[1])?;
        }
        match (&self.form, scan) {
            (Form::Points { layout, most_points, .. }, Scan::Points(bytes)) => {
                require!(
                    rows <= *most_points,
                    "the scan has {rows} points, and the pipeline has room for {most_points}"
                );
                device.check_records(bytes, layout)
            }
            (&Form::Voxels { grid, dtype, channels }, Scan::Voxels([coords, features])) => {
                require!(
                    rows <= self.bound,
                    "the input has {rows} rows, and the bound is fixed at {}",
                    self.bound
                );
                context.check_tensor("the coords", coords)?;
                context.check_tensor("the features", features)?;
                check_exactly("the coords", coords, DType::I32, &[rows, 1 + grid.axes()])?;
                check_exactly("the features", features, dtype, &[rows, channels])
            }
            _ => Err(sparsefold_core::invalid!(
                "a pipeline takes either points or voxels, as its first scan was"
            )),
        }
    }

    fn run_directly(&self, device: &Device, scan: Scan<'_>) -> Result<Direct> {
        let run = |sites: &Sites, features: &Tensor| run_directly(device, sites, features, &*self.work, None);
        match (&self.form, scan) {
            (Form::Points { layout, encoding, .. }, Scan::Points(bytes)) => {
                let points = device.unpack_points(bytes, layout)?;
                let (sites, features, ids) = device.encode(encoding, &points)?;
                let is_capped = device.capped_points(&encoding.voxelizer, &points, sites.rows(), &ids)? > 0;
                Ok(Direct { replayed: run(&sites, &features)?, point_voxels: Some(ids), is_capped })
            }
            (Form::Voxels { grid, .. }, Scan::Voxels([coords, features])) => {
                let replayed = run(&Sites::new(coords.share(), *grid)?, features)?;
                Ok(Direct { replayed, point_voxels: None, is_capped: false })
            }
            _ => unreachable!("the scan was checked"),
        }
    }

    /// A destination for results like those of a direct run.
    fn room_for(&self, device: &Device, direct: &Direct) -> Result<Destination> {
        let bounded = |tensor: &Tensor| device.zeros(tensor.dtype(), &[self.bound, tensor.columns()]);
        let output = |((sites, features), &is_dense): (&Sparse, &bool)| {
            let features =
                if is_dense { device.zeros(features.dtype(), features.shape()) } else { bounded(features) };
            Ok((Sites::new(bounded(sites.coords())?, *sites.grid())?, features?))
        };
        Ok(Destination {
            outputs: direct
                .replayed
                .outputs
                .iter()
                .zip(&self.are_dense)
                .map(output)
                .collect::<Result<_>>()?,
            point_voxels: match self.form {
                Form::Points { most_points, .. } => Some(device.zeros(DType::I32, &[most_points])?),
                Form::Voxels { .. } => None,
            },
            counts: device.zeros(DType::I32, &[Pipeline::OUTPUT_ROWS + self.are_dense.len()])?,
        })
    }
}
