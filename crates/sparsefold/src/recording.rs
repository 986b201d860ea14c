//! One recording of a network's work, for any input within its bounds.
//!
//! A *level* is one set of sites: level 0 is the input's, and each strided or transposed layer makes the next.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold_core::{
    DType, Extents, Grid, Replay, Result, Role, Rule, Sites, Stream, Tensor, Window, invalid, require,
};

use crate::{
    Device,
    replayer::{Bounds, Sparse, Work},
};

/// What a device does about new sites within a [`Replayer`](crate::Replayer).
pub(crate) enum Levels {
    Counted(Counts),
    Taped(TapedLevels),
}

/// The rows of each level in an ordinary run.
pub(crate) struct Counts {
    pub(crate) rows: Mutex<Vec<usize>>,
    pub(crate) limit: Option<usize>,
}

impl Counts {
    pub(crate) fn note(&self, rows: usize) -> Result<()> {
        let (limit, mut levels) = (self.limit.unwrap_or(usize::MAX), self.rows.lock());
        let place = if levels.is_empty() { "the input" } else { "a layer's output" };
        require!(
            rows <= limit,
            "{place} has {rows} rows, and the bound is fixed at {limit}; raise it, or thin the scan"
        );
        levels.push(rows);
        Ok(())
    }
}

/// The levels of a recording, as they are made.
pub(crate) struct TapedLevels {
    bounds: Arc<Bounds>,
    records: Arc<Tensor>,
    origins: Mutex<Vec<Origin>>,
}

/// How a level's grid follows from an earlier one's.
struct Origin {
    source: usize,
    window: Window,
    rule: Rule,
    /// The cells on each axis beyond what the window gives: a transposed layer's output padding.
    margin: Vec<i64>,
}

impl Origin {
    fn plain_grid(&self, source: &Grid) -> Result<Grid> {
        match self.rule {
            Rule::Strided => self.window.strided_grid(source),
            Rule::Transposed => self.window.transposed_grid(source),
        }
    }

    fn grid(&self, source: &Grid) -> Result<Grid> {
        let plain = self.plain_grid(source)?;
        let extents =
            plain.shape().iter().zip(&self.margin).map(|(&extent, margin)| i64::from(extent) + margin);
        Grid::new(plain.batch(), &Vec::from_iter(extents.map(|extent| extent.try_into().unwrap_or(0))))
    }
}

fn level_of(sites: &Sites) -> Result<usize> {
    let extents = sites
        .extents()
        .ok_or_else(|| invalid!("recorded work may use only sites that come from its input"))?;
    Ok(extents.record)
}

impl TapedLevels {
    fn sites(&self, device: &Device, level: usize, grid: Grid) -> Result<Sites> {
        let bound =
            self.bounds.levels.get(level).ok_or_else(|| invalid!("the work changed between two runs"))?;
        let rows = bound.most_rows.min(if level == 0 { usize::MAX } else { grid.cells() as usize });
        let coords = device.context().allocate(Role::Rulebook, DType::I32, &[rows, 1 + grid.axes()])?;
        let extents = Extents { records: self.records.clone(), record: level, usual_rows: bound.usual_rows };
        // SAFETY: each bound has a record, and every level but the input is filled by `reach_onto`, in order.
        unsafe { Sites::bounded(coords, grid, level > 0, extents) }
    }

    /// The sites of the next level, whose coords are yet to be filled.
    pub(crate) fn next(
        &self,
        device: &Device,
        sources: &Sites,
        window: &Window,
        rule: Rule,
        grid: Grid,
    ) -> Result<Sites> {
        let mut origin = Origin { source: level_of(sources)?, window: *window, rule, margin: Vec::new() };
        let plain = origin.plain_grid(sources.grid())?;
        origin.margin.extend(
            grid.shape()
                .iter()
                .zip(plain.shape())
                .map(|(&given, &plain)| i64::from(given) - i64::from(plain)),
        );
        let mut origins = self.origins.lock();
        origins.push(origin);
        self.sites(device, origins.len(), grid)
    }
}

pub(crate) struct Recording {
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) stream: Stream,
    replay: Box<dyn Replay>,
    records: Tensor,
    origins: Vec<Origin>,
    /// The coords and the features.
    inputs: [Tensor; 2],
    /// Each output's level, coords and features.
    outputs: Vec<(usize, [Tensor; 2])>,
}

