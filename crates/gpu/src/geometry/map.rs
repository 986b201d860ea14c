//! What is derived from a map: its table, tiles and pair lists.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use sparsefold_core::{Map, Plan, Problem, Result, Role, Rule, Sites, Taps, Tensor, Window};

use crate::{
    Backend, Program, Source, constants,
    geometry::index::{Index, brick_extent},
    ops::reach::fanout,
    queue::Queue,
    queue::argument::{Rows, word},
};

/// The tiles of every solver have a number of rows that divides this.
const MOST_TILE_ROWS: usize = 256;

/// A map in the layout that `convolution.h` describes.
pub(crate) struct Tiles {
    pub(crate) sources: Tensor,
    /// Each slot's target. If there is none, slots are rows.
    pub(crate) order: Option<Tensor>,
    pub(crate) masks: Tensor,
    pub(crate) pitch: usize,
}

/// Tiles whose rows are grouped by the offsets that they use.
struct Sorted(Arc<Tiles>);

/// A map's (source, target) pairs, offset by offset and in the order of the targets.
pub(crate) struct Pairs {
    pub(crate) pairs: Tensor,
    /// An offset's pairs start at `starts[offset * stride]`.
    pub(crate) starts: Tensor,
    pub(crate) stride: usize,
}

pub(crate) fn is_sortable(problem: &Problem) -> bool {
    problem.offsets > 1
}

pub(crate) fn map_program(window: &Window, rule: Rule, centre: Option<usize>) -> Program {
    if window.list().is_some() {
        return Program::windowed(Source::shared("listed"), window, rule);
    }
    let axes = window.axes();
    let bricks = axes.iter().enumerate().map(|(number, axis)| {
        let brick = brick_extent(axes.len(), number).into();
        let step = if rule == Rule::Transposed { axis.stride } else { 1 };
        // Any count past 9 turns prefetching off. The cap keeps the product of the four in range.
        (axis.span().cast_unsigned().div_ceil(step.into()).div_ceil(brick) + 1).min(10)
    });
    Program::windowed(Source::shared("map"), window, rule)
        .define_size("CENTRE", centre.unwrap_or(window.offsets()))
        .define_axes(["BRICKS0", "BRICKS1", "BRICKS2", "BRICKS3"], bricks)
}

fn program_of(map: &Map) -> Program {
    map_program(&map.window, map.rule, map.centre).indexing(map.sources.grid())
}

