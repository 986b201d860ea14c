//! The order in which a plan is looked for.

use std::{fs, num::NonZeroU32, path::Path};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sparsefold_core::{
    Compile, Config, Constraints, DeviceInfo, Error, ExecutionContext, Operations, Plan, Policy, Problem,
    Result, Rulebook, Solvers, Tiling, invalid, require,
};

use crate::{
    Choice, Entry, Origin, Record, Standing, Timings, Trial, parallel,
    record::microseconds,
    search::Race,
    store::Store,
    table::{SHIPPED, Table},
    variety::Variety,
};

/// Chooses and remembers the plans of one device.
pub struct Tuner {
    device: &'static DeviceInfo,
    choices: RwLock<FxHashMap<Key, Choice>>,
    standings: RwLock<FxHashMap<Problem, Vec<Standing>>>,
    store: Store,
    site_table: Table,
    group_size: Option<NonZeroU32>,
}

/// A problem, and all of a policy that bears on its plan.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    problem: Problem,
    forced: Option<Plan>,
    database: bool,
    deterministic: bool,
    solvers: Solvers,
    compile: Compile,
    constraints: Option<Constraints>,
    variety: Variety,
    workspace_limit: Option<usize>,
}

impl Key {
    fn new(problem: &Problem, policy: &Policy) -> Self {
        let &Policy { plan: forced, database, deterministic, solvers, compile, ref constraints, .. } = policy;
        Self {
            problem: *problem,
            forced,
            database,
            deterministic,
            solvers,
            compile,
            constraints: constraints.clone(),
            variety: Variety::new(problem, policy),
            workspace_limit: policy.workspace_limit,
        }
    }
}

impl Tuner {
    /// Reads the site's table, if there is one, and no other file.
    pub fn new(device: &'static DeviceInfo) -> Result<Self> {
        let config = Config::get()?;
        Ok(Self {
            device,
            choices: RwLock::default(),
            standings: RwLock::default(),
            store: Store::new()?,
            site_table: config.table.as_deref().map(read_table).transpose()?.unwrap_or_default(),
            group_size: config.group_size,
        })
    }

    /// The best plan that is known without a search. After the first time, this is one look-up in memory.
    pub fn choose(&self, backend: &dyn Operations, policy: &Policy, problem: &Problem) -> Result<Choice> {
        let key = Key::new(problem, policy);
        if let Some(&choice) = self.choices.read().get(&key) {
            return Ok(choice);
        }
        let (plan, origin) = self.look_up(backend, policy, problem)?;
        Ok(*self.choices.write().entry(key).or_insert(Choice {
            problem: *problem,
            plan,
            origin,
            timings: None,
        }))
    }

    /// Whether a call should [`search`](Self::search) before it settles for this choice.
    pub fn wants_search(&self, context: &ExecutionContext, choice: &Choice) -> bool {
        self.store.wants_search(context, choice.origin)
    }

    /// Times the problem's plans, and keeps the winner in place of `current`.
    ///
    /// No lock is held meanwhile, because the trial's allocator may wait for Python's.
    pub fn search(
        &self,
        backend: &dyn Operations,
        policy: &Policy,
        current: Choice,
        rulebook: &Rulebook,
        trial: &mut dyn Trial,
    ) -> Result<Choice> {
        let (problem, incumbent) = (&current.problem, current.plan);
        let (plans, compile) = (&self.candidates(backend, policy, problem)?, &|plan| {
            backend.load(problem, plan, policy.compile)
        });
        let variety = Variety::new(problem, policy);
        let variants = &|plan| variety.tried(backend, problem, plan);
        let race = Race { problem, plans, incumbent, budget: policy.budget, compile, variants };
        let Some(standings) = race.run(trial)? else { return Ok(current) };
        let revision = variety.revision(backend, problem, plans);
        let record = |rank: usize| {
            let (plan, timings) = (standings[rank].plan, Timings::of(&standings[rank..], incumbent));
            let record = Record {
                backend: self.device.selector.backend.name().into(),
                architecture: self.device.architecture.clone(),
                compute_units: self.device.compute_units,
                compiler: self.device.compiler.clone().unwrap_or_default(),
                revision: with_library(
                    &revision,
                    plan.is_blas().then(|| backend.blas_plan(policy, problem)).flatten(),
                ),
                problem: problem.to_string(),
                plan: plan.to_string(),
                workspace: backend.workspace(policy, problem, plan, rulebook)? as u64,
                microseconds: microseconds(timings.after),
            };
            Ok::<_, Error>((
                Choice { plan, origin: Origin::Search, timings: Some(timings), ..current },
                Entry::Plan(record),
            ))
        };
        let (choice, winner) = record(0)?;
        // The best of the other plans serves wherever BLAS cannot. The newer record comes first.
        let (other, runner_up) =
            (choice.plan.is_blas() && standings.len() > 1).then(|| record(1)).transpose()?.unzip();
        self.store.save(policy, &Vec::from_iter(runner_up.into_iter().chain([winner])));
        let without_blas =
            Key { solvers: policy.solvers.without(Solvers::BLAS), ..Key::new(problem, policy) };
        let stand_in = other.map(|other| (without_blas, other));
        self.choices.write().extend([(Key::new(problem, policy), choice)].into_iter().chain(stand_in));
        self.standings.write().insert(*problem, standings);
        Ok(choice)
    }