impl Recording {
    /// Records `work` for inputs like `features`, if the device has tapes.
    pub(crate) fn new(
        device: &Device,
        bounds: &Arc<Bounds>,
        features: &Tensor,
        work: Work<'_>,
    ) -> Result<Option<Self>> {
        let Some(tape) = device.operations().tape() else { return Ok(None) };
        let shape = [bounds.levels.len(), Extents::WORDS];
        let records = device.context().allocate(Role::Workspace, DType::I32, &shape)?;
        let shared = Arc::new(records.first_rows(shape[0]));
        let levels = TapedLevels { bounds: bounds.clone(), records: shared, origins: Mutex::default() };
        // SAFETY: the tape is the device's, and none of its placeholders outlives this function.
        let mut taping = device.with_context(unsafe { device.context().taping(tape.clone()) })?;
        let sites = levels.sites(&taping, 0, bounds.grid)?;
        let features =
            taping.context().allocate(Role::Output, features.dtype(), &[sites.rows(), features.columns()])?;
        taping.levels = Some(Arc::new(Levels::Taped(levels)));
        let results = work(&taping, &sites, &features)?;

        let written = Vec::from_iter(results.iter().flat_map(|(sites, features)| [sites.coords(), features]));
        // SAFETY: this is the device's own context.
        let (replay, tensors) =
            unsafe { tape.finish(device.context(), &[sites.coords(), &features], &written)? };
        let mut tensors = tensors.into_iter();
        let mut pair = || [(); 2].map(|()| tensors.next().expect("a tape returns every tensor"));
        let inputs = pair();
        let outputs =
            results.iter().map(|(sites, _)| Ok((level_of(sites)?, pair()))).collect::<Result<_>>()?;
        let Some(Levels::Taped(levels)) = taping.levels.as_deref() else {
            unreachable!("they were set above")
        };
        let origins = std::mem::take(&mut *levels.origins.lock());
        let (bounds, stream) = (bounds.clone(), device.context().stream());
        Ok(Some(Self { bounds, stream, replay, records, origins, inputs, outputs }))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.replay.bytes() + self.records.bytes()
    }

    /// Replays the work on an input within the bounds, on the recording's stream. There is no result if a later
    /// level outgrew its bound.
    pub(crate) fn run(
        &mut self,
        device: &Device,
        sites: &Sites,
        features: &Tensor,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Option<Vec<Sparse>>> {
        let mut grids = vec![*sites.grid()];
        for origin in &self.origins {
            grids.push(origin.grid(&grids[origin.source])?);
        }
        let mut records = vec![[0u32; Extents::WORDS]; self.records.rows()];
        for (record, grid) in records.iter_mut().zip(&grids) {
            record[1] = grid.batch();
            record[2..][..grid.axes()].copy_from_slice(grid.shape());
        }
        records[0][0] = sites.rows() as u32;

        let (operations, context) = (device.operations(), device.context());
        // SAFETY: the records have this size, and the replayer checked that the input is the device's, has rows,
        // and fits the recording's types and bounds.
        unsafe {
            operations.upload(context, bytemuck::cast_slice(&records), &mut self.records)?;
            operations.paste(
                context,
                sites.coords(),
                [0, 0],
                &mut self.inputs[0].first_rows(sites.rows()),
            )?;
            operations.paste(context, features, [0, 0], &mut self.inputs[1].first_rows(sites.rows()))?;
            self.replay.run()?;
            meanwhile();
            operations.download(context, &self.records, bytemuck::cast_slice_mut(&mut records))?;
        }
        let rows = Vec::from_iter(records.iter().map(|record| record[0] as usize));
        if rows.iter().zip(&self.bounds.levels).any(|(&rows, bound)| rows > bound.most_rows) {
            return Ok(None);
        }

        let mut levels = vec![None; rows.len()];
        levels[0] = Some(sites.clone());
        let outputs = self.outputs.iter().map(|&(level, [ref coords, ref features])| {
            let copy = |tensor: &Tensor| device.cast(&tensor.first_rows(rows[level]), tensor.dtype());
            let sites = match &mut levels[level] {
                Some(sites) => sites,
                // SAFETY: these are the rows that `reach_onto` wrote, and their true grid.
                none => none.insert(unsafe { Sites::ordered(copy(coords)?, grids[level])? }),
            };
            Ok((sites.clone(), copy(features)?))
        });
        outputs.collect::<Result<_>>().map(Some)
    }
}
