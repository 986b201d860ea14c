//! Finds the fastest plan whose output is right.
//!
//! Compiling takes most of a search's time. So one plan for each shape of tile goes first, and then the other
//! pipelines of the best few shapes; plans that are compiled already all take part. Each must get a sample of
//! the output's rows right, and is then timed once; so are the variants of the best. The best few are timed again
//! in turns, so that a drifting clock favours none. A winner must then beat the plan in use once more, by more than
//! its own timings vary. Its whole output is compared last, since that costs far more than a timing.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use rayon::{ThreadPoolBuilder, prelude::*};
use sparsefold_core::{Plan, Problem, Result, invalid, require};

use crate::{Timings, expected::Expected};

/// The shapes of tile whose other pipelines are tried.
const SHAPES: usize = 3;
/// The plans whose variants are tried.
const VARIED: usize = 4;
const FINALISTS: usize = 5;
const ROUNDS: usize = 5;
/// Calls are timed in batches of about this length, so that a GPU does not wait for each launch.
const BATCH: Duration = Duration::from_millis(1);
const MOST_CALLS: u32 = 32;
/// A plan replaces the one in use, and a variant its base, only if it wins by more than timings vary.
pub(crate) const MARGIN: f64 = 0.98;

/// How much of an output is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Some rows, which are the same each time.
    Sample,
    /// All of it.
    Whole,
}

/// One pass on real tensors, which can be run with any plan.
pub trait Trial {
    /// The device's time for so many calls in a row, by a plan whose output has been read before.
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration>;

    /// One call's share of the time that it takes to build the layout of the map that the plan reads.
    fn layout_time(&mut self, plan: Plan) -> Result<Duration>;

    /// The output, in which any element that the plan did not write is NaN.
    fn output(&mut self, plan: Plan, extent: Extent) -> Result<Vec<f32>>;
}

/// What a search measured of one plan.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// The plan.
    pub plan: Plan,
    /// The least time of one call, since whatever else the machine does can only add to it.
    pub call: Duration,
    /// The call's share of building its layout of the map, if the plans differ in that.
    pub layout: Duration,
    /// The calls in a batch.
    calls: u32,
}

impl Standing {
    fn new(plan: Plan, trial: &mut dyn Trial) -> Result<Self> {
        let once = trial.time(plan, 1)?;
        let calls = (BATCH.div_duration_f64(once) as u32).clamp(1, MOST_CALLS);
        let call = if calls == 1 { once } else { trial.time(plan, calls)? / calls };
        Ok(Self { plan, call, layout: Duration::ZERO, calls })
    }

    fn cost(&self) -> Duration {
        self.call + self.layout
    }
}

impl Timings {
    pub(crate) fn of(standings: &[Standing], incumbent: Plan) -> Self {
        let cheapest = standings.iter().map(|standing| standing.layout).min().unwrap_or_default();
        let time = |standing: &Standing| standing.cost() - cheapest;
        let before = standings.iter().find(|standing| standing.plan == incumbent).map(time);
        Self { before, after: time(&standings[0]), plans: standings.len() }
    }
}

pub(crate) struct Race<'a> {
    pub(crate) problem: &'a Problem,
    /// The likeliest first. The first one's output is taken to be right.
    pub(crate) plans: &'a [Plan],
    /// The one of them, or of their variants, that is in use.
    pub(crate) incumbent: Plan,
    pub(crate) budget: Option<Duration>,
    pub(crate) compile: &'a (dyn Fn(Plan) -> Result<()> + Sync),
    pub(crate) is_compiled: &'a dyn Fn(Plan) -> bool,
    pub(crate) variants: &'a dyn Fn(Plan) -> Vec<Plan>,
}

/// All of a plan but its pipeline.
fn shape(plan: &Plan) -> (&'static str, [u32; 2], [u32; 2]) {
    (plan.solver, plan.tiling.block, plan.tiling.register)
}

/// For each shape of tile, the plan whose pipeline is most like the first plan's.
pub(crate) fn scouts(plans: &[Plan]) -> Vec<Plan> {
    let (mut scouts, mut seen, first) = (plans.to_vec(), HashSet::new(), plans[0].tiling);
    scouts.sort_by_key(|plan| (plan.tiling.depth != first.depth, plan.tiling.stages.abs_diff(first.stages)));
    scouts.retain(|plan| seen.insert(shape(plan)));
    scouts
}

