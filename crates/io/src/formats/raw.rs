//! Scans that are nothing but little-endian values.
//!
//! With no header, any file parses. So what the caller has not stated is checked against the first values.

use std::fmt;

use crate::{
    Cause, OpenOptions, Reader, Scalar, error::reject, limits::MAX_COLUMNS, names, record::Record,
    scalar::Order, source::Source, stream::Stream,
};

#[derive(Clone, Copy, PartialEq)]
struct Layout {
    columns: usize,
    scalar: Scalar,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} columns of {}", self.columns, self.scalar)
    }
}

/// How badly a number of columns fits some values, and the least of that for any other number.
struct Misfit {
    own: f64,
    other: f64,
    /// The ratio between the two that is more than chance.
    margin: f64,
}

const USUAL_COLUMNS: std::ops::RangeInclusive<usize> = 3..=9;

pub fn open<'a>(source: Source<'a>, is_nuscenes: bool, options: &OpenOptions) -> Result<Stream<'a>, Cause> {
    let (stated, axes) = (&options.reader, options.axes.as_ref());
    let usual = &["x", "y", "z", "intensity", "ring"][..4 + usize::from(is_nuscenes)];
    let layout = Layout {
        columns: stated.columns.unwrap_or(usual.len()),
        scalar: stated.scalar.unwrap_or(Scalar::F32),
    };
    if !(3..=MAX_COLUMNS).contains(&layout.columns) {
        reject!("a point cannot have {} columns; it has from 3 to {MAX_COLUMNS}", layout.columns);
    }
    let (head, len) = (source.head(), source.remaining());
    if head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && stated.scalar.is_none()
    {
        reject!("it holds text, and a .bin file is binary; name it .txt");
    }
    let points = len / layout.len();
    if let Some(doubt) = layout.doubt(head, len, stated) {
        let others = [Scalar::F32, Scalar::F64, Scalar::F16]
            .into_iter()
            .flat_map(|scalar| USUAL_COLUMNS.map(move |columns| Layout { columns, scalar }));
        let likely = others.into_iter().find(|other| other.is_evident(head, len));
        let hint = likely.map_or_else(String::new, |likely| format!("; it looks like {likely}"));
        return Err(Cause::Layout(format!("as {layout}, {doubt}{hint}")));
    }

    let names = match layout.columns == usual.len() && axes.is_none() {
        true => usual.iter().map(|&name| name.into()).collect(),
        false => names::by_position(layout.columns, axes),
    };
    let mut record = Record::default();
    record.extend(names, layout.scalar, Order::Little)?;
    record.stream(source, points, axes)
}

impl Layout {
    fn len(self) -> u64 {
        (self.columns * self.scalar.len()) as u64
    }

    fn sample(self, head: &[u8]) -> Vec<f64> {
        let values = head.chunks_exact(self.scalar.len()).take(1 << 14);
        values.map(|bytes| self.scalar.decode(bytes, Order::Little)).collect()
    }

    /// A sign that a file of `len` bytes, which starts with `head`, has another layout.
    fn doubt(self, head: &[u8], len: u64, stated: &Reader) -> Option<String> {
        if !len.is_multiple_of(self.len()) {
            return Some(format!(
                "its {len} bytes are no whole number of points: it is truncated, or has another layout"
            ));
        }
        let sample = self.sample(head);
        let finite = || {
            sample.chunks_exact(self.columns).filter(|point| point[..3].iter().all(|value| value.is_finite()))
        };
        let is_common = |is_odd: fn(&&[f64]) -> bool| finite().filter(is_odd).count() > finite().count() / 10;
        let doubt = if stated.scalar.is_none() && is_common(|point| !point[..3].iter().all(is_a_length)) {
            "many of its coordinates are absurdly large or small, as with another value type"
        } else if stated.columns.is_some() {
            return None;
        } else if self.misfits(&sample).iter().any(|misfit| misfit.other * misfit.margin < misfit.own) {
            "its columns look as if each point had another number of columns"
        } else if is_common(|point| point.get(3).is_some_and(|&intensity| intensity < 0.0)) {
            "many of its intensities are negative, as with another number of columns"
        } else {
            return None;
        };
        Some(doubt.into())
    }

    /// Whether nothing speaks against this layout, and its columns fit far better than any others.
    fn is_evident(self, head: &[u8], len: u64) -> bool {
        self.doubt(head, len, &Reader { columns: Some(self.columns), ..Reader::default() }).is_none()
            && self.misfits(&self.sample(head)).iter().any(|misfit| misfit.own * misfit.margin < misfit.other)
    }

    /// How badly its columns fit the values, by two measures.
    ///
    /// One tells columns apart in a scan whose points are in order, and the other in one whose points are shuffled.
    fn misfits(self, sample: &[f64]) -> Vec<Misfit> {
        const LEAST_SAMPLE: usize = 256;
        if sample.len() < LEAST_SAMPLE {
            return Vec::new();
        }
        let compare = |misfit: &dyn Fn(usize) -> f64, margin: f64| {
            let others = USUAL_COLUMNS.filter(|period| period % self.columns != 0).map(misfit);
            Misfit { own: misfit(self.columns), other: others.fold(f64::INFINITY, f64::min), margin }
        };
        let ranks = ranks(sample);
        vec![
            compare(&|period| roughness(sample, period), 4.0),
            compare(&|period| spread(&ranks, period), 1.25),
        ]
    }
}

/// How much values differ from those one point later.
fn roughness(values: &[f64], columns: usize) -> f64 {
    values.iter().zip(&values[columns..]).map(|(a, b)| (a - b).abs()).filter(|step| step.is_finite()).sum()
}

/// How much values differ from the mean of their column.
fn spread(values: &[f64], columns: usize) -> f64 {
    let squares = |column: usize| {
        let own = values[column..].iter().step_by(columns);
        let mean = own.clone().sum::<f64>() / own.len() as f64;
        own.map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    (0..columns).map(squares).sum()
}

/// The number of smaller values for each, which makes columns of any scale comparable.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    values.iter().map(|value| sorted.partition_point(|other| other.total_cmp(value).is_lt()) as f64).collect()
}

/// Whether a coordinate could be a measurement in any usual unit, or the rounding error of one that is zero.
fn is_a_length(value: &f64) -> bool {
    *value == 0.0 || (1e-24..1e12).contains(&value.abs())
}