    /// What the last search of the problem measured, the winner first.
    pub fn standings(&self, problem: &Problem) -> Vec<Standing> {
        self.standings.read().get(problem).cloned().unwrap_or_default()
    }

    /// Loads every plan that the policy allows for the problems. One that fails is left for a search to report.
    pub fn compile(&self, backend: &dyn Operations, policy: &Policy, problems: &[Problem]) -> Result<()> {
        let mut jobs = Vec::new();
        for problem in problems {
            jobs.extend(self.candidates(backend, policy, problem)?.into_iter().map(|plan| (problem, plan)));
        }
        parallel::map(&jobs, |&(problem, plan)| backend.load(problem, plan, policy.compile));
        Ok(())
    }

    /// The most workspace that any plan takes which a call could get under the policy.
    pub fn workspace(
        &self,
        backend: &dyn Operations,
        policy: &Policy,
        problem: &Problem,
        rulebook: &Rulebook,
    ) -> Result<usize> {
        let bytes = |plan| backend.workspace(policy, problem, plan, rulebook);
        if policy.plan.is_some() {
            return bytes(self.choose(backend, policy, problem)?.plan);
        }
        let variety = Variety::new(problem, policy);
        let family = |plan| {
            let variants = backend.variants(problem, plan).into_iter();
            variants.filter(|variant| variety.allows(variant)).chain([plan])
        };
        let mut plans = self.candidates(backend, policy, problem)?.into_iter().flat_map(family);
        plans.try_fold(0, |most, plan| Ok(bytes(plan)?.max(most)))
    }

    /// The plans that the policy allows, the likeliest first and BLAS last. It is an error if there is none.
    pub fn candidates(
        &self,
        backend: &dyn Operations,
        policy: &Policy,
        problem: &Problem,
    ) -> Result<Vec<Plan>> {
        let blas = blas_plan(backend, policy, problem).map(|(plan, _)| plan);
        match (self.kernel_plans(backend, policy, problem), blas) {
            (Ok(plans), _) => Ok(plans.into_iter().chain(blas).collect()),
            (Err(_), Some(blas)) => Ok(vec![blas]),
            (Err(error), None) => Err(error),
        }
    }

    /// Those of them that are not BLAS, and so can be listed without loading it.
    fn kernel_plans(
        &self,
        backend: &dyn Operations,
        policy: &Policy,
        problem: &Problem,
    ) -> Result<Vec<Plan>> {
        let (selector, mut candidates) = (self.device.selector, Vec::new());
        for plan in backend.plans(problem) {
            let footprint = backend.footprint(problem, plan)?;
            if policy.solvers.contains(footprint.family) {
                candidates.push((plan, footprint));
            }
        }
        require!(
            !candidates.is_empty(),
            "no solver that the policy allows on {selector} computes {problem}; see SPARSEFOLD_SOLVERS"
        );
        if let Some(most) = self.group_size {
            candidates.retain(|(_, footprint)| footprint.threads <= most.get());
            require!(
                !candidates.is_empty(),
                "no plan for {problem} has work-groups of at most {most} threads; raise SPARSEFOLD_GROUP_SIZE"
            );
        }
        if let Some(constraints) = &policy.constraints {
            constraints.narrow(problem, &mut candidates)?;
        }
        let mut plans: Vec<_> = candidates.into_iter().map(|(plan, _)| plan).collect();
        if policy.compile != Compile::Anything {
            plans.retain(|&plan| backend.load(problem, plan, policy.compile).is_ok());
            require!(
                !plans.is_empty(),
                "no plan for {problem} is compiled for {selector}; run once with SPARSEFOLD_COMPILE=anything"
            );
        }
        Ok(plans)
    }

