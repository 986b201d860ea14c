//! The list of cases. A name's first part is its module's.

mod batch_norm;
mod blas;
mod chains;
mod convolution;
mod dense;
mod gradients;
mod huge;
mod int8;
mod kernels;
mod lattices;
mod layouts;
mod memory;
mod norms;
mod pitfalls;
mod points;
mod pooling;
mod repeatability;
mod replay;
mod rows;
mod rulebooks;
mod tensors;
mod two_of_four;
mod voxels;

use crate::{Case, Tier};

pub fn all() -> Vec<Case> {
    let modules = [
        tensors::cases,
        voxels::cases,
        rulebooks::cases,
        lattices::cases,
        blas::cases,
        convolution::cases,
        layouts::cases,
        chains::cases,
        gradients::cases,
        int8::cases,
        two_of_four::cases,
        batch_norm::cases,
        norms::cases,
        pooling::cases,
        points::cases,
        rows::cases,
        dense::cases,
        pitfalls::cases,
        repeatability::cases,
        replay::cases,
        kernels::cases,
        memory::cases,
        huge::cases,
    ];
    modules.into_iter().flat_map(|cases| cases()).collect()
}

fn small_if(condition: bool) -> Tier {
    if condition { Tier::Small } else { Tier::Normal }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_distinct() {
        let mut names = std::collections::HashSet::new();
        for case in super::all() {
            assert!(names.insert(case.name().to_owned()), "{case:?} is listed twice");
        }
    }
}
