//! Convolutions in `i8`.
//!
//! A model keeps its float weights. Calibration adds a *scale* to some values, which is what 1 stands for when
//! they are held in `i8`, and marks the convolutions that multiply integers. Their weights are rounded when
//! the model is fused, after batch norm has been folded, with a scale for each output channel.

mod calibrate;
mod histogram;
mod rewrite;

pub use calibrate::{Int8Layer, Int8Report};
pub(crate) use rewrite::{SPARE_STEPS, rewrite};

/// The largest magnitude that a scale is chosen for. It is the same on both sides of zero.
const LARGEST: f32 = 127.0;
