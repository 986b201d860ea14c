//! The geometry of a convolution or a pooling layer.

use std::{collections::BTreeSet, iter};

use parking_lot::Mutex;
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
    pub fn source(&self, rule: Rule, target: i32, tap: i32) -> Option<i32> {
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
/// Offsets are numbered row-major, with the last axis fastest, and are not flipped. A window may instead
/// [list](Self::listed) them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Lists", into = "Lists")]
pub struct Window {
    axes: [Axis; MAX_AXES],
    len: usize,
    /// The taps of each offset, if they are not those of a box. The kernel size is then 1.
    list: Option<&'static [Taps]>,
}

/// A listed offset's tap on each axis.
pub type Taps = [i16; MAX_AXES];

/// Keeps one copy of each list for as long as the process lasts, so that windows stay small and `Copy`.
fn intern(list: Vec<Taps>) -> &'static [Taps] {
    static LISTS: Mutex<BTreeSet<&'static [Taps]>> = Mutex::new(BTreeSet::new());
    let mut lists = LISTS.lock();
    let known = lists.get(&*list).copied().unwrap_or_else(|| list.leak());
    lists.insert(known);
    known
}

/// A window as files spell it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kernel: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    offsets: Vec<Vec<i32>>,
    stride: Vec<u32>,
    padding: Vec<u32>,
    dilation: Vec<u32>,
}

impl TryFrom<Lists> for Window {
    type Error = Error;

    fn try_from(Lists { kernel, offsets, stride, padding, dilation }: Lists) -> Result<Self> {
        require!(
            kernel.is_empty() || offsets.is_empty(),
            "a window has both a kernel size and offsets; give one"
        );
        let window = if offsets.is_empty() { Self::new(&kernel)? } else { Self::listed(&offsets)? };
        window.with_stride(&stride)?.with_padding(&padding)?.with_dilation(&dilation)
    }
}

impl From<Window> for Lists {
    fn from(window: Window) -> Self {
        let list = |field: fn(&Axis) -> u32| window.axes().iter().map(field).collect();
        Self {
            kernel: if window.list.is_some() { Vec::new() } else { list(|axis| axis.kernel) },
            offsets: window.listed_offsets(),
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
        let window = Self {
            axes: [Axis { kernel: 1, stride: 1, padding: 0, dilation: 1 }; MAX_AXES],
            len,
            list: None,
        };
        window.with("kernel size", kernel, 1, |axis| &mut axis.kernel)
    }

    /// A window of any shape. Each offset has a tap, which may be negative, for each axis. The stride, padding and
    /// dilation act on them as on the taps of a box, and a weight is `[output channels, offsets, input channels]`.
    ///
    /// ```
    /// let cross = sparsefold_core::Window::listed(&[[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])?;
    /// assert_eq!(cross.offsets(), 5);
    /// # Ok::<(), sparsefold_core::Error>(())
    /// ```
    pub fn listed(offsets: &[impl AsRef<[i32]>]) -> Result<Self> {
        let count = offsets.len();
        require!(
            (1..=MAX_OFFSETS).contains(&count),
            "a window lists {count} offsets; it needs 1 to {MAX_OFFSETS}"
        );
        let window = Self::point(offsets[0].as_ref().len())?;
        let narrow = |offset: &[i32]| {
            let fits = offset.len() == window.len && offset.iter().all(|&tap| i16::try_from(tap).is_ok());
            require!(fits, "the offset {offset:?} needs {} values from -32768 to 32767", window.len);
            Ok(std::array::from_fn(|axis| offset.get(axis).map_or(0, |&tap| tap as i16)))
        };
        let list = offsets.iter().map(|offset| narrow(offset.as_ref())).collect::<Result<_>>()?;
        Ok(Self { list: Some(intern(list)), ..window })
    }

    /// The window whose cells tile the space at this one's stride, so that each position lies in exactly one.
    #[doc(hidden)]
    pub fn tiling(&self) -> Result<Self> {
        let stride = Vec::from_iter(self.axes().iter().map(|axis| axis.stride));
        Self::new(&stride)?.with_stride(&stride)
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
        self.list.map_or_else(|| self.kernel().product(), <[Taps]>::len)
    }

    /// The dimensions that its offsets have in a weight.
    #[doc(hidden)]
    pub fn kernel(&self) -> impl Iterator<Item = usize> {
        let sizes = self.axes().iter().filter(|_| self.list.is_none()).map(|axis| axis.kernel as usize);
        sizes.chain(self.list.map(<[Taps]>::len))
    }

    /// Its offsets, if they are listed.
    #[doc(hidden)]
    pub fn list(&self) -> Option<&'static [Taps]> {
        self.list
    }

    /// What [`listed`](Self::listed) was given, or nothing.
    #[doc(hidden)]
    pub fn listed_offsets(&self) -> Vec<Vec<i32>> {
        self.list
            .into_iter()
            .flatten()
            .map(|taps| taps[..self.len].iter().map(|&tap| tap.into()).collect())
            .collect()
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
        if input.is_lattice() {
            return Ok(*input);
        }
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
    pub fn taps(&self, mut offset: usize) -> [i32; MAX_AXES] {
        if let Some(list) = self.list {
            return list[offset].map(i32::from);
        }
        let mut taps = [0; MAX_AXES];
        for (tap, axis) in iter::zip(&mut taps, self.axes()).rev() {
            *tap = (offset % axis.kernel as usize) as i32;
            offset /= axis.kernel as usize;
        }
        taps
    }

    /// The window of a submanifold layer, and its offset that stays in place if it has one.
    pub(crate) fn centred(mut self) -> (Self, Option<usize>) {
        let mut centre = 0;
        for axis in &mut self.axes[..self.len] {
            (axis.stride, axis.padding) = (1, axis.kernel / 2 * axis.dilation);
            centre = centre * axis.kernel + axis.kernel / 2;
        }
        (
            self,
            self.list
                .map_or(Some(centre as usize), |list| list.iter().position(|taps| *taps == [0; MAX_AXES])),
        )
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
