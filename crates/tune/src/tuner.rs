//! The order in which a plan is looked for.

use std::{
    fs,
    num::NonZeroU32,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sparsefold_core::{
    Compile, Config, Constraints, DeviceInfo, Error, ExecutionContext, Operations, Plan, Policy, Problem,
    Result, Rulebook, Search, Solvers, invalid, require,
};

use crate::{
    Choice, Database, Origin, Record, Standing, Timings, Trial, parallel,
    search::Race,
    table::{SHIPPED, Table},
    variety::Variety,
};

/// Chooses and remembers the plans of one device.
pub struct Tuner {
    device: &'static DeviceInfo,
    choices: RwLock<FxHashMap<Key, Choice>>,
    standings: RwLock<FxHashMap<Problem, Vec<Standing>>>,
    database: Option<Database>,
    site_table: Table,
    least_search: Search,
    group_size: Option<NonZeroU32>,
    /// Set by a failure to read, after which the database is left alone.
    unreadable: AtomicBool,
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
            database: config.cache_dir.as_deref().map(Database::in_folder),
            site_table: config.table.as_deref().map(read_table).transpose()?.unwrap_or_default(),
            least_search: config.search,
            group_size: config.group_size,
            unreadable: AtomicBool::new(false),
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
        let policy = context.policy();
        let needed = match choice.origin {
            Origin::Forced | Origin::Search => return false,
            Origin::Database => Search::Always,
            _ => Search::OnMiss,
        };
        let forced = !policy.search_locked && self.least_search >= needed;
        (forced || policy.search >= needed) && !policy.deterministic && !context.is_capturing()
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
        let (plan, timings) = (standings[0].plan, Timings::of(&standings, incumbent));
        self.standings.write().insert(*problem, standings);
        if let Some(database) = self.database(policy).filter(|_| policy.save) {
            let record = Record {
                backend: self.device.selector.backend.name().into(),
                architecture: self.device.architecture.clone(),
                compute_units: self.device.compute_units,
                compiler: self.device.compiler.clone().unwrap_or_default(),
                revision: variety.revision(backend, problem, plans),
                problem: problem.to_string(),
                plan: plan.to_string(),
                workspace: backend.workspace(policy, problem, plan, rulebook)? as u64,
                microseconds: timings.after.as_nanos() as f64 / 1e3,
            };
            database.save(&[record]).unwrap_or_else(|error| warn_once(&error));
        }
        let choice = Choice { plan, origin: Origin::Search, timings: Some(timings), ..current };
        self.choices.write().insert(Key::new(problem, policy), choice);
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

    /// The plans that the policy allows, the likeliest first. It is an error if there is none.
    pub fn candidates(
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
            require!(
                backend.plans(problem).contains(&plan.base())
                    && (plan == plan.base() || backend.variants(problem, plan.base()).contains(&plan)),
                "the plan {plan} does not fit {problem} on {}; pick one of `plans`",
                self.device.selector
            );
            if policy.compile != Compile::Anything {
                backend.load(problem, plan, policy.compile)?;
            }
            return Ok((plan, Origin::Forced));
        }
        let plans = self.candidates(backend, policy, problem)?;
        let variety = Variety::new(problem, policy);
        // A variant that the policy rules out still names a good tiling.
        let named = |name: &str| {
            let mut bases = plans.iter().copied().filter(|plan| name.starts_with(&plan.to_string()));
            bases.find_map(|base| {
                let mut family = [base].into_iter().chain(backend.variants(problem, base));
                let plan = family.find(|plan| plan.to_string() == name)?;
                Some(if variety.allows(&plan) { plan } else { base })
            })
        };

        let records = self.records(policy, problem);
        if !records.is_empty() {
            // The winner among all plans is also the winner among any that include it.
            let revisions = [
                variety.revision(backend, problem, &plans),
                Variety::default().revision(backend, problem, &backend.plans(problem)),
            ];
            let current = records.iter().filter(|record| revisions.contains(&record.revision));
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

    fn database(&self, policy: &Policy) -> Option<&Database> {
        let wanted = policy.database && !policy.deterministic;
        self.database.as_ref().filter(|_| wanted && !self.unreadable.load(Ordering::Relaxed))
    }

    fn records(&self, policy: &Policy, problem: &Problem) -> Vec<Record> {
        let Some(database) = self.database(policy) else { return Vec::new() };
        database.find(self.device, problem).unwrap_or_else(|error| {
            self.unreadable.store(true, Ordering::Relaxed);
            warn_once(&error);
            Vec::new()
        })
    }
}

fn read_table(path: &Path) -> Result<Table> {
    let text = fs::read_to_string(path).map_err(|error| invalid!("{error}"));
    let table = text.and_then(|text| Table::parse(&text));
    table.map_err(|error| invalid!("SPARSEFOLD_TABLE is set to {path:?}: {error}; correct or unset it"))
}

/// Without its database a process only runs slower, or forgets what it found.
fn warn_once(error: &Error) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        sparsefold_core::warn!("{error}");
    }
}
