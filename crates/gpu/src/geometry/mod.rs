//! What is derived from sites and maps, on the device and at first use.

pub(crate) mod index;
pub(crate) mod map;