    fn look_up(
        &self,
        backend: &dyn Operations,
        policy: &Policy,
        problem: &Problem,
    ) -> Result<(Plan, Origin)> {
        if let Some(plan) = policy.plan {
            let base = plan.base();
            let is_known = match plan.is_blas() {
                true => backend.blas_plan(policy, problem).is_some_and(|(known, _)| known == base),
                false => backend.plans(problem).contains(&base),
            };
            require!(
                is_known && (plan == base || backend.variants(problem, base).contains(&plan)),
                "the plan {plan} does not fit {problem} on {}; pick one of `plans`",
                self.device.selector
            );
            if policy.compile != Compile::Anything {
                backend.load(problem, plan, policy.compile)?;
            }
            return Ok((plan, Origin::Forced));
        }
        let plans = self
            .kernel_plans(backend, policy, problem)
            .or_else(|_| self.candidates(backend, policy, problem))?;
        let blas_named = |name: &str| {
            let is_blas = name.ends_with(&Tiling::NONE.to_string());
            is_blas.then(|| blas_plan(backend, policy, problem))?.filter(|(plan, _)| plan.to_string() == name)
        };
        let variety = Variety::new(problem, policy);
        // A variant that the policy rules out still names a good tiling.
        let named = |name: &str| {
            let mut bases = plans.iter().copied().filter(|plan| name.starts_with(&plan.to_string()));
            let own = bases.find_map(|base| {
                let mut family = [base].into_iter().chain(backend.variants(problem, base));
                let plan = family.find(|plan| plan.to_string() == name)?;
                Some(if variety.allows(&plan) { plan } else { base })
            });
            own.or_else(|| Some(blas_named(name)?.0))
        };

        let records = self.store.read(policy, |database| database.find(self.device, problem));
        if !records.is_empty() {
            // The winner among all plans is also the winner among any that include it.
            let revisions = [
                variety.revision(backend, problem, &plans),
                Variety::default().revision(backend, problem, &backend.plans(problem)),
            ];
            let current = records.iter().filter(|record| {
                revisions
                    .iter()
                    .any(|revision| with_library(revision, blas_named(&record.plan)) == record.revision)
            });
            if let Some(plan) = current.rev().find_map(|record| named(&record.plan)) {
                return Ok((plan, Origin::Database));
            }
        }
        let tables = [(&self.site_table, Origin::SiteTable), (&*SHIPPED, Origin::ShippedTable)];
        let listed = tables.into_iter().find_map(|(table, origin)| {
            table.plans(self.device, problem).find_map(named).map(|plan| (plan, origin))
        });
        Ok(listed.unwrap_or((plans[0], Origin::Heuristic)))
    }
}

/// Constraints rule BLAS out, since its tiles are not known.
fn blas_plan<'a>(backend: &'a dyn Operations, policy: &Policy, problem: &Problem) -> Option<(Plan, &'a str)> {
    let is_free = policy.constraints.as_ref().is_none_or(|constraints| !constraints.apply_to(problem));
    (policy.solvers.contains(Solvers::BLAS) && is_free).then(|| backend.blas_plan(policy, problem))?
}

/// A win by BLAS holds only for the library that won.
fn with_library(revision: &str, blas: Option<(Plan, &str)>) -> String {
    blas.map_or_else(|| revision.into(), |(_, library)| format!("{revision} {library}"))
}

fn read_table(path: &Path) -> Result<Table> {
    let text = fs::read_to_string(path).map_err(|error| invalid!("{error}"));
    let table = text.and_then(|text| Table::parse(&text));
    table.map_err(|error| invalid!("SPARSEFOLD_TABLE is set to {path:?}: {error}; correct or unset it"))
}
