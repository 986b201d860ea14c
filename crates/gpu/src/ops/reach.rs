//! The output sites of a strided or transposed layer.

use sparsefold_core::{
    Call, DType, Grid, MAX_AXES, MAX_ROWS, NewSites, Result, Role, Rule, Sites, Tensor, Window,
    ops::{Tensors, reach::Reach},
    require,
};

use super::Enqueue;
use crate::{Backend, Program, Source, geometry::index::random_seed, queue::Queue, queue::argument::Rows};

/// The most offsets through which one site can read under a rule.
pub(crate) fn fanout(window: &Window, rule: Rule) -> usize {
    fn gcd(a: u32, b: u32) -> u32 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    if window.list().is_some() {
        return window.offsets();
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
    Ok(vec![
        program(&window, Rule::Strided),
        program(&window, Rule::Transposed),
        program(&Window::listed(&[[0, 1]])?, Rule::Strided),
    ])
}

impl Enqueue for Reach {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.reach(call, self, outputs.result())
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
    pub(super) fn reach(&self, call: &Call<'_>, reach: &Reach, coords: &mut Tensor) -> Result<()> {
        let (window, rule) = (&reach.window, reach.rule);
        let (parts, NewSites { grid, extents }) = (call.inputs.sites, call.sites_to_make());
        if parts.iter().all(|part| part.rows() == 0) {
            return call.allocate(Role::Rulebook, coords, 0);
        }
        self.aside(|| {
            if grid.is_lattice() {
                return self.keep_firsts(call, self.spread(parts, reach)?, coords);
            }
            let limits = &Rows(0, extents.as_ref());
            let cells = if window.list().is_some() {
                let candidates = Sites::new(self.spread(parts, reach)?.0, *grid)?;
                self.find_cells(&[&candidates], &Window::point(grid.axes())?, Rule::Strided, grid, limits)?
            } else {
                self.find_cells(parts, window, rule, grid, limits)?
            };
            let room = self.new_rows(extents.as_ref(), &cells.starts)?;
            call.allocate(Role::Rulebook, coords, room.0)?;
            self.decode(&cells, grid, &room, coords)
        })
    }

    /// The coords of the cells that read each row, with repeats, and which of these candidates exist.
    fn spread(&self, parts: &[&Sites], reach: &Reach) -> Result<(Tensor, Tensor)> {
        let (window, rule) = (&reach.window, reach.rule);
        let (fanout, list) = (fanout(window, rule.reversed()), self.offset_list(window)?);
        let count = parts.iter().map(|part| part.rows()).sum::<usize>() * fanout;
        require!(count <= MAX_ROWS, "the rows reach more than {MAX_ROWS} cells; split the batch");
        let candidates =
            self.context.allocate(Role::Workspace, DType::I32, &[count, 1 + window.axes().len()])?;
        let (exists, mut start) = (self.words(Role::Workspace, count)?, 0);
        for part in parts {
            let (coords, live) = (&*self.aligned(part.coords())?, &Rows::of(part));
            let (program, rows) = (&program(window, rule), part.rows());
            let ends = reach.is_trimmed.then(|| self.zeros(Role::Workspace, MAX_AXES)).transpose()?;
            if let Some(ends) = &ends {
                self.for_each_sparingly(program, "find_ends", rows.div_ceil(4), &[coords, live, ends])?;
            }
            self.for_each(
                program,
                "spread_rows",
                rows,
                &[coords, live, &list.as_ref(), &ends.as_ref(), &fanout, &start, &candidates, &exists],
            )?;
            start += part.rows() * fanout;
        }
        Ok((candidates, exists))
    }

    /// Allocates and fills the coords of the first candidate at each cell.
    fn keep_firsts(
        &self,
        call: &Call<'_>,
        (candidates, flags): (Tensor, Tensor),
        coords: &mut Tensor,
    ) -> Result<()> {
        let (program, count) =
            (Program::spatial(Source::shared("distinct"), coords.columns() - 1), flags.len());
        let table = self.zeros(Role::Workspace, 2 * count)?;
        self.for_each(
            &program,
            "claim_sites",
            count,
            &[&candidates, &count, &table, &table.len(), &random_seed(), &flags],
        )?;
        self.for_each(&program, "flag_firsts", count, &[&table, &count, &flags])?;
        let starts = self.count_flags(&flags)?;
        let room = self.new_rows(call.sites_to_make().extents.as_ref(), &starts)?;
        let firsts = self.words(Role::Workspace, room.0)?;
        call.allocate(Role::Rulebook, coords, room.0)?;
        self.list_flags(&flags, &starts, &room, &firsts, None)?;
        self.gather(&candidates, &firsts, coords)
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
            let (bitmap, groups) = (self.zeros(Role::Workspace, words)?, words.div_ceil(self.threads()));
            for part in parts {
                let (coords, live) = (&*self.aligned(part.coords())?, &Rows::of(part));
                self.launch(
                    &reach,
                    "mark_cells",
                    part.rows().div_ceil(self.threads()),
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