impl Race<'_> {
    /// The plans that were timed, the winner first; or none if the output is all zeros or not finite, and so
    /// could not expose a wrong plan.
    pub(crate) fn run(&self, trial: &mut dyn Trial) -> Result<Option<Vec<Standing>>> {
        let (start, budget) = (Instant::now(), self.budget);
        let spent = |share| {
            budget.is_some_and(|budget| start.elapsed().as_secs_f64() >= budget.as_secs_f64() * share)
        };
        let (reference, incumbent) = (self.plans[0], self.incumbent);
        let Some(whole) = Expected::new(self.problem, trial.output(reference, Extent::Whole)?) else {
            return Ok(None);
        };
        let sample = whole.part(trial.output(reference, Extent::Sample)?);
        let mut standings = vec![Standing::new(reference, trial)?];
        let mut enter = |standings: &mut Vec<Standing>, plan, compiled: Result<()>| {
            let checked = compiled.and_then(|()| self.check(trial, plan, Extent::Sample, &sample));
            standings.extend(self.unless_failed(plan, checked.and_then(|()| Standing::new(plan, trial))));
        };

        let (compile, mut entered) = (self.compile, HashSet::from([reference]));
        let mut heat = |standings: &mut Vec<Standing>, mut plans: Vec<Plan>| {
            plans.retain(|&plan| entered.insert(plan));
            let compiled =
                compile_all(&plans, |&plan| (plan == incumbent || !spent(0.7)).then(|| compile(plan)))?;
            for (plan, compiled) in plans.into_iter().zip(compiled) {
                if let Some(compiled) = compiled.filter(|_| plan == incumbent || !spent(0.8)) {
                    enter(standings, plan, compiled);
                }
            }
            Result::Ok(())
        };
        let ready = self.plans.iter().copied().filter(|&plan| (self.is_compiled)(plan));
        heat(&mut standings, [incumbent].into_iter().chain(scouts(self.plans)).chain(ready).collect())?;
        standings.sort_by_key(Standing::cost);
        let mut seen = HashSet::new();
        let shapes =
            standings.iter().map(|standing| shape(&standing.plan)).filter(|&shape| seen.insert(shape));
        let best = Vec::from_iter(shapes.take(SHAPES));
        heat(
            &mut standings,
            self.plans.iter().copied().filter(|plan| best.contains(&shape(plan))).collect(),
        )?;

        standings.sort_by_key(Standing::cost);
        let bases = standings.iter().map(|standing| standing.plan).filter(|&plan| plan == plan.base());
        let variants = Vec::from_iter(bases.take(VARIED).flat_map(self.variants));
        for plan in variants.into_iter().filter(|&plan| plan != incumbent).take_while(|_| !spent(0.9)) {
            enter(&mut standings, plan, Ok(()));
        }
        if standings.iter().any(|standing| standing.plan.sort_rows.is_some() || standing.plan.is_blas()) {
            for standing in &mut standings {
                standing.layout = trial.layout_time(standing.plan)?;
            }
        }

        standings.sort_by_key(Standing::cost);
        for _ in (0..ROUNDS).take_while(|_| !spent(1.0)) {
            for (rank, Standing { plan, call, calls, .. }) in standings.iter_mut().enumerate() {
                if rank < FINALISTS || *plan == incumbent {
                    *call = (trial.time(*plan, *calls)? / *calls).min(*call);
                }
            }
        }
        standings.sort_by_key(|standing| match standing.plan {
            plan if plan == incumbent => standing.cost().mul_f64(MARGIN),
            plan if plan == plan.base() => standing.cost(),
            _ => standing.cost().div_f64(MARGIN),
        });

        // If BLAS wins, the next plan stands in for it during graph capture.
        let mut rank = 0;
        while let Some(&Standing { plan, .. }) = standings.get(rank) {
            if rank == 0
                && let Some(holder @ 1..) = standings.iter().position(|standing| standing.plan == incumbent)
                && !wins_duel(trial, &mut standings, holder)?
            {
                standings[..=holder].rotate_right(1);
                continue;
            }
            let checked =
                if plan == reference { Ok(()) } else { self.check(trial, plan, Extent::Whole, &whole) };
            match self.unless_failed(plan, checked) {
                Some(()) if plan.is_blas() && standings.len() > 1 => rank += 1,
                Some(()) => return Ok(Some(standings)),
                None => _ = standings.remove(rank),
            }
        }
        Err(invalid!("no plan computes {}", self.problem))
    }

    fn check(&self, trial: &mut dyn Trial, plan: Plan, extent: Extent, expected: &Expected) -> Result<()> {
        require!(
            expected.agrees_with(&trial.output(plan, extent)?),
            "its output differs from {}'s",
            self.plans[0]
        );
        Ok(())
    }

    fn unless_failed<T>(&self, plan: Plan, outcome: Result<T>) -> Option<T> {
        let problem = self.problem;
        outcome
            .inspect_err(|error| sparsefold_core::warn!("the search of {problem} leaves out {plan}: {error}"))
            .ok()
    }
}

/// Times the leader and the plan at the rank `holder` in turns, and tells whether the leader is faster beyond doubt.
///
/// The least of a few timings can be luck on a busy machine, and the leader was picked from many for its least. So
/// most of its new timings must beat the best that the other has ever shown. By chance, under 1% of duels end so.
fn wins_duel(trial: &mut dyn Trial, standings: &mut [Standing], holder: usize) -> Result<bool> {
    const TURNS: usize = 7;
    const EXCUSED: usize = 2;
    let mut time = |standing: &mut Standing| {
        let call = trial.time(standing.plan, standing.calls)? / standing.calls;
        standing.call = standing.call.min(call);
        Result::Ok(call + standing.layout)
    };
    let mut times = [Duration::ZERO; TURNS];
    for turn in &mut times {
        time(&mut standings[holder])?;
        *turn = time(&mut standings[0])?;
    }
    times.sort_unstable();
    Ok(times[TURNS - 1 - EXCUSED] < standings[holder].cost().mul_f64(MARGIN))
}

#[cfg(test)]
mod tests;

/// Compiles for each job, on all processors. Jobs start in their order, so that a budget is spent on the likeliest.
///
/// The threads end with the call, since a pool that stayed would be lost to a process that forks.
pub fn compile_all<J: Sync, T: Send>(jobs: &[J], compile: impl Fn(&J) -> T + Sync) -> Result<Vec<T>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(jobs.len()).max(1);
    // Compilers recurse deeply.
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
    let pool = pool.map_err(|error| invalid!("could not start {threads} threads to compile on: {error}"))?;
    let numbered = jobs.iter().enumerate().par_bridge().map(|(number, job)| (number, compile(job)));
    Ok(pool.install(|| std::collections::BTreeMap::from_par_iter(numbered)).into_values().collect())
}
