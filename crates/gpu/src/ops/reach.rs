//! The output sites of a strided or transposed layer.

use sparsefold_core::{
    Call, Grid, NewSites, Result, Role, Rule, Sites, Tensor, Window,
    ops::{Tensors, reach::Reach},
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    queue::argument::Rows,
    queue::{Queue, THREADS},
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

fn program(window: &Window, rule: Rule) -> Program {
    Program::windowed(Source::shared("reach"), window, rule.reversed())
}

pub(super) fn samples() -> Result<Vec<Program>> {
    let window = Window::new(&[3; 3])?.with_stride(&[2])?;
    Ok([Rule::Strided, Rule::Transposed].map(|rule| program(&window, rule)).into())
}

impl Enqueue for Reach {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.reach(call, &self.window, self.rule, outputs.result())
    }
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
    /// Allocates and fills the coords of the cells that read any of the call's sites.
    pub(super) fn reach(
        &self,
        call: &Call<'_>,
        window: &Window,
        rule: Rule,
        coords: &mut Tensor,
    ) -> Result<()> {
        let (parts, NewSites { grid, extents }) = (call.inputs.sites, call.sites_to_make());
        if parts.iter().all(|part| part.rows() == 0) {
            return call.allocate(Role::Rulebook, coords, 0);
        }
        self.aside(|| {
            let cells = self.find_cells(parts, window, rule, grid, &Rows(0, extents.as_ref()))?;
            let room = self.new_rows(extents.as_ref(), &cells.starts)?;
            call.allocate(Role::Rulebook, coords, room.0)?;
            self.decode(&cells, grid, &room, coords)
        })
    }

    /// A bitmap of the grid yields the cells in order with no sort. A sort takes over where the bitmap would
    /// be out of proportion to the rows.
    fn find_cells(
        &self,
        parts: &[&Sites],
        window: &Window,
        rule: Rule,
        grid: &Grid,
        limits: &Rows<'_>,
    ) -> Result<Cells> {
        const ALWAYS_SMALL: u64 = 1 << 26;
        const MAX_CELLS: u64 = 1 << 32;
        const CELLS_PER_CANDIDATE: u64 = 1024;
        let (rows, fanout) =
            (parts.iter().map(|part| part.rows()).sum::<usize>(), fanout(window, rule.reversed()));
        let reach = program(window, rule);
        let program = Program::spatial(Source::shared("cells"), grid.axes());
        let candidates = rows * fanout;
        let most_cells = match self.context.policy().direct_table {
            None => (candidates as u64 * CELLS_PER_CANDIDATE).clamp(ALWAYS_SMALL, MAX_CELLS),
            Some(true) => MAX_CELLS,
            Some(false) => 0,
        };
        if grid.cells() <= most_cells {
            let words = grid.cells().div_ceil(32) as usize;
            let (bitmap, groups) = (self.zeros(Role::Workspace, words)?, words.div_ceil(THREADS));
            for part in parts {
                let (coords, live) = (&*self.aligned(part.coords())?, &Rows::of(part));
                self.launch(
                    &reach,
                    "mark_cells",
                    part.rows().div_ceil(THREADS),
                    &[coords, live, grid, limits, &bitmap],
                )?;
            }
            let starts = self.scan_counts(Role::Workspace, groups, |counts| {
                self.launch(&program, "count_bits", groups, &[&bitmap, &words, counts])
            })?;
            return Ok(Cells { found: bitmap, firsts: None, starts });
        }
        let list = self.words(Role::Workspace, 2 * candidates)?;
        let mut start = 0;
        for part in parts {
            let (coords, live) = (&*self.aligned(part.coords())?, &Rows::of(part));
            self.for_each(
                &reach,
                "list_candidates",
                part.rows(),
                &[coords, live, grid, limits, &fanout, &start, &list],
            )?;
            start += part.rows() * fanout;
        }
        // No cell has all of these bits set, so the fillers come last.
        let list = self.radix_sort(Role::Workspace, list, 0..grid.cells().ilog2() + 1)?;
        let firsts = self.words(Role::Workspace, candidates)?;
        self.for_each(&program, "flag_new_cells", candidates, &[&list, &candidates, &firsts])?;
        Ok(Cells { found: list, starts: self.count_flags(&firsts)?, firsts: Some(firsts) })
    }

    fn decode(&self, cells: &Cells, grid: &Grid, room: &Rows<'_>, coords: &Tensor) -> Result<()> {
        let Cells { found, firsts, starts } = cells;
        let (program, groups) = (Program::spatial(Source::shared("cells"), grid.axes()), starts.len() - 1);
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
