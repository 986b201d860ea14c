//! The options that say how a scan becomes voxels.

use std::array;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sparsefold::Voxelizer;
use sparsefold_io::{Header, Summary};

use super::Frame;
use crate::reading::FileOptions;

#[derive(Args)]
pub struct VoxelOptions {
    /// A voxel's size in metres: one value, or X,Y,Z [default: the network's]
    #[arg(
        long,
        value_name = "SIZE",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    voxel_size: Option<Vec<f32>>,
    /// The box of points to keep: XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX [default: all, or the network's own box]
    #[arg(
        long,
        value_name = "BOX",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    range: Option<Vec<f64>>,
    /// The place that the network sees as 0,0,0 [default: 0,0,0, or the middle of a scan far from there]
    #[arg(
        long,
        value_name = "X,Y,Z",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    origin: Option<Vec<f64>>,
    /// The fields that follow x, y and z into the network [default: intensity, ring and unnamed columns]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Voxels")]
    fields: Option<Vec<String>>,
    #[command(flatten)]
    pub(super) files: FileOptions,
}

/// The lowest and the highest x, y and z, as seen from the origin.
pub type Range = [[f32; 3]; 2];

impl VoxelOptions {
    pub fn are_given(&self) -> bool {
        self.voxel_size.is_some() || self.range.is_some()
    }

    pub fn has_origin(&self) -> bool {
        self.origin.is_some()
    }

    fn size(&self) -> Result<Option<[f32; 3]>> {
        Ok(match self.voxel_size.as_deref() {
            None => None,
            Some(&[size]) => Some([size; 3]),
            Some(&[x, y, z]) => Some([x, y, z]),
            Some(size) => bail!("--voxel-size is {size:?}; give one value, or X,Y,Z"),
        })
    }

    /// The corners of the box that was given, in the network's frame.
    pub(super) fn range(&self, frame: &Frame) -> Result<Option<[[f64; 3]; 2]>> {
        Ok(match self.range.as_deref() {
            None => None,
            Some(&[x0, y0, z0, x1, y1, z1]) if x0 < x1 && y0 < y1 && z0 < z1 => {
                Some([[x0, y0, z0], [x1, y1, z1]].map(|corner| frame.seen(corner)))
            }
            Some(range) => {
                bail!("--range is {range:?}; give XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX, each MIN below its MAX")
            }
        })
    }

    /// In the scan's units, of which `metres` gives the lengths.
    pub(super) fn origin(&self, summary: &Summary, metres: [f64; 3]) -> Result<[f64; 3]> {
        // Past this, `f32` no longer tells millimetres apart.
        const FAR: f64 = 16384.0;
        match self.origin.as_deref() {
            None => {
                let middle = [0, 1, 2].map(|axis| (summary.quantile(axis, 0.5) * metres[axis]).round());
                let is_far = middle.iter().any(|at| at.abs() > FAR);
                Ok(array::from_fn(|axis| if is_far { middle[axis] / metres[axis] } else { 0.0 }))
            }
            Some(&[x, y, z]) if (x + y + z).is_finite() => Ok([x, y, z]),
            Some(origin) => bail!("--origin is {origin:?}; give X,Y,Z"),
        }
    }

    /// The numbers of the fields that the network gets. A model says how many it `needs`.
    pub(super) fn fields(&self, header: &Header, needs: Option<usize>) -> Result<Vec<usize>> {
        let known = Vec::from_iter(header.fields.iter().map(|field| &*field.name));
        let listed = known.join(", ");
        let listed = if known.is_empty() { "only x, y and z" } else { &listed };
        let find = |name: &str| known.iter().position(|own| own.eq_ignore_ascii_case(name));
        let mut fields: Vec<_> = match &self.fields {
            Some(names) => {
                let find = |name: &String| {
                    find(name).with_context(|| format!("--fields names {name}, and the scan has {listed}"))
                };
                names.iter().filter(|name| !name.is_empty()).map(find).collect::<Result<_>>()?
            }
            None => header.usual_fields(),
        };
        if let Some(needs) = needs {
            ensure!(
                fields.len() == needs || fields.len() > needs && self.fields.is_none(),
                "the model takes {needs} fields after x, y and z, and the scan has {listed}; name them with --fields"
            );
            fields.truncate(needs);
        }
        Ok(fields)
    }

    /// Voxels of the size and in the range that were given, or else of these. With no range, they hold `bounds`.
    pub(super) fn voxelizer(
        &self,
        frame: &Frame,
        bounds: [[f64; 3]; 2],
        size: Option<[f32; 3]>,
        range: Option<Range>,
    ) -> Result<Voxelizer> {
        let size =
            self.size()?.or(size).context("the model was exported with no voxeliser; give --voxel-size")?;
        let rounded = |corners: [[f64; 3]; 2]| corners.map(|corner| corner.map(|at| at as f32));
        let [low, high] = match (self.range(frame)?.map(rounded), range) {
            (Some([low, high]), _) => [low, array::from_fn(|axis| cover(low[axis], high[axis], size[axis]))],
            (None, Some(range)) => range,
            (None, None) => {
                let [low, high] = rounded(bounds.map(|corner| frame.seen(corner)));
                [low, array::from_fn(|axis| high[axis].next_up() + 2.0 * size[axis])]
            }
        };
        Voxelizer::new(&size, &low, &high).context("check --voxel-size and --range")
    }
}

/// The end of the fewest cells that cover a range. A voxeliser rounds to the nearest number, as spconv's does.
fn cover(low: f32, high: f32, size: f32) -> f32 {
    // The rounding of a range that holds a whole number of cells does not add one.
    let slack = 4.0 * f32::EPSILON * low.abs().max(high.abs());
    low + ((high - low - slack) / size).ceil().max(1.0) * size
}
