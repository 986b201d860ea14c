//! Which rows a layer joins.

use std::collections::HashMap;

use sparsefold::DType;

use crate::{array::Array, scene::Scene};

/// A window's kernel size, stride, padding and dilation, each with a value for every axis.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub kernel: &'static [u32],
    pub stride: &'static [u32],
    pub padding: &'static [u32],
    pub dilation: &'static [u32],
    /// The taps of each offset, if they are not a box. The kernel size is then 1.
    pub listed: &'static [&'static [i32]],
}

/// The rows that a layer joins.
#[derive(Clone, Debug)]
pub struct Table {
    pub inputs: usize,
    pub outputs: usize,
    /// For each offset and output row, the input row.
    pub sources: Vec<Vec<Option<usize>>>,
}

/// Maps an axis, a position and a tap to the position at the other end of the pair.
type Step<'a> = &'a dyn Fn(usize, i64, i64) -> Option<i64>;

impl Geometry {
    /// The taps of each offset.
    fn offsets(&self) -> Vec<Vec<i64>> {
        if !self.listed.is_empty() {
            return self.listed.iter().map(|taps| taps.iter().map(|&tap| tap.into()).collect()).collect();
        }
        self.kernel.iter().fold(vec![vec![]], |offsets, &taps| {
            offsets
                .iter()
                .flat_map(|head| (0..taps).map(move |tap| [&head[..], &[tap.into()]].concat()))
                .collect()
        })
    }

    /// From a cell of the coarse grid to the fine one.
    fn fine(&self, axis: usize, coarse: i64, tap: i64) -> Option<i64> {
        let [stride, padding, dilation] =
            [self.stride, self.padding, self.dilation].map(|v| i64::from(v[axis]));
        Some(coarse * stride - padding + tap * dilation)
    }

    /// From a cell of the fine grid to the coarse one, if the tap joins it to any.
    fn coarse(&self, axis: usize, fine: i64, tap: i64) -> Option<i64> {
        let (distance, stride) = (fine - self.fine(axis, 0, tap)?, i64::from(self.stride[axis]));
        (distance % stride == 0).then_some(distance / stride)
    }

    fn resized(&self, input: &Scene, extent: impl Fn(u32, [u32; 3]) -> u32) -> Vec<u32> {
        if input.is_lattice() {
            return input.extents.clone();
        }
        let axes = (0..self.kernel.len()).map(|axis| {
            let span = (self.kernel[axis] - 1) * self.dilation[axis] + 1;
            extent(input.extents[1 + axis], [span, self.stride[axis], self.padding[axis]])
        });
        [input.extents[0]].into_iter().chain(axes).collect()
    }

    pub fn strided_output(&self, input: &Scene) -> Scene {
        if !input.is_lattice() {
            return self.reading_cells(input);
        }
        let floored = |row: &Vec<i32>| {
            let axes = row[1..].iter().zip(self.stride).map(|(at, &stride)| at.div_euclid(stride as i32));
            [row[0]].into_iter().chain(axes).collect()
        };
        Scene::distinct(input.extents.clone(), input.rows.iter().map(floored))
    }

    /// The cells of a strided layer that read any row.
    pub fn reading_cells(&self, input: &Scene) -> Scene {
        let extents =
            self.resized(input, |extent, [span, stride, pad]| (extent + 2 * pad - span) / stride + 1);
        self.reached(input, extents, &|axis, position, tap| self.coarse(axis, position, tap))
    }

    /// `margin` is added to each extent, as PyTorch's `output_padding` is.
    pub fn transposed_output(&self, input: &Scene, margin: u32) -> Scene {
        let extents = self
            .resized(input, |extent, [span, stride, pad]| (extent - 1) * stride + span + margin - 2 * pad);
        self.reached(input, extents, &|axis, position, tap| self.fine(axis, position, tap))
    }

    fn reached(&self, input: &Scene, extents: Vec<u32>, step: Step<'_>) -> Scene {
        let offsets = self.offsets();
        let cells =
            input.rows.iter().flat_map(|row| offsets.iter().filter_map(|taps| moved(row, taps, step)));
        Scene::distinct(extents, cells)
    }

    pub fn strided(&self, input: &Scene, output: &Scene) -> Table {
        self.table(input, output, &|axis, position, tap| self.fine(axis, position, tap))
    }

    pub fn transposed(&self, input: &Scene, output: &Scene) -> Table {
        self.table(input, output, &|axis, position, tap| self.coarse(axis, position, tap))
    }

    /// `direction` is 1 for a submanifold layer, and -1 for its inverse.
    pub fn submanifold(&self, scene: &Scene, direction: i64) -> Table {
        let shift =
            |axis: usize, tap: i64| (tap - i64::from(self.kernel[axis] / 2)) * i64::from(self.dilation[axis]);
        let mut table =
            self.table(scene, scene, &|axis, position, tap| Some(position + direction * shift(axis, tap)));
        for (taps, sources) in self.offsets().iter().zip(&mut table.sources) {
            if taps.iter().enumerate().all(|(axis, &tap)| shift(axis, tap) == 0) {
                *sources = (0..scene.rows.len()).map(Some).collect();
            }
        }
        table
    }

    fn table(&self, input: &Scene, output: &Scene, step: Step<'_>) -> Table {
        let lowest = lowest_rows(input);
        let find = |row: &Vec<i32>, taps: &[i64]| lowest.get(&moved(row, taps, step)?[..]).copied();
        let sources = self
            .offsets()
            .iter()
            .map(|taps| output.rows.iter().map(|row| find(row, taps)).collect())
            .collect();
        Table { inputs: input.rows.len(), outputs: output.rows.len(), sources }
    }
}

fn moved(row: &[i32], taps: &[i64], step: Step<'_>) -> Option<Vec<i32>> {
    let axes =
        taps.iter().enumerate().map(|(axis, &tap)| step(axis, row[1 + axis].into(), tap)?.try_into().ok());
    [Some(row[0])].into_iter().chain(axes).collect()
}

/// The lowest row at each site.
pub fn lowest_rows(scene: &Scene) -> HashMap<&[i32], usize> {
    scene.rows.iter().enumerate().rev().map(|(number, row)| (&row[..], number)).collect()
}

impl Table {
    /// Each pair as its offset, input row and output row.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.sources.iter().enumerate().flat_map(|(offset, sources)| {
            sources.iter().enumerate().filter_map(move |(output, &input)| Some((offset, input?, output)))
        })
    }

    /// The table as a device writes it.
    pub fn written(&self) -> Array {
        let numbers = self.sources.iter().flatten().map(|source| source.map_or(-1, |row| row as i32));
        Array::new(DType::I32, &[self.sources.len(), self.outputs], numbers)
    }
}
