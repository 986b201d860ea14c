//! The plans that a backend has for one problem, as far as the policy allows them.

use sparsefold_core::{
    Compile, Config, Plan, Planner, Policy, Problem, Result, Selector, Solvers, Tiling, require,
};

use crate::variety::Variety;

#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub(crate) device: Selector,
    pub(crate) backend: &'a dyn Planner,
    pub(crate) policy: &'a Policy,
    pub(crate) problem: &'a Problem,
}

impl<'a> Offer<'a> {
    /// All of them but the variants, the likeliest first and BLAS last. It is an error if there is none.
    pub(crate) fn plans(self) -> Result<Vec<Plan>> {
        match (self.kernel_plans(), self.blas()) {
            (Ok(plans), blas) => Ok(plans.into_iter().chain(blas.map(|(plan, _)| plan)).collect()),
            (Err(_), Some((plan, _))) => Ok(vec![plan]),
            (Err(error), None) => Err(error),
        }
    }

    /// Those that are not BLAS, and so can be listed without loading it.
    pub(crate) fn kernel_plans(self) -> Result<Vec<Plan>> {
        let (Self { device, backend, policy, problem }, mut candidates) = (self, Vec::new());
        for plan in backend.plans(problem) {
            let footprint = backend.footprint(problem, plan)?;
            if policy.solvers.contains(footprint.family) {
                candidates.push((plan, footprint));
            }
        }
        require!(
            !candidates.is_empty(),
            "no solver that the policy allows on {device} computes {problem}; see SPARSEFOLD_SOLVERS"
        );
        if let Some(most) = Config::get()?.group_size {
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
            plans.retain(|&plan| self.load(plan).is_ok());
            require!(
                !plans.is_empty(),
                "no plan for {problem} is compiled for {device}; run once with SPARSEFOLD_COMPILE=anything"
            );
        }
        Ok(plans)
    }

    /// The BLAS plan and its library. Constraints rule it out, since its tiles are not known.
    fn blas(self) -> Option<(Plan, &'a str)> {
        let Self { backend, policy, problem, .. } = self;
        let is_free = policy.constraints.as_ref().is_none_or(|constraints| !constraints.apply_to(problem));
        (policy.solvers.contains(Solvers::BLAS) && is_free).then(|| backend.blas_plan(policy, problem))?
    }

    /// The same if it has this name. No other name loads the library.
    fn blas_named(self, name: &str) -> Option<(Plan, &'a str)> {
        let is_blas = name.ends_with(&Tiling::NONE.to_string());
        is_blas.then(|| self.blas())?.filter(|(plan, _)| plan.to_string() == name)
    }

    /// The plan of a stored name, if it is BLAS, one of `plans` or a variant of one. A variant that the policy
    /// rules out still names a good tiling.
    pub(crate) fn named(self, plans: &[Plan], name: &str) -> Option<Plan> {
        let own = plans.iter().find_map(|plan| plan.with_name(name).filter(|&plan| self.has_variant(plan)));
        let allowed = own.map(|plan| if self.variety().allows(&plan) { plan } else { plan.base() });
        allowed.or_else(|| Some(self.blas_named(name)?.0))
    }

    /// The revision that a record of the named plan has. A win by BLAS holds only for the library that won.
    pub(crate) fn stamp(self, revision: &str, name: &str) -> String {
        self.blas_named(name).map_or_else(|| revision.into(), |(_, library)| format!("{revision} {library}"))
    }

    /// Checks a plan that the policy names. It need only fit the problem, and be compiled if it has to be.
    pub(crate) fn check_forced(self, plan: Plan) -> Result<()> {
        let Self { device, backend, policy, problem } = self;
        let is_known = match plan.is_blas() {
            true => backend.blas_plan(policy, problem).is_some_and(|(known, _)| known == plan.base()),
            false => backend.plans(problem).contains(&plan.base()),
        };
        require!(
            is_known && self.has_variant(plan),
            "the plan {plan} does not fit {problem} on {device}; pick one of `plans`"
        );
        if policy.compile == Compile::Anything { Ok(()) } else { self.load(plan) }
    }

    pub(crate) fn load(self, plan: Plan) -> Result<()> {
        self.backend.load(self.problem, plan, self.policy.compile)
    }

    pub(crate) fn variety(self) -> Variety {
        Variety::new(self.problem, self.policy)
    }

    fn has_variant(self, plan: Plan) -> bool {
        plan == plan.base() || self.backend.variants(self.problem, plan.base()).contains(&plan)
    }
}
