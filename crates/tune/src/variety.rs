//! What a policy says of a plan's variants.

use sparsefold_core::{Pass, Plan, Planner, Policy, Problem, Splits};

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
    pub(crate) fn tried(self, backend: &dyn Planner, problem: &Problem, plan: Plan) -> Vec<Plan> {
        let is_tried = |variant: &Plan| {
            self.allows(variant)
                && (self.split_k.is_some() || variant.split_k.is_none_or(|parts| is_usual(problem, parts)))
        };
        backend.variants(problem, plan).into_iter().filter(is_tried).collect()
    }

    /// Tells the results of searches apart that had other kernels or variants to choose from.
    pub(crate) fn revision(self, backend: &dyn Planner, problem: &Problem, plans: &[Plan]) -> String {
        let splits = self.split_k.map(|splits| format!("-k{splits}")).unwrap_or_default();
        let order = self.sort_rows.map_or("", |sorted| if sorted { "-sorted" } else { "-unsorted" });
        let kernels = Vec::from_iter(plans.iter().copied().filter(|plan| !plan.is_blas()));
        format!("{:016x}{splits}{order}", backend.revision(problem, &kernels))
    }
}

/// Whether a search tries this split unasked. Very long sums are slow, and matrix units lose digits over them.
fn is_usual(problem: &Problem, parts: u32) -> bool {
    const MOST_ROWS_EACH: usize = 1 << 14;
    Splits::USUAL.contains(parts) && problem.rows <= MOST_ROWS_EACH * (parts as usize - 1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_weight_gradient_is_not_tried_in_few_parts() {
        let fewest = |rows: usize| {
            let problem = format!("weight-gradient/f16/g1/c4x32/k125/r{rows}").parse().unwrap();
            (1..=Splits::MOST).find(|&parts| is_usual(&problem, parts))
        };
        assert_eq!([1 << 14, 1 << 15, 1 << 17].map(fewest), [Some(1), Some(3), Some(12)]);
    }
}
