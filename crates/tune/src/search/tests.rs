//! Races between scripted plans.

use sparsefold_core::Tiling;

use super::*;

/// Each plan's solver, microseconds and output. Sorted rows halve a time, and `subtle` is right in the sample.
struct Script<'a>(&'a [(&'static str, u64, f32)]);

const SORTING: Duration = Duration::from_micros(40);

impl Script<'_> {
    fn entry(&self, plan: Plan) -> (&str, u64, f32) {
        *self.0.iter().find(|entry| entry.0 == plan.solver).unwrap()
    }

    fn race(mut self, incumbent: usize, budget: Option<Duration>) -> Option<Vec<Standing>> {
        let tiling = Tiling::new([1, 1], [1, 1], 1, 1);
        let plans: Vec<_> = self.0.iter().map(|entry| Plan::new(entry.0, tiling)).collect();
        let race = Race {
            problem: &"forward/f32/g1/c4x4/k27/r1".parse().unwrap(),
            plans: &plans,
            incumbent: plans[incumbent],
            budget,
            compile: &|plan| if plan.solver == "broken" { Err(invalid!("no")) } else { Ok(()) },
            is_compiled: &|_| false,
            variants: &|mut plan| {
                plan.sort_rows = Some(true);
                Vec::from_iter((plan.solver == "sortable").then_some(plan))
            },
        };
        race.run(&mut self).unwrap()
    }

    fn winner(self, incumbent: usize, budget: Option<Duration>) -> Option<&'static str> {
        self.race(incumbent, budget).map(|standings| standings[0].plan.solver)
    }
}

impl Trial for Script<'_> {
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
        Ok(Duration::from_micros(self.entry(plan).1 >> u32::from(plan.sort_rows.is_some())) * calls)
    }

    fn layout_time(&mut self, plan: Plan) -> Result<Duration> {
        Ok(SORTING * plan.sort_rows.is_some().into())
    }

    fn output(&mut self, plan: Plan, extent: Extent) -> Result<Vec<f32>> {
        let hides = plan.solver == "subtle" && extent == Extent::Sample;
        Ok(vec![if hides { self.0[0].2 } else { self.entry(plan).2 }])
    }
}

#[test]
fn a_wrong_plan_is_never_ranked_even_if_it_is_slow() {
    let plans = [("default", 100, 1.0), ("wrong", 200, 2.0), ("subtle", 1, 2.0), ("slow", 300, 1.0)];
    let ranked = Script(&plans).race(0, None).unwrap().into_iter().map(|standing| standing.plan.solver);
    assert_eq!(Vec::from_iter(ranked), ["default", "slow"]);
}

/// A plan takes as many microseconds as its tile has rows, less its stages.
struct ByTiling;

impl Trial for ByTiling {
    fn time(&mut self, Plan { tiling, .. }: Plan, calls: u32) -> Result<Duration> {
        Ok(Duration::from_micros((tiling.block[0] - tiling.stages).into()) * calls)
    }

    fn layout_time(&mut self, _: Plan) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    fn output(&mut self, _: Plan, _: Extent) -> Result<Vec<f32>> {
        Ok(vec![1.0])
    }
}

#[test]
fn a_slow_shapes_other_pipelines_compete_only_if_they_are_compiled() {
    let pipelines = |rows| [2, 3, 4].map(|stages| Plan::new("", Tiling::new([rows, 1], [1, 1], 1, stages)));
    let plans = [50, 40, 30, 20, 10].map(pipelines).concat();
    for (are_compiled, timed) in [(false, 11), (true, 15)] {
        let race = Race {
            problem: &"forward/f32/g1/c4x4/k27/r1".parse().unwrap(),
            plans: &plans,
            incumbent: plans[0],
            budget: None,
            compile: &|_| Ok(()),
            is_compiled: &|_| are_compiled,
            variants: &|_| Vec::new(),
        };
        let standings = race.run(&mut ByTiling).unwrap().unwrap();
        assert_eq!((standings[0].plan, standings.len()), (plans[14], timed));
    }
}

/// Like [`ByTiling`], but most timings are held up by other programs.
struct Busy(fastrand::Rng);

impl Trial for Busy {
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
        let delay = if self.0.u8(..10) == 0 { 0.0 } else { 3.0 * self.0.f64() };
        Ok(ByTiling.time(plan, calls)?.mul_f64(1.0 + delay))
    }

    fn layout_time(&mut self, plan: Plan) -> Result<Duration> {
        ByTiling.layout_time(plan)
    }

    fn output(&mut self, plan: Plan, extent: Extent) -> Result<Vec<f32>> {
        ByTiling.output(plan, extent)
    }
}

#[test]
fn on_a_busy_machine_only_a_win_beyond_the_noise_counts() {
    let upsets = |challengers: u32| {
        let plan = |(rows, columns)| Plan::new("", Tiling::new([rows, columns], [1, 1], 1, 1));
        let plans = Vec::from_iter(
            [(5000, 1)].into_iter().chain((2..9).map(|columns| (challengers, columns))).map(plan),
        );
        let race = Race {
            problem: &"forward/f32/g1/c4x4/k27/r1".parse().unwrap(),
            plans: &plans,
            incumbent: plans[0],
            budget: None,
            compile: &|_| Ok(()),
            is_compiled: &|_| true,
            variants: &|_| Vec::new(),
        };
        let winner = |seed| race.run(&mut Busy(fastrand::Rng::with_seed(seed))).unwrap().unwrap()[0].plan;
        (0..100).filter(|&seed| winner(seed) != plans[0]).count()
    };
    assert!(upsets(5000) <= 1);
    assert_eq!(upsets(1000), 100);
}

#[test]
fn sorting_wins_only_where_it_repays_its_layout() {
    let winner = |time| Script(&[("sortable", time, 1.0)]).race(0, None).unwrap()[0];
    assert_eq!(winner(70).plan.sort_rows, None);
    assert_eq!((winner(100).plan.sort_rows, winner(100).layout), (Some(true), SORTING));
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
