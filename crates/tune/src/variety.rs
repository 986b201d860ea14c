//! What a policy says of a plan's variants.

use sparsefold_core::{Operations, Pass, Plan, Policy, Problem, Splits};

/// The settings that narrow them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variety {
    split_k: Option<Splits>,
    sort_rows: Option<bool>,
}

impl Variety {
    /// Each pass has variants of one kind, so the other setting does not bear on it.
    pub(crate) fn new(problem: &Problem, policy: &Policy) -> Self {
        match problem.pass {
            Pass::WeightGradient => Self { split_k: policy.split_k, sort_rows: None },
            _ => Self { split_k: None, sort_rows: policy.sort_rows },
        }
    }

    pub(crate) fn allows(self, variant: &Plan) -> bool {
        self.sort_rows.is_none()
            && self.split_k.zip(variant.split_k).is_none_or(|(splits, parts)| splits.contains(parts))
    }

    /// The variants that a search tries.
    pub(crate) fn tried(self, backend: &dyn Operations, problem: &Problem, plan: Plan) -> Vec<Plan> {
        let usual = Self { split_k: self.split_k.or(Some(Splits::USUAL)), ..self };
        backend.variants(problem, plan).into_iter().filter(|variant| usual.allows(variant)).collect()
    }

    /// Tells the results of searches apart that had other kernels or variants to choose from.
    pub(crate) fn revision(self, backend: &dyn Operations, problem: &Problem, plans: &[Plan]) -> String {
        let splits = self.split_k.map(|splits| format!("-k{splits}")).unwrap_or_default();
        let order = self.sort_rows.map_or("", |sorted| if sorted { "-sorted" } else { "-unsorted" });
        let kernels = Vec::from_iter(plans.iter().copied().filter(|plan| !plan.is_blas()));
        format!("{:016x}{splits}{order}", backend.revision(problem, &kernels))
    }
}
