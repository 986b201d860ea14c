//! What a user must know before trusting a run's labels.

use anyhow::{Result, bail};

use super::{Outcome, engine::Engine};
use crate::scan::{Scan, VoxelOptions};

const GIVE_ORIGIN: &str = "give the sensor's position with --origin X,Y,Z";

/// A sentence for each cause of missing or doubtful labels. It is an error if no point has one.
pub fn of(
    scan: &Scan,
    engine: &Engine<'_>,
    outcome: &Outcome,
    options: &VoxelOptions,
) -> Result<Vec<String>> {
    let (Scan { summary, withheld, frame, method, .. }, header) = (scan, scan.file.header());
    let (Outcome { outside, capped, unfamiliar, .. }, points) = (outcome, summary.kept);
    let (cap, range) = (method.voxelizer().max_voxels(), range(scan));
    let remedy = match (&scan.range, &engine.locality) {
        (None, Err(why)) => {
            format!("; the scan is not tiled, because {why}, so change --range or {GIVE_ORIGIN}")
        }
        _ => "; widen --range".into(),
    };
    if points > 0 && *outside == points {
        let bounds = summary.bounds.map(corners).unwrap_or_default();
        bail!("no point lies within the range {range}, since the scan spans {bounds}{remedy}");
    }
    if points > 0 && outcome.voxels == 0 {
        bail!("no point was labelled, because the model's cap of voxels is {cap}; give --range to lift it");
    }

    let dropped = summary.points - points - withheld;
    let is_guessed = !options.has_origin() && frame.origin != [0.0; 3];
    let depends_on_origin = engine.locality.is_err() || (0..3).any(|axis| method.reads_position(axis));
    let has_unknown_units = header.crs.is_some() && header.units == [None; 3];
    let warnings = [
        (summary.points == 0, "the scan has no points".into()),
        (
            is_guessed && depends_on_origin,
            format!(
                "the scan lies far from zero, so its median {:?} was taken as the origin, on which the labels depend; \
                 {GIVE_ORIGIN}",
                frame.origin
            ),
        ),
        (
            has_unknown_units,
            "the units of the scan's reference system are not known, so metres were taken; state them with --units".into(),
        ),
        (*withheld > 0, format!("{withheld} points have no label, because the file marks them as withheld")),
        (dropped > 0, format!("{dropped} points have no label, because their position or a field is not finite")),
        (*outside > 0, format!("{outside} of {points} points have no label, because they lie outside the range {range}{remedy}")),
        (
            *capped > 0,
            format!(
                "{capped} of {points} points lie within the range but have no label, because the model keeps at most \
                 {cap} voxels; give --range to lift that cap"
            ),
        ),
        (
            *unfamiliar > 0,
            format!(
                "{unfamiliar} of {points} points lie beyond the model's own range {range} in a coordinate that it reads, \
                 so their labels are doubtful; {GIVE_ORIGIN}"
            ),
        ),
    ];
    Ok(warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect())
}

/// The box that was given, or else the voxeliser's, in the scan's coordinates.
fn range(scan: &Scan) -> String {
    let voxelizer = scan.method.voxelizer();
    let mut own = [[0.0; 3]; 2];
    for (axis, &cells) in voxelizer.grid().shape().iter().rev().take(3).enumerate() {
        let (low, size) = (voxelizer.low()[axis], voxelizer.size()[axis]);
        (own[0][axis], own[1][axis]) = (low.into(), (low + size * cells as f32).into());
    }
    corners(scan.range.unwrap_or(own).map(|corner| scan.frame.in_scan(corner)))
}

/// A box as `--range` takes it.
fn corners(corners: [[f64; 3]; 2]) -> String {
    Vec::from_iter(corners.as_flattened().iter().map(|at| ((at * 1e3).round() / 1e3).to_string())).join(",")
}
