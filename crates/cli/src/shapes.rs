//! Single layers of any shape, on voxels of any number, for the `--layers` of `tune` and `bench`.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, ensure};
use sparsefold::{DType, Device, Grid, Rulebook, Sites, Tensor, Window};
use sparsefold_net::Random;

/// A layer as `64x128/k3`, `64x128/k2/down` or `128x64/k2/up`.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Those that it reads, and those that it writes.
    pub channels: [usize; 2],
    pub kernel: u32,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Submanifold,
    /// With a stride of 2.
    Down,
    /// The inverse of that.
    Up,
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (channels, kernel, kind) = match text.split('/').collect::<Vec<_>>()[..] {
                [channels, kernel] => (channels, kernel, Kind::Submanifold),
                [channels, kernel, "down"] => (channels, kernel, Kind::Down),
                [channels, kernel, "up"] => (channels, kernel, Kind::Up),
                _ => return None,
            };
            let count = |text: &str| text.parse::<u16>().ok().filter(|&count| count > 0);
            let (input, output) = channels.split_once('x')?;
            let channels = [count(input)?, count(output)?].map(usize::from);
            Some(Self { channels, kernel: count(kernel.strip_prefix('k')?)?.into(), kind })
        };
        parse().context("a layer is written like 64x128/k3, 64x128/k2/down or 128x64/k2/up")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { channels: [input, output], kernel, kind } = self;
        let ending = match kind {
            Kind::Submanifold => "",
            Kind::Down => "/down",
            Kind::Up => "/up",
        };
        write!(f, "{input}x{output}/k{kernel}{ending}")
    }
}

impl Shape {
    /// A submanifold layer that writes as many channels as it reads.
    pub fn square(channels: usize, kernel: u32) -> Self {
        Self { channels: [channels; 2], kernel, kind: Kind::Submanifold }
    }

    /// Its rulebook, whose finer end is `sites`.
    pub fn rulebook(&self, device: &Device, sites: &Sites) -> sparsefold::Result<Rulebook> {
        let window = Window::new(&vec![self.kernel; sites.grid().axes()])?;
        if self.kind == Kind::Submanifold {
            return Rulebook::submanifold(sites, &window);
        }
        let down =
            device.strided(sites, &window.with_stride(&[2])?.with_padding(&[(self.kernel - 1) / 2])?)?;
        Ok(if self.kind == Kind::Up { down.inverse() } else { down })
    }

    /// A random weight that keeps the results well within the range of `f16`.
    pub fn weight(&self, device: &Device, rulebook: &Rulebook, dtype: DType) -> Result<Tensor> {
        let ([input, output], offsets) = (self.channels, rulebook.offsets());
        let deviation = (offsets as f32 * input as f32).powf(-0.5);
        Ok(Random::new(0).tensor(device, dtype, &[output, offsets, input], deviation)?)
    }
}

/// Sites with more than half of `rows` rows, and no more than that where the grid allows: halved as in a
/// network while they are too many, and then repeated as a batch.
pub fn resized(device: &Device, sites: &Sites, rows: usize) -> Result<Sites> {
    let (mut sites, axes) = (sites.clone(), sites.grid().axes());
    let halving = Window::new(&vec![2; axes])?.with_stride(&[2])?.with_padding(&[1])?;
    while sites.rows() > rows && sites.grid().shape().iter().any(|&extent| extent > 2) {
        sites = device.strided(&sites, &halving)?.output().clone();
    }
    ensure!(sites.rows() > 0, "no voxel lies in the grid");
    let (copies, grid) = ((rows / sites.rows()).max(1), sites.grid());
    let batch =
        u32::try_from(copies * grid.batch() as usize).context("the batch is too large; lower --rows")?;
    let mut coords = device.download::<i32>(sites.coords())?.repeat(copies);
    for (number, row) in coords.chunks_exact_mut(1 + axes).enumerate() {
        row[0] += (number / sites.rows() * grid.batch() as usize) as i32;
    }
    Ok(Sites::new(
        device.upload(&coords, &[copies * sites.rows(), 1 + axes])?,
        Grid::new(batch, grid.shape())?,
    )?)
}
