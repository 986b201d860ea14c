//! A pipeline on a GPU: a few launches that read the caller's memory, and then one recording of all the rest.

use std::sync::Arc;

use sparsefold_core::{
    Call, DType, Extents, NewSites, Op, Replay, Result, Role, Sites, Tape, Tensor,
    ops::{Definition, Inputs, voxelize::Voxelize},
};
use sparsefold_gpu::Edge;

use super::{Blueprint, Destination, Form, Pipeline, Scan};
use crate::{
    Device, Encoding,
    replay::{
        Bounds, RowBound, USUAL_HEADROOM,
        levels::{blank_records, grids, level_of, start_taping},
    },
};

pub(super) struct Recorded {
    replay: Box<dyn Replay>,
    /// One for each level, and a last whose first word says that the caller counted too many rows.
    records: Tensor,
    /// The points and the table of their fields, or else the coords and the features.
    inputs: [Tensor; 2],
}

impl Recorded {
    /// `usual_rows` are those of a typical scan's levels.
    pub(super) fn new(
        device: &Device,
        tape: Arc<dyn Tape>,
        blueprint: &Blueprint,
        usual_rows: &[usize],
    ) -> Result<(Self, Destination)> {
        let Blueprint { form, bound, work, .. } = blueprint;
        let (grid, most_voxels, is_cap) = match *form {
            Form::Points { most_points, encoding: Encoding { voxelizer, grid, .. }, .. } => (
                grid,
                voxelizer.max_voxels().min(most_points).clamp(1, *bound),
                voxelizer.max_voxels() <= *bound,
            ),
            Form::Voxels { grid, .. } => (grid, *bound, false),
        };
        let level = |(level, &rows): (usize, &usize)| RowBound {
            most_rows: if level == 0 { most_voxels } else { *bound },
            usual_rows: if rows == 0 { bound / USUAL_HEADROOM } else { rows },
        };
        let levels = Vec::from_iter(usual_rows.iter().enumerate().map(level));
        let bounds = Arc::new(Bounds {
            policy: device.context().policy().clone(),
            dtype: DType::F32,
            columns: 0,
            grid,
            levels,
            is_exact: true,
        });
        let records = device.zeros(DType::I32, &[usual_rows.len() + 1, Extents::WORDS])?;
        let (taping, levels, first) = start_taping(device, &tape, &bounds, &records)?;

        let placeholder = |dtype, shape: [usize; 2]| taping.context().allocate(Role::Output, dtype, &shape);
        let (inputs, coords, features, point_voxels) = match *form {
            Form::Points { ref layout, most_points, ref encoding } => {
                let points = placeholder(DType::F32, [most_points, layout.fields().len()])?;
                let [coords, features, ids] = record_encoding(
                    &taping,
                    encoding,
                    &device.feature_table(&encoding.features)?,
                    &points,
                    &first,
                )?;
                ([points, device.field_table(layout)?], coords, features, Some(ids))
            }
            Form::Voxels { dtype, channels, .. } => {
                let (coords, features) = (
                    placeholder(DType::I32, [*bound, 1 + grid.axes()])?,
                    placeholder(dtype, [*bound, channels])?,
                );
                ([coords.share(), features.share()], coords, features, None)
            }
        };
        // SAFETY: each bound has a record, and nothing is claimed about the order.
        let results = work(&taping, &unsafe { Sites::derive(coords, grid, false, Some(first))? }, &features)?;

        let word = |level: usize| level * Extents::WORDS;
        let most_rows = |level: usize| bounds.levels.get(level).map_or(0, |bound| bound.most_rows);
        let flag = |level| if level == 0 && is_cap { Pipeline::CAPPED } else { Pipeline::OVERFLOWED };
        let output_levels = results.iter().map(|(sites, _)| level_of(sites)).collect::<Result<Vec<_>>>()?;
        let counted = (Pipeline::INPUT_ROWS..).zip([0].into_iter().chain(output_levels));
        let rules = (0..records.rows()).map(|level| (flag(level), level)).chain(counted);
        let rules = &device.table_of(rules.map(|(count, level)| [count, word(level), most_rows(level)]))?;
        let counts = device.zeros(DType::I32, &[Pipeline::OUTPUT_ROWS + results.len()])?;

        let blank = blank_records(&grids(grid, &levels.take_origins())?);
        let written = results.iter().flat_map(|(sites, features)| [sites.coords(), features]);
        let written = Vec::from_iter(written.chain(&point_voxels));
        // SAFETY: the rules name words of the records and of the counts. This is the device's own context, any
        // placeholders among the tensors are this tape's, and nothing else has the records yet.
        let (replay, tensors) = unsafe {
            taping.run_edge(&Edge::Summarize {
                records: &records,
                rules,
                flags: Pipeline::INPUT_ROWS,
                counts: &counts,
            })?;
            device.upload_into(&blank, &records.first_rows(blank.len()))?;
            tape.finish(device.context(), &inputs.each_ref(), &written)?
        };
        let mut tensors = tensors.into_iter();
        let mut next = || tensors.next().expect("a tape returns every tensor");
        let inputs = [next(), next()];
        let outputs = results
            .iter()
            .map(|(sites, _)| Ok((Sites::new(next(), *sites.grid())?, next())))
            .collect::<Result<_>>()?;
        Ok((
            Self { replay, records, inputs },
            Destination { outputs, point_voxels: point_voxels.map(|_| next()), counts },
        ))
    }

