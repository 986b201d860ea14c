//! Finds the fastest plan whose output is right.
//!
//! Plans are compiled on all processors, and then timed once each. The best few are timed again in turns, so
//! that a drifting clock favours none. Only then are outputs compared, from the fastest on until one agrees:
//! a comparison costs far more than a timing, and a loser's time is never used.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use sparsefold_core::{DType, Plan, Problem, Result, invalid};

use crate::Timings;

const FINALISTS: usize = 5;
const ROUNDS: usize = 5;
/// Calls are timed in batches of about this length, so that a GPU does not wait for each launch.
const BATCH: Duration = Duration::from_millis(1);
const MOST_CALLS: u32 = 32;
/// A plan replaces the one in use only if it wins by more than timings vary.
const MARGIN: f64 = 0.98;

/// One pass on real tensors, which can be run with any plan.
pub trait Trial {
    /// The device's time for so many calls in a row.
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration>;

    /// The output, in which any element that the plan did not write is NaN.
    fn output(&mut self, plan: Plan) -> Result<Vec<f32>>;
}

pub(crate) struct Race<'a> {
    pub(crate) problem: &'a Problem,
    /// The likeliest first. The first one's output is taken to be right.
    pub(crate) plans: &'a [Plan],
    /// The one of them that is in use.
    pub(crate) incumbent: Plan,
    pub(crate) budget: Option<Duration>,
    pub(crate) compile: &'a (dyn Fn(Plan) -> Result<()> + Sync),
}

struct Runner {
    plan: Plan,
    calls: u32,
    times: Vec<Duration>,
}

impl Runner {
    fn start(plan: Plan, trial: &mut dyn Trial) -> Result<Self> {
        // The first call loads what the plan needs.
        trial.time(plan, 1)?;
        let once = trial.time(plan, 1)?;
        let calls = (BATCH.div_duration_f64(once) as u32).clamp(1, MOST_CALLS);
        let time = if calls == 1 { once } else { trial.time(plan, calls)? / calls };
        Ok(Self { plan, calls, times: vec![time] })
    }

    /// Whatever else the machine does can only add to a time.
    fn time(&self) -> Duration {
        self.times.iter().copied().min().unwrap_or_default()
    }
}

impl Race<'_> {
    /// The winner, or none if the output is all zeros or not finite, and so could not expose a wrong plan.
    pub(crate) fn run(&self, trial: &mut dyn Trial) -> Result<Option<(Plan, Timings)>> {
        let start = Instant::now();
        let spent = |share| {
            self.budget
                .is_some_and(|budget| start.elapsed().div_duration_f64(budget) >= share || budget.is_zero())
        };
        let (reference, incumbent) = (self.plans[0], self.incumbent);
        let Some(expected) = Expected::new(self.problem, trial.output(reference)?) else { return Ok(None) };

        let mut runners = vec![Runner::start(reference, trial)?];
        let mut others = self.plans[1..].to_vec();
        others.sort_by_key(|&plan| plan != incumbent);
        let compiled = self.compile_all(&others, &|plan| plan != incumbent && spent(0.7));
        for (plan, compiled) in others.into_iter().zip(compiled) {
            let Some(compiled) = compiled.into_inner().filter(|_| plan == incumbent || !spent(0.9)) else {
                continue;
            };
            match compiled.and_then(|()| Runner::start(plan, trial)) {
                Ok(runner) => runners.push(runner),
                Err(error) => {
                    sparsefold_core::warn!("the search of {} leaves out {plan}: {error}", self.problem)
                }
            }
        }

        runners.sort_by_key(Runner::time);
        for _ in (0..ROUNDS).take_while(|_| !spent(1.0)) {
            for (rank, runner) in runners.iter_mut().enumerate() {
                if rank < FINALISTS || runner.plan == incumbent {
                    runner.times.push(trial.time(runner.plan, runner.calls)? / runner.calls);
                }
            }
        }
        runners
            .sort_by_key(|runner| runner.time().mul_f64(if runner.plan == incumbent { MARGIN } else { 1.0 }));

        let before = runners.iter().find(|runner| runner.plan == incumbent).map(Runner::time);
        for runner @ &Runner { plan, .. } in &runners {
            if plan == reference || expected.agrees_with(&trial.output(plan)?) {
                return Ok(Some((plan, Timings { before, after: runner.time(), plans: runners.len() })));
            }
            sparsefold_core::warn!(
                "the search of {} leaves out {plan}: its output differs from {reference}'s",
                self.problem
            );
        }
        Err(invalid!("no plan computes {}", self.problem))
    }

    /// Each plan's outcome, unless it was skipped.
    fn compile_all(&self, plans: &[Plan], skip: &(dyn Fn(Plan) -> bool + Sync)) -> Vec<OnceLock<Result<()>>> {
        let (outcomes, next) = (vec![OnceLock::new(); plans.len()], AtomicUsize::new(0));
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for number in numbers.take_while(|&number| number < plans.len() && !skip(plans[number])) {
                outcomes[number].get_or_init(|| (self.compile)(plans[number]));
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(plans.len()) {
                // Compilers recurse deeply. A thread that does not start leaves its share to the others.
                _ = thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work);
            }
            work();
        });
        outcomes
    }
}

