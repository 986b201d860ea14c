//! One run of a script. It allocates each room for the first part that needs it, and frees it after the last.

use std::sync::Arc;

use sparsefold_core::{
    ALIGNMENT, DType, Extents, Grid, Port, Result, Role, Script, Sites, Tensor, invalid, require,
};

use super::{
    Bounds,
    levels::{Origin, blank_records, grids},
};
use crate::Device;

/// The number of one of a script's ports.
#[derive(Clone, Copy, Debug)]
pub struct PortId(pub(super) usize);

const RECORDS: PortId = PortId(0);
const COORDS: PortId = PortId(1);

/// Where a script leaves one set of sites.
#[derive(Clone, Copy, Debug)]
pub struct SitesPort {
    pub(super) level: usize,
    pub(super) is_ordered: bool,
    pub(super) coords: PortId,
}

/// A script, with what its rooms hold.
pub(super) struct Recorded {
    pub(super) bounds: Arc<Bounds>,
    pub(super) script: Box<dyn Script>,
    pub(super) origins: Vec<Origin>,
    /// The levels that the first part makes, the input's included.
    pub(super) counted: usize,
    pub(super) ports: Vec<Port>,
    pub(super) kinds: Vec<Kind>,
}

/// What a port is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// An input that the script only reads.
    Constant,
    /// An input that the script may write.
    Variable,
    Output,
    /// An output that may share a buffer with others of its part.
    SmallOutput,
}

/// A run that has made its sites. All its parts must be queued on one stream.
pub struct Step {
    recorded: Arc<Recorded>,
    rooms: Vec<Option<Tensor>>,
    next_part: usize,
    grids: Vec<Grid>,
    rows: Vec<usize>,
    sites: Vec<Option<Sites>>,
}

impl Step {
    /// Runs the first part on sites within the bounds, and waits for the rows of its levels.
    pub(super) fn new(device: &Device, recorded: Arc<Recorded>, sites: &Sites) -> Result<Self> {
        let (grids, counted) = (grids(*sites.grid(), &recorded.origins)?, recorded.counted);
        let mut records = blank_records(&grids);
        records[0][0] = sites.rows() as u32;
        records.resize(recorded.bounds.levels.len(), [0; Extents::WORDS]);
        let rooms = recorded.script.rooms().iter().map(|_| None).collect();
        let mut step =
            Self { recorded, rooms, next_part: 0, grids, rows: Vec::new(), sites: vec![None; counted] };
        step.sites[0] = Some(sites.clone());
        // SAFETY: the room is new, and has the size of the records.
        unsafe { device.upload_into(&records, step.allocate(device, RECORDS.0)?)? };
        step.fill(device, COORDS, sites.coords())?;
        step.advance(device)?;
        device.download_into(step.room(RECORDS)?, bytemuck::cast_slice_mut(&mut records))?;
        step.rows.extend(records[..counted].iter().map(|record| record[0] as usize));
        Ok(step)
    }

    /// The rows of the input, and of each set of sites that the first part made.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// Copies a matrix to the first rows of an input, as that one's type.
    pub fn fill(&mut self, device: &Device, port: PortId, matrix: &Tensor) -> Result<&Tensor> {
        let room = self.allocate(device, port.0)?;
        require!(matrix.len() <= room.len(), "a matrix of shape {:?} is past its bound", matrix.shape());
        // SAFETY: the room is new and large enough.
        unsafe { device.copy_into(matrix, room)? };
        Ok(room)
    }

    /// Has the script use a tensor in place of an input, if that can be done where the tensor is.
    pub fn lend(&mut self, device: &Device, port: PortId, tensor: &mut Tensor) -> bool {
        let like = &self.recorded.ports[port.0].tensor;
        let is_aligned = tensor.buffer().address().is_multiple_of(ALIGNMENT as u64);
        let fits = (tensor.dtype(), tensor.len()) == (like.dtype(), like.len())
            && (is_aligned || !self.recorded.script.takes_offsets())
            && device.context().check_tensor("a tensor", tensor).is_ok();
        self.rooms[port.0] = match self.recorded.kinds[port.0] {
            Kind::Constant if fits => Some(tensor.share()),
            Kind::Variable if fits && !tensor.is_shared() => {
                let buffer = tensor.buffer().clone();
                // SAFETY: this is the same span of memory, and no other tensor expects it to stay as it is.
                unsafe { Tensor::from_buffer(buffer, tensor.device(), tensor.dtype(), tensor.shape()) }.ok()
            }
            _ => None,
        };
        self.rooms[port.0].is_some()
    }

