//! What is derived from sites: their index, and the links between duplicates.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use sparsefold_core::{Grid, Result, Role, Sites, Tensor};

use crate::{
    Argument, Backend, Notices, Program, Source,
    backend::notices::Ticket,
    constants::INDEX_HEAD,
    queue::argument::{Arguments, Rows, ToArguments},
    queue::{Operand, Queue},
};

/// The hash table that `index.h` describes.
struct Table {
    words: Tensor,
    capacity: usize,
    seed: u32,
    /// The box of numbered bricks.
    bricks: Grid,
    /// The notice that the device posts once it has found the rows distinct.
    if_distinct: Option<Ticket>,
}

/// A table whose rows have been recorded.
struct Recorded(Arc<Table>);

/// The `INDEX_PARAMETERS` of some sites.
pub(crate) struct Index<'a> {
    coords: Operand<'a>,
    table: Arc<Table>,
}

impl ToArguments for Table {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Self { words, capacity, seed, bricks, .. } = self;
        [words as &dyn ToArguments, capacity, seed, bricks].iter().try_for_each(|part| part.push(arguments))
    }
}

impl ToArguments for Index<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.coords.push(arguments)?;
        self.table.push(arguments)
    }
}

/// A kernel's `notice` and `ticket`.
impl ToArguments for Option<Ticket> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let (address, number) = self.as_ref().map_or((0, 0), |ticket| (ticket.address, ticket.number));
        arguments.values.extend([Argument::Buffer(address), Argument::U64(number)]);
        Ok(())
    }
}

/// A seed for a hash table, so that no input can be made to collide.
pub(crate) fn random_seed() -> u32 {
    RandomState::new().hash_one(()) as u32
}

/// The cells of a brick along one axis, as `brick_shift` in `index.h` has it.
pub(crate) fn brick_extent(axes: usize, axis: usize) -> u32 {
    match (axes, axis) {
        (4, 0) => 1,
        (4, _) => 4,
        _ => 1 << (6 / axes),
    }
}

/// The bricks that cover a grid, or only the first if 31 bits cannot number them. A lattice has none that the host knows.
fn numbered_bricks(grid: &Grid) -> Result<Grid> {
    if grid.is_lattice() {
        return Ok(*grid);
    }
    let bricks = grid
        .shape()
        .iter()
        .enumerate()
        .map(|(axis, extent)| extent.div_ceil(brick_extent(grid.axes(), axis)));
    let bricks = Grid::new(grid.batch(), &bricks.collect::<Vec<_>>())?;
    if bricks.cells() < 1 << 31 { Ok(bricks) } else { Grid::new(1, &vec![1; grid.axes()]) }
}

/// The lists that `links.h` describes.
struct Lists(Tensor);

/// A kernel's `links`: null for sites that are known to be distinct.
#[derive(Default)]
pub(crate) struct Links(Option<Arc<Lists>>);

impl Links {
    /// Whether only the device knows if there are duplicates.
    pub(crate) fn may_have_duplicates(&self) -> bool {
        self.0.is_some()
    }
}

impl ToArguments for Links {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.0.as_ref().map(|lists| &lists.0).push(arguments)
    }
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn index<'s>(&self, sites: &'s Sites) -> Result<Index<'s>> {
        self.index_recorded_by(sites, |index, slot_of| {
            let program =
                Program::spatial(Source::shared("index"), sites.grid().axes()).indexing(sites.grid());
            self.for_each(&program, "record_rows", sites.rows(), &[index, &Rows::of(sites), slot_of])
        })
    }

    /// The index. If it has yet to be built, `record` makes the last launch, and gets each row's slot.
    pub(crate) fn index_recorded_by<'s>(
        &self,
        sites: &'s Sites,
        record: impl FnOnce(&Index<'_>, &Tensor) -> Result<()>,
    ) -> Result<Index<'s>> {
        let coords = self.aligned(sites.coords())?;
        let build = || {
            let (table, slot_of) = self.rank_bricks(&coords, sites)?;
            let index = Index { coords: Operand::Given(&coords), table: Arc::new(table) };
            record(&index, &slot_of)?;
            Ok(Recorded(index.table))
        };
        let table = sites.derived().get_or_build(|| self.aside(build))?.0.clone();
        Ok(Index { coords, table })
    }

    /// A table in which no rank has its row yet, and each row's slot.
    fn rank_bricks(&self, coords: &Tensor, sites: &Sites) -> Result<(Table, Tensor)> {
        let (grid, live) = (sites.grid(), Rows::of(sites));
        let (program, rows) =
            (Program::spatial(Source::shared("index"), grid.axes()).indexing(grid), coords.rows());
        // At worst each row has a brick to itself. Real scans fill a thirtieth to a quarter of the slots.
        let policy = self.context.policy();
        policy.validate()?;
        let capacity = ((rows as f64 / f64::from(policy.load_factor)) as usize).next_multiple_of(8).max(8);
        // A captured launch may be replayed on other coords.
        let notices =
            (!sites.is_distinct() && !self.context.is_capturing()).then(|| self.gpu.backend.notices());
        let table = Table {
            words: self.zeros(Role::Rulebook, INDEX_HEAD as usize + capacity / 2 + 4 * (capacity + 1))?,
            capacity,
            seed: random_seed(),
            bricks: numbered_bricks(grid)?,
            if_distinct: notices.flatten().map(Notices::issue),
        };
        let slot_of = self.words(Role::Workspace, rows)?;
        if grid.is_lattice() {
            self.for_each_sparingly(
                &program,
                "measure_box",
                rows.div_ceil(4),
                &[coords, &live, &table.words],
            )?;
        }
        self.for_each(&program, "claim_slots", rows, &[coords, &table, &live, &slot_of])?;
        self.launch(
            &program,
            "give_ranks",
            rows.div_ceil(self.threads()),
            &[&table.words, &capacity, &live, &slot_of, &table.if_distinct],
        )?;
        Ok((table, slot_of))
    }

    /// Whether the device has told by now that no site repeats. That spares launches and memory, and changes no result.
    fn is_found_distinct(&self, sites: &Sites) -> bool {
        let recorded = sites.derived().get::<Recorded>();
        let ticket = recorded.as_ref().and_then(|recorded| recorded.0.if_distinct.as_ref());
        ticket
            .is_some_and(|ticket| self.gpu.backend.notices().is_some_and(|notices| notices.is_posted(ticket)))
    }

    pub(crate) fn links(&self, sites: &Sites) -> Result<Links> {
        let rows = sites.rows();
        if sites.is_distinct() || rows < 2 || self.is_found_distinct(sites) {
            return Ok(Links::default());
        }
        let lists = sites.derived().get_or_build(|| {
            let (program, live) = (
                Program::spatial(Source::shared("links"), sites.grid().axes()).indexing(sites.grid()),
                Rows::of(sites),
            );
            let (index, links) = (self.index(sites)?, self.words(Role::Rulebook, 1 + 2 * rows)?);
            self.aside(|| {
                self.for_each_sparingly(&program, "find_lowest", rows, &[&index, &live, &links])?;
                self.for_each_sparingly(&program, "push_duplicates", rows, &[&live, &links])?;
                self.for_each_sparingly(&program, "sort_duplicates", rows, &[&live, &links])
            })?;
            Ok(Lists(links))
        })?;
        Ok(Links(Some(lists)))
    }
}
