//! Each point's label. They come in any order, and are given back in the file's.

use std::{io, iter};

use sparsefold_io::Scalar;
use sparsefold_net::Network;

use super::{palette, report::Class, spool::Spool};

/// The label of a point that lies in no voxel.
pub const NO_LABEL: f32 = -1.0;
/// The points of one bin, which are put in order together.
const SEGMENT: u64 = 1 << 16;

pub struct Labels {
    /// The points that have each label.
    counts: Vec<u64>,
    /// The channels that are kept beside the label. A model that names its classes has none.
    channels: usize,
    /// Each point's place in its segment, its label and its channels, if they will be written.
    spool: Option<Spool>,
}

/// The number of a row's largest channel, or of the first of those.
pub fn label(row: &[f32]) -> usize {
    (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0)
}

impl Labels {
    pub fn new(network: &Network, are_written: bool) -> Self {
        let width = network.outputs()[0].channels;
        let channels = if network.classes().is_empty() { width } else { 0 };
        Self { counts: vec![0; width], channels, spool: are_written.then(|| Spool::new(2 + channels)) }
    }

    /// Gives the point with this number a row of the output, and that row's label.
    #[inline]
    pub fn push(&mut self, point: u64, label: usize, row: &[f32]) -> io::Result<()> {
        self.counts[label] += 1;
        let Some(spool) = &mut self.spool else { return Ok(()) };
        let values = iter::once(label as f32).chain(row[..self.channels].iter().copied());
        spool.push(
            (point / SEGMENT) as usize,
            iter::once((point % SEGMENT) as u32).chain(values.map(f32::to_bits)),
        )
    }

    /// The names and types of a point's values.
    pub fn fields(&self) -> Vec<(String, Scalar)> {
        let channels = (0..self.channels).map(|channel| (format!("channel{channel}"), Scalar::F32));
        iter::once(("label".into(), Scalar::I32)).chain(channels).collect()
    }

    /// A function that fills in a point's values. It is fast for points in order.
    pub fn reader(&self) -> impl FnMut(u64, &mut [f32]) -> io::Result<()> {
        let (width, mut loaded, mut values) = (1 + self.channels, None, Vec::new());
        move |point, found| {
            let segment = (point / SEGMENT) as usize;
            if loaded.replace(segment) != Some(segment) {
                values.clear();
                let load = |record: &[u32]| {
                    let start = record[0] as usize * width;
                    values.resize(values.len().max(start + width), None);
                    let row = values[start..].iter_mut().zip(&record[1..]);
                    row.for_each(|(value, &bits)| *value = Some(f32::from_bits(bits)));
                    Ok(())
                };
                self.spool.as_ref().map_or(Ok(()), |spool| spool.for_each(segment, load))?;
            }
            let start = (point % SEGMENT) as usize * width;
            for (at, value) in found.iter_mut().enumerate() {
                *value = values.get(start + at).copied().flatten().unwrap_or(if at == 0 {
                    NO_LABEL
                } else {
                    f32::NAN
                });
            }
            Ok(())
        }
    }

    /// Whether a file or a table of classes will show them.
    pub fn are_wanted(&self) -> bool {
        self.spool.is_some() || self.channels == 0
    }

    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    pub fn classes(&self, names: &[String]) -> Vec<Class> {
        let class = |(label, name): (usize, &String)| Class {
            name: name.clone(),
            color: palette::color_name(label),
            points: self.counts[label],
        };
        names.iter().enumerate().map(class).collect()
    }
}
