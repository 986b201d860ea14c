//! How points lie in a sensor's memory, and how a voxel's points become a network's input.

use serde::{Deserialize, Serialize};

use crate::{MAX_CHANNELS, Result, require};

/// How a field's bytes are read. They are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// An unsigned integer of 1, 2 or 4 bytes.
    Unsigned,
    /// A signed one.
    Signed,
    /// A float of 4 or 8 bytes.
    Float,
}

/// One value within a point's record. It need not be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointField {
    /// The bytes before it.
    pub offset: usize,
    /// Its own bytes.
    pub size: usize,
    /// How they are read.
    pub kind: FieldKind,
}

/// Records of one size, and the field that gives each column of a point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointLayout {
    stride: usize,
    fields: Vec<PointField>,
}

impl PointLayout {
    /// Checks that every field lies within a record of `stride` bytes.
    pub fn new(stride: usize, fields: Vec<PointField>) -> Result<Self> {
        const MAX_STRIDE: usize = 1 << 20;
        require!(stride <= MAX_STRIDE, "the stride is {stride} bytes; the limit is {MAX_STRIDE}");
        let columns = fields.len();
        require!(
            (1..=MAX_CHANNELS).contains(&columns),
            "the points have {columns} columns; they need 1 to {MAX_CHANNELS}"
        );
        for (column, &PointField { offset, size, kind }) in fields.iter().enumerate() {
            let sizes: &[_] = if kind == FieldKind::Float { &[4, 8] } else { &[1, 2, 4] };
            require!(sizes.contains(&size), "field {column} has {size} bytes; it needs one of {sizes:?}");
            require!(
                offset.saturating_add(size) <= stride,
                "field {column} has {size} bytes at offset {offset}, and the stride is only {stride}"
            );
        }
        Ok(Self { stride, fields })
    }

    /// The bytes from one point to the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The field of each column.
    pub fn fields(&self) -> &[PointField] {
        &self.fields
    }
}

impl PointField {
    /// Its value in one record, rounded.
    pub fn read(&self, record: &[u8]) -> f32 {
        let bits =
            record[self.offset..][..self.size].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * self.size;
        match (self.kind, self.size) {
            (FieldKind::Unsigned, _) => bits as f32,
            (FieldKind::Signed, _) => ((bits << unused).cast_signed() >> unused) as f32,
            (FieldKind::Float, 4) => f32::from_bits(bits as u32),
            (FieldKind::Float, _) => f64::from_bits(bits) as f32,
        }
    }
}

/// How one channel of a network's input is made of a voxel. Model files spell it so.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VoxelFeature {
    /// The mean of one column of the kept points.
    Mean(u16),
    /// How far that mean lies from the voxel's centre, in voxels.
    Offset(u16),
    /// The number of kept points, as a share of the most that a voxel keeps.
    Count,
}

impl VoxelFeature {
    /// Its value in a voxel that keeps `count` of `max_points`. `place` gives their mean's place on an axis, from 0 to 1.
    pub fn value(self, means: &[f32], place: impl Fn(usize) -> f32, count: usize, max_points: usize) -> f32 {
        match self {
            Self::Mean(column) => means[usize::from(column)],
            Self::Offset(axis) => place(axis.into()) - 0.5,
            Self::Count => count as f32 / max_points as f32,
        }
    }
}
