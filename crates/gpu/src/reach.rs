//! The output sites of a strided or transposed layer.

use sparsefold_core::{DType, Grid, Result, Role, Rule, Sites, Tensor, Window};

use crate::{
    Backend, Program,
    argument::Rows,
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

/// The cells that were reached, in ascending order, and counted for the work-groups that will decode them.
struct Cells {
    /// A bitmap of the grid, or else a sorted list with repeats.
    found: Tensor,
    /// For a list, a flag on the first of each cell.
    firsts: Option<Tensor>,
    starts: Tensor,
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn reach(&self, sites: &Sites, window: &Window, rule: Rule, grid: &Grid) -> Result<Tensor> {
        let new_coords = |rows| self.context.allocate(Role::Rulebook, DType::I32, &[rows, 1 + grid.axes()]);
        if sites.rows() == 0 {
            return new_coords(0);
        }
        let cells = self.find_cells(sites, window, rule, grid, &Rows(0, None))?;
        let coords = new_coords(self.read_word(&cells.starts, cells.starts.len() - 1)?)?;
        self.decode(&cells, grid, &Rows(coords.rows(), None), &coords)?;
        Ok(coords)
    }

    pub(crate) fn reach_onto(
        &self,
        sites: &Sites,
        window: &Window,
        rule: Rule,
        output: &Sites,
    ) -> Result<()> {
        let (grid, room) = (output.grid(), &Rows::of(output));
        self.aside(|| {
            self.decode(&self.find_cells(sites, window, rule, grid, room)?, grid, room, output.coords())
        })
    }

    /// A bitmap of the grid yields the cells in order with no sort. A sort takes over where the bitmap would
    /// be out of proportion to the rows.
    fn find_cells(
        &self,
        sites: &Sites,
        window: &Window,
        rule: Rule,
        grid: &Grid,
        limits: &Rows<'_>,
    ) -> Result<Cells> {
        const ALWAYS_SMALL: u64 = 1 << 26;
        const MAX_CELLS: u64 = 1 << 32;
        const CELLS_PER_CANDIDATE: u64 = 1024;
        let (rows, fanout) = (sites.rows(), fanout(window, rule.reversed()));
        let reach = Program::windowed(&sources::REACH, window, rule.reversed());
        let program = Program::spatial(&sources::CELLS, grid.axes());
        let (coords, live) = (&*self.aligned(sites.coords())?, &Rows::of(sites));
        let candidates = rows * fanout;
        let most_cells = match self.context.policy().direct_table {
            None => (candidates as u64 * CELLS_PER_CANDIDATE).clamp(ALWAYS_SMALL, MAX_CELLS),
            Some(true) => MAX_CELLS,
            Some(false) => 0,
        };
        if grid.cells() <= most_cells {
            let words = grid.cells().div_ceil(32) as usize;
            let (bitmap, groups) = (self.zeros(Role::Workspace, words)?, words.div_ceil(THREADS));
            self.launch(
                &reach,
                "mark_cells",
                rows.div_ceil(THREADS),
                &[coords, live, grid, limits, &bitmap],
            )?;
            let starts = self.scan_counts(Role::Workspace, groups, |counts| {
                self.launch(&program, "count_bits", groups, &[&bitmap, &words, counts])
            })?;
            return Ok(Cells { found: bitmap, firsts: None, starts });
        }
        let list = self.words(Role::Workspace, 2 * candidates)?;
        self.for_each(&reach, "list_candidates", rows, &[coords, live, grid, limits, &fanout, &list])?;
        // No cell has all of these bits set, so the fillers come last.
        let list = self.radix_sort(list, 0..grid.cells().ilog2() + 1)?;
        let firsts = self.words(Role::Workspace, candidates)?;
        self.for_each(&program, "flag_new_cells", candidates, &[&list, &candidates, &firsts])?;
        Ok(Cells { found: list, starts: self.count_flags(&firsts)?, firsts: Some(firsts) })
    }

    fn decode(&self, cells: &Cells, grid: &Grid, room: &Rows<'_>, coords: &Tensor) -> Result<()> {
        let Cells { found, firsts, starts } = cells;
        let (program, groups) = (Program::spatial(&sources::CELLS, grid.axes()), starts.len() - 1);
        match firsts {
            None => self.launch(
                &program,
                "decode_bits",
                groups,
                &[found, &found.len(), starts, grid, room, coords],
            ),
            Some(firsts) => self.launch(
                &program,
                "decode_list",
                groups,
                &[found, firsts, &firsts.len(), starts, grid, room, coords],
            ),
        }
    }
}
