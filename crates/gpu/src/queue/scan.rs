//! Clearing, scanning, compacting and sorting whole arrays.

use sparsefold_core::{Result, Role, Tensor};

use crate::{Backend, Program, Source, constants, queue::Queue, queue::argument::Rows};

impl<B: Backend> Queue<'_, B> {
    /// The items that one work-group of a counting or compacting kernel takes.
    pub(crate) fn block(&self) -> usize {
        constants::RUN as usize * self.threads()
    }

    /// Zeroes a tensor that came from the context.
    pub(crate) fn clear(&self, tensor: &Tensor) -> Result<()> {
        let bytes = tensor.bytes() as u64;
        self.for_each(
            &Program::new(Source::shared("scan")),
            "clear",
            tensor.bytes().div_ceil(16),
            &[tensor, &bytes],
        )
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
        let span = 4 * self.block();
        let (program, spans) = (Program::new(Source::shared("scan")), count.div_ceil(span).max(1));
        let sum_spans =
            |sums: &Tensor| self.launch(&program, "sum_spans", spans, &[values, &count, &span, sums]);
        let starts = (spans > 1).then(|| self.scan_counts(Role::Workspace, spans, sum_spans)).transpose()?;
        self.launch(&program, "scan_spans", spans, &[values, &count, &span, &starts.as_ref()])
    }

    /// Lists the positions of the flags that [`count_flags`](Self::count_flags) has counted, as far as there is `room`.
    /// `places` gets each flag's place in that list, or -1.
    pub(crate) fn list_flags(
        &self,
        flags: &Tensor,
        starts: &Tensor,
        room: &Rows<'_>,
        positions: &Tensor,
        places: Option<&Tensor>,
    ) -> Result<()> {
        let program = Program::new(Source::shared("scan"));
        self.launch(
            &program,
            "list_flags",
            starts.len() - 1,
            &[flags, &flags.len(), starts, room, positions, &places],
        )
    }

    /// For each [`block`](Self::block) of words, how many before it are not zero; then how many are in all.
    pub(crate) fn count_flags(&self, flags: &Tensor) -> Result<Tensor> {
        let (program, groups) = (Program::new(Source::shared("scan")), flags.len().div_ceil(self.block()));
        self.scan_counts(Role::Workspace, groups, |counts| {
            self.launch(&program, "count_flags", groups, &[flags, &flags.len(), counts])
        })
    }

    /// Sorts 64-bit keys stably by a range of their bits, which may grow to the next multiple of four.
    pub(crate) fn radix_sort(
        &self,
        role: Role,
        mut keys: Tensor,
        bits: std::ops::Range<u32>,
    ) -> Result<Tensor> {
        const DIGITS: usize = constants::DIGITS as usize;
        let (program, count) = (Program::new(Source::shared("radix_sort")), keys.len() / 2);
        let groups = count.div_ceil(self.block());
        let mut sorted = self.words(role, keys.len())?;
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
        const MAX_SAMPLES: usize = constants::MAX_SAMPLES as usize;
        const FINE: usize = 1 << constants::FINE_BITS;
        const RANKED: usize = constants::RANKED as usize;
        let (program, rows) = (Program::new(Source::shared("sample_sort")), keys.len());
        let (threads, scanned) = (self.threads(), constants::SCANNED_BY_THREAD as usize * self.threads());
        // `list_buckets` has a thread for each block of buckets.
        let most_samples = MAX_SAMPLES.min(threads * scanned / FINE);
        let samples = (rows / ROWS_PER_SAMPLE).next_power_of_two().clamp(threads, most_samples);
        let (blocks, groups) = (samples * FINE / scanned, rows.div_ceil(threads));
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
