//! What is derived from sites: their index, and the links between duplicates.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use sparsefold_core::{Result, Role, Sites, Tensor};

use crate::{
    Backend, Program,
    argument::{Arguments, Parameter},
    queue::{Operand, Queue, THREADS},
    sources,
};

/// The hash table that `index.h` describes.
struct Table {
    words: Tensor,
    capacity: usize,
    seed: u32,
}

/// The `INDEX_PARAMETERS` of some sites.
pub(crate) struct Index<'a> {
    coords: Operand<'a>,
    table: Arc<Table>,
}

impl Parameter for Index<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        let Table { words, capacity, seed } = &*self.table;
        [&*self.coords as &dyn Parameter, words, capacity, seed]
            .iter()
            .try_for_each(|part| part.push(arguments))
    }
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

impl Parameter for Links {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.0.as_ref().map(|lists| &lists.0).push(arguments)
    }
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn index<'s>(&self, sites: &'s Sites) -> Result<Index<'s>> {
        let coords = self.aligned(sites.coords())?;
        let table = sites.derived().get_or_build(|| self.build_table(&coords))?;
        Ok(Index { coords, table })
    }

    fn build_table(&self, coords: &Tensor) -> Result<Table> {
        let (program, rows) = (Program::spatial(&sources::INDEX, coords.columns() - 1), coords.rows());
        // At worst each row has a brick to itself. Real scans fill a tenth to a third of the slots.
        let capacity = rows + rows / 2 + 1;
        let seed = RandomState::new().hash_one(()) as u32;
        let words = self.zeros(Role::Rulebook, 4 + 4 * capacity + rows)?;
        let slot_of = self.words(Role::Workspace, rows)?;
        self.for_each(&program, "claim_slots", rows, &[coords, &words, &capacity, &seed, &rows, &slot_of])?;
        self.launch(&program, "give_ranks", rows.div_ceil(THREADS), &[&words, &rows, &slot_of])?;
        self.for_each(&program, "record_rows", rows, &[coords, &words, &capacity, &rows, &slot_of])?;
        Ok(Table { words, capacity, seed })
    }

    pub(crate) fn links(&self, sites: &Sites) -> Result<Links> {
        let rows = sites.rows();
        if sites.is_ordered() || rows < 2 {
            return Ok(Links::default());
        }
        let lists = sites.derived().get_or_build(|| {
            let program = Program::spatial(&sources::LINKS, sites.grid().axes());
            let links = self.words(Role::Rulebook, 1 + 2 * rows)?;
            self.for_each_sparingly(&program, "find_lowest", rows, &[&self.index(sites)?, &rows, &links])?;
            self.for_each_sparingly(&program, "push_duplicates", rows, &[&rows, &links])?;
            self.for_each_sparingly(&program, "sort_duplicates", rows, &[&rows, &links])?;
            Ok(Lists(links))
        })?;
        Ok(Links(Some(lists)))
    }
}