    /// # Safety
    ///
    /// The scan must fit the blueprint, and only this stream may use the destination.
    pub(super) unsafe fn queue(&self, device: &Device, scan: Scan<'_>, live: Option<&Tensor>) -> Result<()> {
        let Self { replay, records, inputs } = self;
        let excess_at = (records.rows() - 1) * Extents::WORDS;
        // SAFETY: the inputs have room for the scan, and only this pipeline has them and the records.
        unsafe {
            let rows_at = match scan {
                // The voxeliser counts the first level, so the number of points goes to a word that nothing reads.
                Scan::Points(bytes) => {
                    device.run_edge(&Edge::UnpackPoints {
                        bytes,
                        live,
                        fields: &inputs[1],
                        points: &inputs[0],
                    })?;
                    excess_at + 1
                }
                Scan::Voxels(parts) => {
                    parts
                        .into_iter()
                        .zip(inputs)
                        .try_for_each(|(given, room)| device.copy_into(given, room))?;
                    0
                }
            };
            device.run_edge(&Edge::CountRows { given: scan.rows(), live, rows_at, excess_at, records })?;
            replay.run()
        }
    }
}

/// Records the making of the first level, and returns its coords, its features and each point's voxel.
fn record_encoding(
    taping: &Device,
    encoding: &Encoding,
    recipe: &Tensor,
    points: &Tensor,
    extents: &Extents,
) -> Result<[Tensor; 3]> {
    let (voxelizer, context, tensors) = (&encoding.voxelizer, taping.context(), [Some(points)]);
    let (op, inputs) = (Op::from(Voxelize(*voxelizer)), Inputs::new(&tensors));
    let (mut outputs, new) =
        (op.check(&inputs)?, NewSites { grid: op.grid(&[])?, extents: Some(extents.clone()) });
    let features =
        context.allocate(Role::Output, DType::F32, &[extents.most_rows, encoding.features.len()])?;
    // SAFETY: the inputs were checked, a direct run has checked the recipe, and the bound is within the voxeliser's cap.
    unsafe {
        taping.operations().run(
            &op,
            &Call { new_sites: Some(&new), ..Call::new(context, inputs) },
            &mut outputs,
        )?;
        let [_, means, counts, ids, coords] =
            outputs.into_slots().map(|output| output.expect("the voxeliser returns all five"));
        let sites = &Sites::derive(coords.share(), new.grid, false, new.extents)?;
        taping.run_edge(&Edge::MakeFeatures {
            voxelizer,
            sites,
            means: &means,
            counts: &counts,
            recipe,
            features: &features,
        })?;
        Ok([coords, features, ids])
    }
}
