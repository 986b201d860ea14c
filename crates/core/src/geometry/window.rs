//! The geometry of a convolution or a pooling layer.

use serde::{Deserialize, Serialize};

use crate::{Error, Grid, MAX_AXES, Result, invalid, require};

/// The most offsets that a window may have: enough for a kernel of 31 in three dimensions.
pub const MAX_OFFSETS: usize = 1 << 15;

/// The largest stride, padding, dilation and span. It keeps positions well within 64 bits.
const MAX_STEP: u32 = i32::MAX as u32;

/// A window along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of taps.
    pub kernel: u32,
    /// The distance between two windows.
    pub stride: u32,
    /// How far the first window starts before the grid.
    pub padding: u32,
    /// The distance between two taps.
    pub dilation: u32,
}

/// How a target's position gives that of its source, for the tap `t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// `source = target * stride - padding + t * dilation`, as in an ordinary convolution.
    Strided,
    /// `target = source * stride - padding + t * dilation`, as in a transposed one.
    Transposed,
}

impl Rule {
    /// The rule that joins the same pairs with sources and targets exchanged.
    #[inline]
    pub fn reversed(self) -> Self {
        match self {
            Self::Strided => Self::Transposed,
            Self::Transposed => Self::Strided,
        }
    }
}

impl Axis {
    /// The distance from the first tap to the last.
    pub fn span(&self) -> i64 {
        i64::from(self.kernel - 1) * i64::from(self.dilation)
    }

    /// The cells that a dense layer makes of `extent`. That may be none, or fewer.
    pub fn output_extent(&self, rule: Rule, extent: u32) -> i64 {
        let [extent, stride, padding] = [extent, self.stride, self.padding].map(i64::from);
        match rule {
            Rule::Strided => (extent + 2 * padding - self.span() - 1).div_euclid(stride) + 1,
            Rule::Transposed => (extent - 1) * stride - 2 * padding + self.span() + 1,
        }
    }

    /// The position that `target` reads through `tap`, if there is such a position.
    #[inline]
    pub fn source(&self, rule: Rule, target: i32, tap: u32) -> Option<i32> {
        let shift = i64::from(tap) * i64::from(self.dilation) - i64::from(self.padding);
        let (target, stride) = (i64::from(target), i64::from(self.stride));
        match rule {
            Rule::Strided => (target * stride + shift).try_into().ok(),
            Rule::Transposed if (target - shift) % stride == 0 => ((target - shift) / stride).try_into().ok(),
            Rule::Transposed => None,
        }
    }
}

/// A kernel size, stride, padding and dilation on each of one to four axes.
///
/// Offsets are numbered row-major, with the last axis fastest, and are not flipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Lists", into = "Lists")]
pub struct Window {
    axes: [Axis; MAX_AXES],
    len: usize,
}

/// A window as files spell it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    kernel: Vec<u32>,
    stride: Vec<u32>,
    padding: Vec<u32>,
    dilation: Vec<u32>,
}

impl TryFrom<Lists> for Window {
    type Error = Error;

    fn try_from(Lists { kernel, stride, padding, dilation }: Lists) -> Result<Self> {
        Self::new(&kernel)?.with_stride(&stride)?.with_padding(&padding)?.with_dilation(&dilation)
    }
}

impl From<Window> for Lists {
    fn from(window: Window) -> Self {
        let list = |field: fn(&Axis) -> u32| window.axes().iter().map(field).collect();
        Self {
            kernel: list(|axis| axis.kernel),
            stride: list(|axis| axis.stride),
            padding: list(|axis| axis.padding),
            dilation: list(|axis| axis.dilation),
        }
    }
}

impl Window {
    /// A window with this kernel size on each axis, stride 1, no padding and no dilation.
    pub fn new(kernel: &[u32]) -> Result<Self> {
        let len = kernel.len();
        require!(
            (1..=MAX_AXES).contains(&len),
            "the kernel {kernel:?} has {len} axes; it needs 1 to {MAX_AXES}"
        );
        let offsets = kernel.iter().fold(1usize, |offsets, &taps| offsets.saturating_mul(taps as usize));
        require!(offsets <= MAX_OFFSETS, "the kernel {kernel:?} has more than {MAX_OFFSETS} offsets");
        let window = Self { axes: [Axis { kernel: 1, stride: 1, padding: 0, dilation: 1 }; MAX_AXES], len };
        window.with("kernel size", kernel, 1, |axis| &mut axis.kernel)
    }

    /// The window that joins equal coords.
    #[doc(hidden)]
    pub fn point(axes: usize) -> Result<Self> {
        Self::new(&vec![1; axes])
    }

    /// Sets the stride: one value for each axis, or one for all.
    pub fn with_stride(self, stride: &[u32]) -> Result<Self> {
        self.with("stride", stride, 1, |axis| &mut axis.stride)
    }

    /// Sets the padding: one value for each axis, or one for all.
    pub fn with_padding(self, padding: &[u32]) -> Result<Self> {
        self.with("padding", padding, 0, |axis| &mut axis.padding)
    }

