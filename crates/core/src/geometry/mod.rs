//! Where rows lie, and which of them a layer joins.

mod derived;
mod grid;
mod points;
mod rulebook;
mod sites;
mod voxelizer;
mod window;

pub use derived::Derived;
pub use grid::{Grid, MAX_AXES};
pub use points::{FieldKind, PointField, PointLayout, VoxelFeature};
pub use rulebook::{Map, Rulebook};
pub use sites::{MAX_ROWS, Sites};
pub use voxelizer::{Voxelizer, Voxels};
pub use window::{Axis, MAX_OFFSETS, Rule, Taps, Window};
