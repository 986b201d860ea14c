//! The layer tables of three published backbones.

use std::{fmt, str::FromStr};

use sparsefold::{Error, Result, Window};

use crate::{
    Node,
    seeded::{Ending, Seeded},
};

/// A built-in network for three-dimensional sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// The backbone of SECOND (Yan et al. 2018): 12 convolutions. It needs at least 25 cells of height.
    Second,
    /// The backbone of CenterPoint (Yin et al. 2021): 21 convolutions. It needs the same height.
    CenterPoint,
    /// A sparse U-Net (Choy et al. 2019) with Pointcept's widths and depths, which gives 20 scores for
    /// each input row. Its grid's extents should be multiples of 16.
    UNet,
}

impl Architecture {
    /// Every built-in network.
    pub const ALL: &[Self] = &[Self::Second, Self::CenterPoint, Self::UNet];

    /// `second`, `centerpoint` or `unet`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::CenterPoint => "centerpoint",
            Self::UNet => "unet",
        }
    }

    pub(crate) fn build(self, builder: &mut Seeded) -> Result<Node> {
        match self {
            Self::Second => detector(builder, [16, 32, 64, 64], 1, plain),
            Self::CenterPoint => detector(builder, [16, 32, 64, 128], 2, residual),
            Self::UNet => unet(builder),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || format!("there is no network named {name:?}; use second, centerpoint or unet");
        Self::ALL.iter().copied().find(|known| known.name() == name).ok_or_else(|| Error::Invalid(unknown()))
    }
}

fn window(kernel: [u32; 3], stride: [u32; 3], padding: [u32; 3]) -> Result<Window> {
    Window::new(&kernel)?.with_stride(&stride)?.with_padding(&padding)
}

/// Appends a named block that keeps its input's sites and writes the given channels.
type Block = fn(&mut Seeded, String, Node, usize) -> Result<Node>;

fn plain(builder: &mut Seeded, name: String, x: Node, channels: usize) -> Result<Node> {
    builder.submanifold(name, x, 3, channels, Ending::Relu)
}

fn residual(builder: &mut Seeded, name: String, x: Node, channels: usize) -> Result<Node> {
    let branch = plain(builder, format!("{name}.first"), x, channels)?;
    let mut shortcut = x;
    if x.channels != channels {
        shortcut = builder.submanifold(format!("{name}.project"), x, 1, channels, Ending::Linear)?;
    }
    builder.submanifold(format!("{name}.second"), branch, 3, channels, Ending::AddThenRelu(shortcut))
}

fn detector(builder: &mut Seeded, widths: [usize; 4], first_depth: usize, block: Block) -> Result<Node> {
    let mut x = plain(builder, "stem".into(), builder.input(), widths[0])?;
    for (level, width) in widths.into_iter().enumerate() {
        if level > 0 {
            let window = window([3; 3], [2; 3], [u32::from(level < 3), 1, 1])?;
            x = builder.strided(format!("down{level}"), x, window, width)?;
        }
        for number in 0..if level == 0 { first_depth } else { 2 } {
            x = block(builder, format!("level{level}.{number}"), x, width)?;
        }
    }
    builder.strided("out".into(), x, window([3, 1, 1], [2, 1, 1], [0; 3])?, 128)
}

fn unet(builder: &mut Seeded) -> Result<Node> {
    /// For each step down: the width below it, the blocks there, and the width on the way back up.
    const STEPS: [(usize, usize, usize); 4] = [(32, 2, 96), (64, 3, 96), (128, 4, 128), (256, 6, 256)];
    let halving = window([2; 3], [2; 3], [0; 3])?;
    let mut x = builder.submanifold("stem".into(), builder.input(), 5, 32, Ending::Relu)?;
    let mut skips = Vec::new();
    for (level, (width, depth, up_width)) in STEPS.into_iter().enumerate() {
        skips.push((level, x, up_width));
        x = builder.strided(format!("down{level}"), x, halving, width)?;
        for number in 0..depth {
            x = residual(builder, format!("level{}.{number}", level + 1), x, width)?;
        }
    }
    for (level, skip, width) in skips.into_iter().rev() {
        x = builder.inverse(format!("up{level}"), x, &halving, width)?;
        x = builder.concatenate(format!("skip{level}"), x, skip);
        for number in 0..2 {
            x = residual(builder, format!("merge{level}.{number}"), x, width)?;
        }
    }
    builder.submanifold("head".into(), x, 1, 20, Ending::Linear)
}
