//! Clearing, scanning, compacting and sorting whole arrays.

use sparsefold_core::{Result, Role, Tensor};

use crate::{
    Backend, Program,
    argument::Rows,
    queue::{Queue, THREADS},
    sources,
};

/// The items that one work-group of a counting or compacting kernel takes.
pub(crate) const BLOCK: usize = 8 * THREADS;

impl<B: Backend> Queue<'_, B> {
    /// Zeroes a tensor that came from the context.
    pub(crate) fn clear(&self, tensor: &Tensor) -> Result<()> {
        let halves = tensor.bytes() as u64 / 2;
        self.for_each(&Program::new(&sources::SCAN), "clear", tensor.bytes().div_ceil(16), &[tensor, &halves])
    }

    pub(crate) fn zeros(&self, role: Role, count: usize) -> Result<Tensor> {
        let words = self.words(role, count)?;
        self.clear(&words)?;
        Ok(words)
    }

    /// Has `count` fill one word for each of `groups` work-groups, and returns where each group's items
    /// start, followed by their total.
    pub(crate) fn scan_counts(
        &self,
        role: Role,
        groups: usize,
        count: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let starts = self.words(role, groups + 1)?;
        count(&starts)?;
        self.scan(&starts, groups)?;
        Ok(starts)
    }

    fn scan(&self, values: &Tensor, count: usize) -> Result<()> {
        const SPAN: usize = 4 * BLOCK;
        let (program, spans) = (Program::new(&sources::SCAN), count.div_ceil(SPAN).max(1));
        let sum_spans =
            |sums: &Tensor| self.launch(&program, "sum_spans", spans, &[values, &count, &SPAN, sums]);
        let starts = (spans > 1).then(|| self.scan_counts(Role::Workspace, spans, sum_spans)).transpose()?;
        self.launch(&program, "scan_spans", spans, &[values, &count, &SPAN, &starts.as_ref()])
    }

    /// The positions of the words that are not zero. It waits for their number.
    pub(crate) fn nonzero(&self, role: Role, flags: &Tensor) -> Result<Tensor> {
        let starts = self.count_flags(flags)?;
        let (program, groups) = (Program::new(&sources::SCAN), starts.len() - 1);
        let positions = self.words(role, self.read_word(&starts, groups)?)?;
        self.launch(&program, "list_flags", groups, &[flags, &flags.len(), &starts, &positions])?;
        Ok(positions)
    }

    /// For each `BLOCK` of words, how many before it are not zero; then how many are in all.
    pub(crate) fn count_flags(&self, flags: &Tensor) -> Result<Tensor> {
        let (program, groups) = (Program::new(&sources::SCAN), flags.len().div_ceil(BLOCK));
        self.scan_counts(Role::Workspace, groups, |counts| {
            self.launch(&program, "count_flags", groups, &[flags, &flags.len(), counts])
        })
    }

    /// Sorts 64-bit keys stably by a range of their bits, which may grow to the next multiple of four.
    pub(crate) fn radix_sort(&self, mut keys: Tensor, bits: std::ops::Range<u32>) -> Result<Tensor> {
        const DIGITS: usize = 16;
        let (program, count) = (Program::new(&sources::RADIX_SORT), keys.len() / 2);
        let groups = count.div_ceil(BLOCK);
        let mut sorted = self.words(Role::Workspace, keys.len())?;
        for shift in bits.step_by(DIGITS.ilog2() as usize) {
            let starts = self.scan_counts(Role::Workspace, DIGITS * groups, |counts| {
                self.launch(&program, "count_digits", groups, &[&keys, &count, &shift, counts])
            })?;
            self.launch(&program, "move_keys", groups, &[&keys, &count, &shift, &starts, &sorted])?;
            std::mem::swap(&mut keys, &mut sorted);
        }
        Ok(keys)
    }

    /// Pairs of a row and its value, in the order of the rows' 32-bit keys to within a few places.
    pub(crate) fn sample_sort(&self, keys: Tensor, values: &Tensor, live: &Rows<'_>) -> Result<Tensor> {
        const ROWS_PER_SAMPLE: usize = 256;
        const MAX_SAMPLES: usize = 2048;
        const FINE: usize = 64;
        const RANKED: usize = 16;
        const SCANNED: usize = 4 * THREADS;
        let (program, rows) = (Program::new(&sources::SAMPLE_SORT), keys.len());
        let samples = (rows / ROWS_PER_SAMPLE).next_power_of_two().clamp(THREADS, MAX_SAMPLES);
        let (blocks, groups) = (samples * FINE / SCANNED, rows.div_ceil(THREADS));
        let splitters = self.words(Role::Workspace, 2 * samples)?;
        let sizes = self.words(Role::Workspace, samples * FINE)?;
        let places = self.words(Role::Workspace, rows)?;
        let sorted = self.words(Role::Workspace, 2 * rows)?;
        self.launch(
            &program,
            "choose_splitters",
            samples / RANKED,
            &[&keys, live, &samples, &splitters, &sizes],
        )?;
        self.launch(&program, "fill_buckets", groups, &[&keys, live, &samples, &splitters, &sizes, &places])?;
        let totals = splitters;
        self.launch(&program, "scan_buckets", blocks, &[&sizes, &totals])?;
        self.launch(
            &program,
            "list_buckets",
            groups,
            &[&keys, live, &blocks, &sizes, &totals, &places, values, &sorted],
        )?;
        Ok(sorted)
    }
}
