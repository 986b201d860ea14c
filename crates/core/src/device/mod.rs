//! How devices are named, where their work runs, and what each must do.

mod context;
mod info;
mod operations;
mod tape;

pub use context::{ExecutionContext, Stream};
pub use info::{BackendKind, DeviceClass, DeviceId, DeviceInfo, DeviceKind, Identity, Selector};
pub use operations::{Call, NewSites, Operations, Planner, Transfer};
pub use tape::{Extents, Placeholder, Port, Replay, Room, Script, Tape};
