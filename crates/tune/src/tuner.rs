//! The order in which a plan is looked for.

use std::{fs, path::Path};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sparsefold_core::{
    Compile, Config, Constraints, DeviceInfo, ExecutionContext, Plan, Planner, Policy, Problem, Result,
    Rulebook, Solvers, invalid,
};

use crate::{
    Choice, Entry, Origin, Record, Standing, Timings, Trial,
    offer::Offer,
    record::microseconds,
    search::{Race, compile_all, scouts},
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
        })
    }

    /// The best plan that is known without a search. After the first time, this is one look-up in memory.
    pub fn choose(&self, backend: &dyn Planner, policy: &Policy, problem: &Problem) -> Result<Choice> {
        let key = Key::new(problem, policy);
        if let Some(&choice) = self.choices.read().get(&key) {
            return Ok(choice);
        }
        let (plan, origin) = self.look_up(self.offer(backend, policy, problem))?;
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
        backend: &dyn Planner,
        policy: &Policy,
        current: Choice,
        rulebook: &Rulebook,
        trial: &mut dyn Trial,
    ) -> Result<Choice> {
        let (problem, incumbent) = (&current.problem, current.plan);
        let offer = self.offer(backend, policy, problem);
        let (plans, variety) = (&offer.plans()?, offer.variety());
        let (compile, variants) = (&|plan| offer.load(plan), &|plan| variety.tried(backend, problem, plan));
        let is_compiled = &|plan| backend.load(problem, plan, Compile::Nothing).is_ok();
        let race = Race { problem, plans, incumbent, budget: policy.budget, compile, is_compiled, variants };
        let Some(standings) = race.run(trial)? else { return Ok(current) };

        // The best of the other plans serves wherever BLAS cannot. The winner is saved last, and so is found first.
        let has_stand_in = standings[0].plan.is_blas() && standings.len() > 1;
        let (revision, mut entries, mut choice) =
            (variety.revision(backend, problem, plans), Vec::new(), current);
        for rank in (0..=usize::from(has_stand_in)).rev() {
            let (plan, timings) = (standings[rank].plan, Timings::of(&standings[rank..], incumbent));
            entries.push(Entry::Plan(Record {
                backend: self.device.selector.backend.name().into(),
                architecture: self.device.architecture.clone(),
                compute_units: self.device.compute_units,
                compiler: self.device.compiler.clone().unwrap_or_default(),
                revision: offer.stamp(&revision, &plan.to_string()),
                problem: problem.to_string(),
                plan: plan.to_string(),
                workspace: backend.workspace(policy, problem, plan, rulebook)? as u64,
                microseconds: microseconds(timings.after),
            }));
            let solvers = if rank == 0 { policy.solvers } else { policy.solvers.without(Solvers::BLAS) };
            choice = Choice { plan, origin: Origin::Search, timings: Some(timings), ..current };
            self.choices.write().insert(Key { solvers, ..Key::new(problem, policy) }, choice);
        }
        self.store.save(policy, &entries);
        self.standings.write().insert(*problem, standings);
        Ok(choice)
    }

    /// What the last search of the problem measured, the winner first.
    pub fn standings(&self, problem: &Problem) -> Vec<Standing> {
        self.standings.read().get(problem).cloned().unwrap_or_default()
    }

    /// Loads the plans with which the problems' searches start, or else `all`. One that fails is left for a search to report.
    pub fn compile(
        &self,
        backend: &dyn Planner,
        policy: &Policy,
        problems: &[Problem],
        all: bool,
    ) -> Result<()> {
        let mut jobs = Vec::new();
        for problem in problems {
            let offer = self.offer(backend, policy, problem);
            let plans = offer.plans()?;
            jobs.extend(if all { plans } else { scouts(&plans) }.into_iter().map(|plan| (offer, plan)));
        }
        compile_all(&jobs, |&(offer, plan)| offer.load(plan)).map(drop)
    }

    /// The most workspace that any plan takes which a call could get under the policy.
    pub fn workspace(
        &self,
        backend: &dyn Planner,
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
    pub fn candidates(&self, backend: &dyn Planner, policy: &Policy, problem: &Problem) -> Result<Vec<Plan>> {
        self.offer(backend, policy, problem).plans()
    }

    fn offer<'a>(&self, backend: &'a dyn Planner, policy: &'a Policy, problem: &'a Problem) -> Offer<'a> {
        Offer { device: self.device.selector, backend, policy, problem }
    }

    fn look_up(&self, offer: Offer<'_>) -> Result<(Plan, Origin)> {
        let Offer { backend, policy, problem, .. } = offer;
        if let Some(plan) = policy.plan {
            return offer.check_forced(plan).map(|()| (plan, Origin::Forced));
        }
        let plans = offer.kernel_plans().or_else(|_| offer.plans())?;
        let named = |name: &str| offer.named(&plans, name);

        let records = self.store.read(policy, |database| database.find(self.device, problem));
        if !records.is_empty() {
            // The winner among all plans is also the winner among any that include it.
            let revisions = [
                offer.variety().revision(backend, problem, &plans),
                Variety::default().revision(backend, problem, &backend.plans(problem)),
            ];
            let is_current = |record: &&Record| {
                revisions.iter().any(|revision| offer.stamp(revision, &record.plan) == record.revision)
            };
            if let Some(plan) = records.iter().rev().filter(is_current).find_map(|record| named(&record.plan))
            {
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

fn read_table(path: &Path) -> Result<Table> {
    let text = fs::read_to_string(path).map_err(|error| invalid!("{error}"));
    let table = text.and_then(|text| Table::parse(&text));
    table.map_err(|error| invalid!("SPARSEFOLD_TABLE is set to {path:?}: {error}; correct or unset it"))
}