    /// Sets the dilation: one value for each axis, or one for all.
    pub fn with_dilation(self, dilation: &[u32]) -> Result<Self> {
        let window = self.with("dilation", dilation, 1, |axis| &mut axis.dilation)?;
        let fits = window.axes().iter().all(|axis| axis.span() <= MAX_STEP.into());
        require!(fits, "the dilation {dilation:?} spreads the kernel over more than 2^31 cells");
        Ok(window)
    }

    fn with(
        mut self,
        what: &str,
        values: &[u32],
        least: u32,
        field: fn(&mut Axis) -> &mut u32,
    ) -> Result<Self> {
        let len = self.len;
        require!(values.len() == 1 || values.len() == len, "the {what} {values:?} needs 1 or {len} values");
        let in_range = values.iter().all(|value| (least..=MAX_STEP).contains(value));
        require!(in_range, "the {what} is {values:?}; each value must be from {least} to 2^31 - 1");
        for (axis, &value) in self.axes[..len].iter_mut().zip(values.iter().cycle()) {
            *field(axis) = value;
        }
        Ok(self)
    }

    /// The number of offsets.
    pub fn offsets(&self) -> usize {
        self.axes().iter().map(|axis| axis.kernel as usize).product()
    }

    /// The grid that a strided layer with this window makes of `input`.
    pub fn strided_grid(&self, input: &Grid) -> Result<Grid> {
        self.grown_grid(input, Rule::Strided, [0; MAX_AXES])
    }

    /// The grid that a transposed layer with this window makes of `input`.
    pub fn transposed_grid(&self, input: &Grid) -> Result<Grid> {
        self.grown_grid(input, Rule::Transposed, [0; MAX_AXES])
    }

    /// The grid of either kind of layer, with `growth` more cells on each axis.
    pub(crate) fn grown_grid(&self, input: &Grid, rule: Rule, growth: [i64; MAX_AXES]) -> Result<Grid> {
        self.check_axes(input)?;
        let mut shape = [0; MAX_AXES];
        for (number, (axis, &extent)) in self.axes().iter().zip(input.shape()).enumerate() {
            let Axis { kernel, stride, padding, dilation } = axis;
            let output = axis.output_extent(rule, extent).saturating_add(growth[number]);
            shape[number] = u32::try_from(output).ok().filter(|&output| output > 0).ok_or_else(|| {
                invalid!(
                    "axis {number} of the grid {:?} would have {output} cells after kernel size {kernel}, \
                     stride {stride}, padding {padding} and dilation {dilation}; change the grid or the padding",
                    input.shape()
                )
            })?;
        }
        Grid::new(input.batch(), &shape[..self.len])
    }

    /// Fails unless the grid has as many axes as the window.
    #[doc(hidden)]
    pub fn check_axes(&self, grid: &Grid) -> Result<()> {
        require!(self.len == grid.axes(), "a {}-D window does not fit the grid {:?}", self.len, grid.shape());
        Ok(())
    }

    /// The window along each axis.
    #[doc(hidden)]
    pub fn axes(&self) -> &[Axis] {
        &self.axes[..self.len]
    }

    /// The tap that `offset` has on each axis.
    #[doc(hidden)]
    pub fn taps(&self, mut offset: usize) -> [u32; MAX_AXES] {
        let mut taps = [0; MAX_AXES];
        for (tap, axis) in taps.iter_mut().zip(self.axes()).rev() {
            *tap = (offset % axis.kernel as usize) as u32;
            offset /= axis.kernel as usize;
        }
        taps
    }

    /// The window of a submanifold layer, and its offset that stays in place.
    pub(crate) fn centred(mut self) -> (Self, usize) {
        let mut centre = 0;
        for axis in &mut self.axes[..self.len] {
            (axis.stride, axis.padding) = (1, axis.kernel / 2 * axis.dilation);
            centre = centre * axis.kernel + axis.kernel / 2;
        }
        (self, centre as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_shrink_and_grow_as_in_dense_convolution() -> Result<()> {
        let window = Window::new(&[3, 3, 3])?.with_stride(&[2])?.with_padding(&[0, 1, 1])?;
        let coarse = window.strided_grid(&Grid::new(1, &[8, 8, 8])?)?;
        assert_eq!(coarse.shape(), [3, 4, 4]);
        assert_eq!(window.with_dilation(&[1, 1, 2])?.transposed_grid(&coarse)?.shape(), [7, 7, 9]);
        Ok(())
    }

    #[test]
    fn a_grid_thinner_than_the_kernel_names_the_axis() -> Result<()> {
        let error =
            Window::new(&[2; 3])?.with_stride(&[2])?.strided_grid(&Grid::new(1, &[2, 1, 2])?).unwrap_err();
        assert!(error.to_string().contains("axis 1"), "{error}");
        Ok(())
    }

    #[test]
    fn reversed_rules_join_the_same_pairs() {
        let axis = Axis { kernel: 3, stride: 2, padding: 1, dilation: 3 };
        for (target, tap) in (-9..9).flat_map(|target| (0..3).map(move |tap| (target, tap))) {
            let source = axis.source(Rule::Strided, target, tap).unwrap();
            assert_eq!(axis.source(Rule::Transposed, source, tap), Some(target));
            assert_eq!(axis.source(Rule::Transposed, source + 1, tap), None);
        }
        assert_eq!(axis.source(Rule::Strided, i32::MAX, 0), None);
    }
}