    /// Queues the next part, all of whose inputs must be there.
    pub fn advance(&mut self, device: &Device) -> Result<()> {
        let (recorded, part) = (self.recorded.clone(), self.next_part);
        let (rooms, ports) = (recorded.script.rooms(), recorded.ports.len());
        self.release(0, part);
        self.pack(device)?;
        for (number, room) in rooms.iter().enumerate() {
            if room.parts.contains(&part) && self.rooms[number].is_none() {
                let is_input = recorded.ports.get(number).is_some_and(|port| port.is_input);
                require!(!is_input, "part {part} of a step lacks one of its inputs");
                self.allocate(device, number)?;
            }
        }
        let address = |room: &Option<Tensor>| room.as_ref().map_or(0, |room| room.buffer().address());
        let addresses = Vec::from_iter(self.rooms.iter().map(address));
        self.next_part += 1;
        // SAFETY: each room of this part is the step's own or was lent to it, and has lasted from its first part.
        unsafe { recorded.script.run(part, device.context().stream(), &addresses)? };
        self.release(ports, part + 1);
        Ok(())
    }

    /// Frees the rooms from `first` on that end before a part.
    fn release(&mut self, first: usize, part: usize) {
        let rooms = self.recorded.script.rooms().iter().zip(&mut self.rooms).skip(first);
        rooms.filter(|(room, _)| *room.parts.end() < part).for_each(|(_, tensor)| *tensor = None);
    }

    fn allocate(&mut self, device: &Device, number: usize) -> Result<&Tensor> {
        let context = device.context();
        let tensor = match self.recorded.ports.get(number) {
            Some(Port { tensor, .. }) => context.allocate(Role::Output, tensor.dtype(), tensor.shape())?,
            None => context.allocate(
                Role::Workspace,
                DType::I32,
                &[self.recorded.script.rooms()[number].bytes / 4],
            )?,
        };
        Ok(self.rooms[number].insert(tensor))
    }

    /// Allocates the next part's small outputs, with one buffer for each type.
    fn pack(&mut self, device: &Device) -> Result<()> {
        let Recorded { script, ports, kinds, .. } = &*self.recorded;
        for &dtype in DType::FLOATS.iter().filter(|_| script.takes_offsets()) {
            let is_due = |&number: &usize| {
                kinds[number] == Kind::SmallOutput
                    && ports[number].tensor.dtype() == dtype
                    && *script.rooms()[number].parts.start() == self.next_part
            };
            let due = Vec::from_iter((0..ports.len()).filter(is_due));
            let bytes = |&number: &usize| ports[number].tensor.bytes().next_multiple_of(ALIGNMENT);
            let total: usize = due.iter().map(bytes).sum();
            if total == 0 {
                continue;
            }
            let (all, mut start) =
                (device.context().allocate(Role::Output, dtype, &[total / dtype.size()])?, 0);
            for number in &due {
                let (buffer, shape) = (all.buffer().offset(start), ports[*number].tensor.shape());
                // SAFETY: it is an aligned span of the new buffer, which no other tensor has.
                self.rooms[*number] =
                    Some(unsafe { Tensor::from_buffer(buffer, all.device(), dtype, shape)? });
                start += bytes(number);
            }
        }
        Ok(())
    }

    /// An output of the latest part. A matrix has as many rows as its bound.
    pub fn room(&self, port: PortId) -> Result<&Tensor> {
        self.rooms[port.0].as_ref().ok_or_else(|| invalid!("a step no longer has this tensor"))
    }

    /// Sites that are an output of the latest part.
    pub fn sites(&mut self, SitesPort { level, is_ordered, coords }: SitesPort) -> Result<Sites> {
        if let Some(known) = &self.sites[level] {
            return Ok(known.clone());
        }
        let coords = self.room(coords)?.first_rows(self.rows[level]);
        // SAFETY: these are the rows that the level's operation wrote, and their true grid.
        let sites = unsafe { Sites::derive(coords, self.grids[level], is_ordered, None)? };
        Ok(self.sites[level].insert(sites).clone())
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step")
            .field("rows", &self.rows)
            .field("next_part", &self.next_part)
            .finish_non_exhaustive()
    }
}