impl<B: Backend> Queue<'_, B> {
    /// Writes `[offsets][targets]`.
    pub(crate) fn table(&self, map: &Map, output: &Tensor) -> Result<()> {
        self.write_tiles(map, None, map.targets.rows(), output, None, None)
    }

    /// The tiles whose slots are rows.
    pub(crate) fn tiles_in_row_order(&self, map: &Map) -> Result<Arc<Tiles>> {
        map.derived.get_or_build(|| self.aside(|| self.build_tiles(Role::Rulebook, map, None)))
    }

    /// The tiles that the policy or the plan asks for, or else those that suit the convolution best.
    pub(crate) fn tiles_for(&self, map: &Map, problem: &Problem, plan: &Plan) -> Result<Arc<Tiles>> {
        // No plan gains by building a second layout of rows that are sorted already.
        // A search charges a sort as a direct call pays for it, which a recording with branches does not.
        let is_aside = map.targets.extents().is_some() && !self.tape().is_some_and(|tape| tape.is_script());
        let planned = plan.sort_rows.filter(|_| !is_aside);
        let wanted = || {
            map.derived.get::<Sorted>().is_some()
                || planned.unwrap_or_else(|| sorting_pays(problem, map, is_aside))
        };
        if !(is_sortable(problem)
            && map.window.list().is_none()
            && self.context.policy().sort_rows.unwrap_or_else(wanted))
        {
            return self.tiles_in_row_order(map);
        }
        let build = || self.build_tiles(Role::Rulebook, map, Some(&self.sort_targets(map)?));
        let sorted = map.derived.get_or_build(|| Ok(Sorted(Arc::new(self.aside(build)?))))?;
        Ok(sorted.0.clone())
    }

    pub(crate) fn pairs(&self, map: &Map) -> Result<Arc<Pairs>> {
        map.derived.get_or_build(|| {
            let tiles = match map.derived.get::<Tiles>() {
                Some(tiles) => tiles,
                None => Arc::new(self.build_tiles(Role::Workspace, map, None)?),
            };
            let Tiles { sources: table, pitch, .. } = &*tiles;
            let (program, stride) = (Program::new(Source::shared("pairs")), pitch.div_ceil(self.block()));
            let groups = map.window.offsets() * stride;
            let pairs = self.words(Role::Rulebook, 2 * word(most_pairs(map, Sites::rows))? as usize)?;
            let starts = self.scan_counts(Role::Rulebook, groups, |counts| {
                self.launch(&program, "count_pairs", groups, &[table, pitch, &stride, counts])
            })?;
            self.launch(&program, "list_pairs", groups, &[table, pitch, &stride, &starts, &pairs])?;
            Ok(Pairs { pairs, starts, stride })
        })
    }

    /// A window's offsets in device memory, if they are listed.
    pub(crate) fn offset_list(&self, window: &Window) -> Result<Option<Tensor>> {
        const AT_ONCE: usize = constants::LISTED_AT_ONCE as usize;
        let Some(offsets) = window.list() else { return Ok(None) };
        let list = self.words(Role::Workspace, 2 * offsets.len().next_multiple_of(AT_ONCE))?;
        let program = map_program(window, Rule::Strided, None);
        for first in (0..offsets.len()).step_by(AT_ONCE) {
            let pack = |taps: &Taps| {
                taps.iter().rev().fold(0, |bits, tap| bits << 16 | u64::from(tap.cast_unsigned()))
            };
            let [a, b, c, d, e, f, g, h]: [u64; AT_ONCE] =
                std::array::from_fn(|number| offsets.get(first + number).map_or(0, pack));
            self.launch(&program, "write_offsets", 1, &[&a, &b, &c, &d, &e, &f, &g, &h, &first, &list])?;
        }
        Ok(Some(list))
    }

    /// Pairs of a target and its sectors, with similar ones together.
    fn sort_targets(&self, map: &Map) -> Result<Tensor> {
        let (targets, live) = (self.aligned(map.targets.coords())?, Rows::of(&map.targets));
        let rows = targets.rows();
        let (keys, sectors) = (self.words(Role::Workspace, rows)?, self.words(Role::Workspace, rows)?);
        let row_bits = rows.next_power_of_two().ilog2();
        let run_bits = if row_bits <= 20 { row_bits } else { row_bits.saturating_sub(4).max(19) };
        let write_keys = |index: &Index<'_>, records: bool| {
            #[rustfmt::skip]
            return self.launch(&program_of(map), "write_keys", rows.div_ceil(self.threads()), &[
                index, &*targets, &live, &records, &run_bits, &keys, &sectors,
            ]);
        };
        let mut are_written = false;
        let index = match map.centre {
            Some(_) => self.index_recorded_by(&map.sources, |index, _| {
                are_written = true;
                write_keys(index, true)
            })?,
            None => self.index(&map.sources)?,
        };
        if !are_written {
            write_keys(&index, false)?;
        }
        self.sample_sort(keys, &sectors, &live)
    }

    fn build_tiles(&self, role: Role, map: &Map, sorted: Option<&Tensor>) -> Result<Tiles> {
        let (offsets, pitch) = (map.window.offsets(), map.targets.rows().next_multiple_of(MOST_TILE_ROWS));
        let sources = self.words(role, offsets * pitch)?;
        let masks = self.words(role, offsets.div_ceil(32) * (pitch / 32))?;
        let order = sorted.map(|_| self.words(role, pitch)).transpose()?;
        self.write_tiles(map, sorted, pitch, &sources, order.as_ref(), Some(&masks))?;
        Ok(Tiles { sources, order, masks, pitch })
    }

    fn write_tiles(
        &self,
        map: &Map,
        sorted: Option<&Tensor>,
        pitch: usize,
        sources: &Tensor,
        order: Option<&Tensor>,
        masks: Option<&Tensor>,
    ) -> Result<()> {
        let (index, targets) = (self.index(&map.sources)?, self.aligned(map.targets.coords())?);
        if let Some(list) = self.offset_list(&map.window)? {
            let (live, centre) = (Rows::of(&map.targets), map.centre.unwrap_or(map.window.offsets()));
            return self.launch(
                &program_of(map),
                "write_listed_tiles",
                pitch.div_ceil(self.threads()),
                &[&index, &*targets, &live, &list, &centre, &pitch, sources, &masks],
            );
        }
        // A work-group leaves out the offsets that its rows lack, which is right only if it spans whole tiles.
        let skips_offsets =
            sorted.is_some() && map.window.offsets() <= 32 && self.threads() >= MOST_TILE_ROWS;
        self.launch(
            &program_of(map),
            if skips_offsets { "write_known_tiles" } else { "write_tiles" },
            pitch.div_ceil(self.threads()),
            &[&index, &*targets, &Rows::of(&map.targets), &sorted, &pitch, sources, &order, &masks],
        )
    }
}

/// Whether skipping absent offsets saves more than five more launches cost.
fn sorting_pays(problem: &Problem, map: &Map, is_aside: bool) -> bool {
    const MIN_ROWS: usize = 2048;
    const USUAL_USES: usize = 3;
    // A sort that is aside runs beside earlier layers. Otherwise it must be repaid by one layer, or by the
    // several that usually share a submanifold map. A network may know that there are more.
    let rows = map.targets.usual_rows();
    let min_products = match (map.centre, is_aside) {
        (Some(_), _) if is_aside || rows >= 1 << 16 => 1e9,
        (Some(_), _) | (None, true) => 3e9,
        (None, false) => 1.8e10,
    };
    let channels = problem.channels;
    let per_row = channels.groups * channels.input.max(16) * channels.output.max(16) * problem.offsets;
    // Without matrix units each product costs many times more.
    let cost = if problem.dtype.size() == 2 || problem.tf32 { 1.0 } else { 8.0 };
    let uses = map.expected_uses.load(Relaxed).max(USUAL_USES) as f64 / USUAL_USES as f64;
    rows >= MIN_ROWS && rows as f64 * per_row as f64 * cost * uses >= min_products
}

/// A bound on the number of pairs that needs no read-back, for sites that have so many `rows`.
pub(crate) fn most_pairs(map: &Map, rows: fn(&Sites) -> usize) -> usize {
    let by_target = rows(&map.targets) * fanout(&map.window, map.rule);
    let by_source = rows(&map.sources) * fanout(&map.window, map.rule.reversed());
    if map.targets.is_distinct() { by_target.min(by_source) } else { by_target }
}
