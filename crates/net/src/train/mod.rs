//! Training: a forward pass that keeps what the gradients need, and a backward pass.
//!
//! A [`TrainingGraph`] owns no weights. It reads the tensors that each pass is given, which are a [`Trainer`]'s own or
//! those of a PyTorch model.

mod backward;
mod forward;
mod graph;
mod replay;
mod trainer;

pub use self::{
    forward::{Activations, Wanted},
    graph::{Statistics, TrainingGraph},
    trainer::{NetworkGradients, Trainer},
};
