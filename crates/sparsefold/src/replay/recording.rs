//! One recording of a network's work, for any input within its bounds.

use std::sync::Arc;

use sparsefold_core::{DType, Extents, Replay, Result, Role, Sites, Stream, Tensor};

use super::{
    Bounds, Replayed, Work,
    levels::{Origin, blank_records, grids, level_of, start_taping},
};
use crate::Device;

pub(super) struct Recording {
    pub(super) bounds: Arc<Bounds>,
    pub(super) stream: Stream,
    replay: Box<dyn Replay>,
    records: Tensor,
    origins: Vec<Origin>,
    /// The coords and the features.
    inputs: [Tensor; 2],
    outputs: Vec<Output>,
}

/// Where a replay leaves one result.
struct Output {
    level: usize,
    is_ordered: bool,
    /// The coords and the features.
    tensors: [Tensor; 2],
}

impl Recording {
    /// Records `work` for inputs like `features`, if the device has tapes.
    pub(super) fn new(
        device: &Device,
        bounds: &Arc<Bounds>,
        features: &Tensor,
        work: Work<'_>,
    ) -> Result<Option<Self>> {
        let Some(tape) = device.operations().tape() else { return Ok(None) };
        let records =
            device.context().allocate(Role::Workspace, DType::I32, &[bounds.levels.len(), Extents::WORDS])?;
        let (taping, levels, first) = start_taping(device, &tape, bounds, &records)?;
        let placeholder =
            |role, dtype, columns| taping.context().allocate(role, dtype, &[first.most_rows, columns]);
        let coords = placeholder(Role::Rulebook, DType::I32, 1 + bounds.grid.axes())?;
        let features = placeholder(Role::Output, features.dtype(), features.columns())?;
        // SAFETY: each bound has a record, and nothing is claimed about the order.
        let sites = unsafe { Sites::derive(coords, bounds.grid, false, Some(first))? };

        let results = work(&taping, &sites, &features)?;
        for (sites, features) in &results {
            taping.check_own(sites)?;
            taping.context().check_tensor("a result", features)?;
        }
        let written = Vec::from_iter(results.iter().flat_map(|(sites, features)| [sites.coords(), features]));
        // SAFETY: this is the device's own context, and any placeholders among the tensors are this tape's.
        let (replay, tensors) =
            unsafe { tape.finish(device.context(), &[sites.coords(), &features], &written)? };
        let mut tensors = tensors.into_iter();
        let mut pair = || [(); 2].map(|()| tensors.next().expect("a tape returns every tensor"));
        let inputs = pair();
        let output = |(sites, _): &(Sites, _)| {
            Ok(Output { level: level_of(sites)?, is_ordered: sites.is_distinct(), tensors: pair() })
        };
        let outputs = results.iter().map(output).collect::<Result<_>>()?;
        let origins = levels.take_origins();
        Ok(Some(Self {
            bounds: bounds.clone(),
            stream: device.context().stream(),
            replay,
            records,
            origins,
            inputs,
            outputs,
        }))
    }

    pub(super) fn bytes(&self) -> usize {
        self.replay.bytes() + self.records.bytes()
    }

    /// Replays the work on an input within the bounds, on the recording's stream. There is no result if a later
    /// level outgrew its bound.
    pub(super) fn run(
        &mut self,
        device: &Device,
        sites: &Sites,
        features: &Tensor,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Option<Replayed>> {
        let grids = grids(*sites.grid(), &self.origins)?;
        let mut records = blank_records(&grids);
        records[0][0] = sites.rows() as u32;

        records.resize(self.records.rows(), [0; Extents::WORDS]);

        // SAFETY: the records have this size, and the replayer checked that the input is the device's, has rows,
        // and fits the recording's types and bounds. Only this recording has the memory that the work writes.
        unsafe {
            device.upload_into(&records, &self.records)?;
            [sites.coords(), features]
                .into_iter()
                .zip(&self.inputs)
                .try_for_each(|(given, room)| device.copy_into(given, room))?;
            self.replay.run()?;
        }
        meanwhile();
        device.download_into(&self.records, bytemuck::cast_slice_mut(&mut records))?;
        let rows = Vec::from_iter(records[..grids.len()].iter().map(|record| record[0] as usize));
        if rows.iter().zip(&self.bounds.levels).any(|(&rows, bound)| rows > bound.most_rows) {
            return Ok(None);
        }

        let mut levels = vec![None; rows.len()];
        levels[0] = Some(sites.clone());
        let outputs =
            self.outputs.iter().map(|&Output { level, is_ordered, tensors: [ref coords, ref features] }| {
                let copy = |tensor: &Tensor| device.cast(&tensor.first_rows(rows[level]), tensor.dtype());
                let sites = match &mut levels[level] {
                    Some(sites) => sites,
                    none => {
                        // SAFETY: these are the rows that the level's operation wrote, and their true grid.
                        let made = unsafe { Sites::derive(copy(coords)?, grids[level], is_ordered, None) };
                        none.insert(made?)
                    }
                };
                Ok((sites.clone(), copy(features)?))
            });
        Ok(Some(Replayed { outputs: outputs.collect::<Result<_>>()?, rows }))
    }
}
