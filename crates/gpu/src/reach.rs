//! The output sites of a strided or transposed layer.

use sparsefold_core::{DType, Grid, Result, Role, Rule, Sites, Tensor, Window};

use crate::{
    Backend, Program,
    queue::{Queue, THREADS},
    sources,
};

/// The most offsets through which one site can read under a rule.
pub(crate) fn fanout(window: &Window, rule: Rule) -> usize {
    fn gcd(a: u32, b: u32) -> u32 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let taps = window.axes().iter().map(|axis| match rule {
        Rule::Strided => axis.kernel,
        Rule::Transposed => axis.kernel.div_ceil(axis.stride / gcd(axis.stride, axis.dilation)),
    });
    taps.product::<u32>() as usize
}

impl<B: Backend> Queue<'_, B> {
    /// A bitmap of the grid yields the cells in order with no sort. A sort takes over where the bitmap would
    /// be out of proportion to the rows.
    pub(crate) fn reach(&self, sites: &Sites, window: &Window, rule: Rule, grid: &Grid) -> Result<Tensor> {
        const ALWAYS_SMALL: u64 = 1 << 26;
        const MAX_CELLS: u64 = 1 << 32;
        const CELLS_PER_CANDIDATE: u64 = 1024;
        let program = Program::windowed(&sources::REACH, window, rule.reversed());
        let (coords, fanout) = (self.aligned(sites.coords())?, fanout(window, rule.reversed()));
        let candidates = (sites.rows() * fanout) as u64;
        let most_cells = match self.context.policy().direct_table {
            None => (candidates * CELLS_PER_CANDIDATE).clamp(ALWAYS_SMALL, MAX_CELLS),
            Some(true) => MAX_CELLS,
            Some(false) => 0,
        };
        if candidates == 0 {
            self.new_coords(0, grid)
        } else if grid.cells() <= most_cells {
            self.reach_by_bitmap(&program, &coords, grid)
        } else {
            self.reach_by_sort(&program, &coords, fanout, grid)
        }
    }

    fn reach_by_bitmap(&self, reach: &Program, sources: &Tensor, grid: &Grid) -> Result<Tensor> {
        let (program, rows) = (Program::spatial(&sources::CELLS, grid.axes()), sources.rows());
        let words = grid.cells().div_ceil(32) as usize;
        let (bitmap, groups) = (self.zeros(Role::Workspace, words)?, words.div_ceil(THREADS));
        self.for_each(reach, "mark_cells", rows, &[sources, &rows, grid, &bitmap])?;
        let starts = self.scan_counts(Role::Workspace, groups, |counts| {
            self.launch(&program, "count_bits", groups, &[&bitmap, &words, counts])
        })?;
        let coords = self.new_coords(self.read_word(&starts, groups)?, grid)?;
        self.launch(&program, "decode_bits", groups, &[&bitmap, &words, &starts, grid, &coords])?;
        Ok(coords)
    }

    fn reach_by_sort(&self, reach: &Program, sources: &Tensor, fanout: usize, grid: &Grid) -> Result<Tensor> {
        let (program, rows) = (Program::spatial(&sources::CELLS, grid.axes()), sources.rows());
        let count = rows * fanout;
        let cells = self.words(Role::Workspace, 2 * count)?;
        self.for_each(reach, "list_candidates", rows, &[sources, &rows, grid, &fanout, &cells])?;
        // No cell has all of these bits set, so the fillers come last.
        let cells = self.radix_sort(cells, 0..grid.cells().ilog2() + 1)?;
        let flags = self.words(Role::Workspace, count)?;
        self.for_each(&program, "flag_new_cells", count, &[&cells, &count, &flags])?;
        let positions = self.nonzero(Role::Workspace, &flags)?;
        let coords = self.new_coords(positions.len(), grid)?;
        self.for_each(
            &program,
            "decode_cells",
            coords.rows(),
            &[&cells, &positions, &coords.rows(), grid, &coords],
        )?;
        Ok(coords)
    }

    fn new_coords(&self, rows: usize, grid: &Grid) -> Result<Tensor> {
        self.context.allocate(Role::Rulebook, DType::I32, &[rows, 1 + grid.axes()])
    }
}
