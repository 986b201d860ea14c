//! A voxeliser's cells, continued without end.

/// Where cells lie on one axis.
///
/// Near the origin, a point gets its cell and its voxel's features from the same `f32` arithmetic as on a device, so
/// that tiles agree with one pass to the bit. Farther out `f32` would blur a voxel. There the cell comes from `f64`,
/// and the point is measured from that cell's own corner.
#[derive(Clone, Copy)]
pub struct Lattice {
    low: f32,
    size: f32,
    /// The first cell that is near, and the first after those.
    near: [i64; 2],
}

/// Within so many cells of the origin, `f32` resolves a thousandth of one.
const NEAR: i64 = 1 << 14;

impl Lattice {
    pub fn new(low: f32, size: f32) -> Self {
        let origin = (-low / size) as i64;
        let near = if (-NEAR..NEAR).contains(&origin) { [origin - NEAR, origin + NEAR] } else { [0; 2] };
        Self { low, size, near }
    }

    #[inline]
    pub fn is_near(&self, cell: i64) -> bool {
        (self.near[0]..self.near[1]).contains(&cell)
    }

    /// It never falls as the position rises.
    #[inline]
    pub fn cell(&self, position: f64) -> i64 {
        match floor((position - f64::from(self.low)) / f64::from(self.size)) {
            cell if self.is_near(cell) => {
                floor(((position as f32 - self.low) / self.size).into()).clamp(self.near[0], self.near[1] - 1)
            }
            cell => cell,
        }
    }

    /// What is taken from the positions in a cell before they are rounded to `f32`.
    #[inline]
    pub fn base(&self, cell: i64) -> f64 {
        if self.is_near(cell) { 0.0 } else { f64::from(self.low) + cell as f64 * f64::from(self.size) }
    }

    /// The place in its cell, from 0 to 1, of a position from which the base has been taken.
    pub fn offset(&self, cell: i64, position: f32) -> f32 {
        if self.is_near(cell) {
            (position - self.low) / self.size - cell as f32
        } else {
            position / self.size
        }
    }
}

/// Unlike `f64::floor`, this needs no call on processors that lack a rounding instruction.
#[inline]
fn floor(value: f64) -> i64 {
    let whole = value as i64;
    whole.saturating_sub((whole as f64 > value).into())
}