/// The right output, and how far rounding may take another from it.
struct Expected {
    values: Vec<f32>,
    tolerance: f32,
    /// A sum that cancels still has the rounding error of its terms, so no value counts as smaller than this.
    floor: f32,
}

impl Expected {
    fn new(problem: &Problem, values: Vec<f32>) -> Option<Self> {
        let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
        let typical = (squares / values.len() as f64).sqrt() as f32;
        let (tolerance, least_normal) = match problem.dtype {
            DType::F16 => (4e-3, 6.2e-5),
            DType::F32 if !problem.tf32 => (2e-4, f32::MIN_POSITIVE),
            _ => (2e-2, f32::MIN_POSITIVE),
        };
        (typical.is_finite() && typical >= least_normal).then_some(Self { values, tolerance, floor: typical })
    }

    fn agrees_with(&self, actual: &[f32]) -> bool {
        let mut pairs = actual.iter().zip(&self.values);
        pairs.all(|(actual, expected)| {
            (actual - expected).abs() <= self.tolerance * (expected.abs() + self.floor)
        })
    }
}

#[cfg(test)]
mod tests {
    use sparsefold_core::Tiling;

    use super::*;

    /// Each plan's solver, microseconds and output.
    struct Script<'a>(&'a [(&'static str, u64, f32)]);

    impl Script<'_> {
        fn entry(&self, plan: Plan) -> (&str, u64, f32) {
            *self.0.iter().find(|entry| entry.0 == plan.solver).unwrap()
        }

        fn winner(mut self, incumbent: usize, budget: Option<Duration>) -> Option<&'static str> {
            let tiling = Tiling::new([1, 1], [1, 1], 1, 1);
            let plans: Vec<_> = self.0.iter().map(|entry| Plan::new(entry.0, tiling)).collect();
            let race = Race {
                problem: &"forward/f32/g1/c4x4/k27/r1".parse().unwrap(),
                plans: &plans,
                incumbent: plans[incumbent],
                budget,
                compile: &|plan| if plan.solver == "broken" { Err(invalid!("no")) } else { Ok(()) },
            };
            race.run(&mut self).unwrap().map(|(plan, _)| plan.solver)
        }
    }

    impl Trial for Script<'_> {
        fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
            Ok(Duration::from_micros(self.entry(plan).1) * calls)
        }

        fn output(&mut self, plan: Plan) -> Result<Vec<f32>> {
            Ok(vec![self.entry(plan).2])
        }
    }

    #[test]
    fn the_fastest_right_plan_wins() {
        let wrong = [("broken", 1, 1.0), ("wrong", 2, 1.01), ("lazy", 3, f32::NAN)];
        let plans = [[("default", 100, 1.0), ("slow", 200, 1.0), ("fast", 50, 1.00001)], wrong].concat();
        assert_eq!(Script(&plans).winner(0, None), Some("fast"));
    }

    #[test]
    fn the_plan_in_use_stays_unless_it_is_clearly_beaten_or_wrong() {
        assert_eq!(Script(&[("default", 99, 1.0), ("stored", 100, 1.0)]).winner(1, None), Some("stored"));
        assert_eq!(Script(&[("default", 99, 1.0), ("stored", 10, 2.0)]).winner(1, None), Some("default"));
    }

    #[test]
    fn with_no_budget_left_only_the_default_and_the_plan_in_use_compete() {
        let plans = [("default", 100, 1.0), ("fast", 10, 1.0), ("stored", 50, 1.0)];
        assert_eq!(Script(&plans).winner(2, Some(Duration::ZERO)), Some("stored"));
    }

    #[test]
    fn an_output_that_proves_nothing_decides_nothing() {
        for value in [0.0, f32::INFINITY, f32::NAN] {
            assert_eq!(Script(&[("default", 100, value), ("fast", 10, value)]).winner(0, None), None);
        }
    }
}
