//! Applies constraints to a problem's plans.

use std::cmp::Reverse;

use super::{Constraint, Constraints, Dimension, Limit, Subject};
use crate::{Channels, Footprint, Pass, Plan, Problem, Result, invalid};

type Candidate = (Plan, Footprint);

impl Dimension {
    /// Its place among a product's rows, columns and depth.
    fn axis(self, pass: Pass) -> usize {
        let [sites, input, output] = match pass {
            Pass::Forward => [0, 2, 1],
            Pass::InputGradient => [0, 1, 2],
            Pass::WeightGradient => [2, 1, 0],
        };
        match self {
            Self::Rows => 0,
            Self::Columns => 1,
            Self::Depth => 2,
            Self::Sites => sites,
            Self::InputChannels => input,
            Self::OutputChannels => output,
        }
    }
}

impl Subject {
    /// None for a register tile's extent along the reduction.
    fn value(self, pass: Pass, (Plan { tiling, .. }, footprint): &Candidate) -> Option<u32> {
        match self {
            Self::Block(dimension) => {
                Some([tiling.block[0], tiling.block[1], tiling.depth][dimension.axis(pass)])
            }
            Self::Register(dimension) => tiling.register.get(dimension.axis(pass)).copied(),
            Self::Threads => Some(footprint.threads),
            Self::Blocks => Some(footprint.blocks.try_into().unwrap_or(u32::MAX)),
            Self::SharedMemoryPercent => Some(footprint.shared_percent),
        }
    }

    /// The channels that lie along a tile's extent, unless sites do.
    fn channels(self, pass: Pass, Channels { input, output, .. }: Channels) -> Option<usize> {
        let (Self::Block(dimension) | Self::Register(dimension)) = self else { return None };
        match pass {
            Pass::WeightGradient => [Some(output), Some(input), None][dimension.axis(pass)],
            _ => [None, Some(output), Some(input)][dimension.axis(pass)],
        }
    }
}

impl Constraint {
    fn allows(&self, problem: &Problem, candidate: &Candidate) -> bool {
        let Some(value) = self.subject.value(problem.pass, candidate) else { return true };
        let along = |channels| self.subject.channels(problem.pass, channels);
        match self.limit {
            Limit::Min(least) => value >= least,
            Limit::Max(most) => value <= most,
            Limit::MultipleOf(factor) => value.is_multiple_of(factor),
            Limit::Fixed(wanted) => value == wanted,
            Limit::Candidates(ref wanted) => wanted.contains(&value),
            Limit::NoRemainder => {
                along(problem.channels).is_none_or(|extent| extent.is_multiple_of(value as usize))
            }
            Limit::NoPadding => along(problem.channels) == along(candidate.1.channels),
            Limit::Priority(_) => true,
        }
    }
}

impl Constraints {
    /// Whether any of them selects the problem.
    #[doc(hidden)]
    pub fn apply_to(&self, problem: &Problem) -> bool {
        let key = problem.to_string();
        self.list.iter().any(|constraint| constraint.selects(&key))
    }

    /// Keeps the candidates that meet the problem's constraints, in order of their priorities.
    ///
    /// If none does, the error names a set of constraints that rules out all, and has none to spare.
    #[doc(hidden)]
    pub fn narrow(&self, problem: &Problem, candidates: &mut Vec<Candidate>) -> Result<()> {
        let key = problem.to_string();
        let mut active: Vec<_> = self.list.iter().filter(|constraint| constraint.selects(&key)).collect();
        let meets = |set: &[&Constraint], candidate: &Candidate| {
            set.iter().all(|each| each.allows(problem, candidate))
        };
        let is_possible = |set: &[&Constraint]| candidates.iter().any(|candidate| meets(set, candidate));
        if !is_possible(&active) {
            for number in (0..active.len()).rev() {
                let constraint = active.remove(number);
                if is_possible(&active) {
                    active.insert(number, constraint);
                }
            }
            let names: Vec<_> = active.iter().map(ToString::to_string).collect();
            return Err(invalid!("no plan for {key} meets {}; relax the constraints", names.join(" and ")));
        }
        candidates.retain(|candidate| meets(&active, candidate));

        let priority = |constraint: &&Constraint| match constraint.limit {
            Limit::Priority(priority) => Some((priority, constraint.subject)),
            _ => None,
        };
        let mut priorities: Vec<_> = active.iter().filter_map(priority).collect();
        // Sorts are stable, so the last one decides and the earlier ones break its ties.
        priorities.sort_by_key(|&(priority, _)| priority);
        for (_, subject) in priorities {
            candidates.sort_by_key(|candidate| Reverse(subject.value(problem.pass, candidate)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Solvers, Tiling};

    /// The solvers that remain for a layer that reads 24 channels and writes 96.
    fn remaining(pass: &str, text: &str) -> Result<String> {
        let channels = if pass == "input-gradient" { "96x24" } else { "24x96" };
        let problem: Problem = format!("{pass}/f16/g1/c{channels}/k27/r1024").parse()?;
        let candidate = |solver, block: [u32; 2], register, depth: u32, shared_percent| {
            let tiling = Tiling::new(block, register, depth, 2);
            let input = problem.channels.input.next_multiple_of(depth as usize);
            let footprint = Footprint {
                family: Solvers::PORTABLE,
                threads: 32 * tiling.register_tiles(),
                blocks: 1024 / block[0] as usize,
                shared_percent,
                channels: Channels { input, ..problem.channels },
            };
            (Plan::new(solver, tiling), footprint)
        };
        let mut candidates = vec![
            candidate("a", [64, 32], [32, 32], 8, 10),
            candidate("b", [128, 64], [32, 32], 16, 40),
            candidate("c", [128, 96], [64, 48], 32, 90),
        ];
        text.parse::<Constraints>()?.narrow(&problem, &mut candidates)?;
        Ok(candidates.iter().map(|(plan, _)| plan.solver).collect())
    }

    #[test]
    fn every_limit_changes_the_plans() {
        for (text, expected) in [
            ("", "abc"),
            ("block.rows.min = 128", "bc"),
            ("block.columns.max = 64", "ab"),
            ("block.depth.multiple_of = 16", "bc"),
            ("register.rows.fixed = 64", "c"),
            ("register.columns.candidates = [16, 32]", "ab"),
            ("block.columns.remainder = false", "ac"),
            ("block.input_channels.padding = false", "a"),
            ("block.rows.priority = 1", "bca"),
            ("block.rows.priority = 1\nblock.depth.priority = 0", "cba"),
            ("block.depth.priority = 1\nthreads.priority = 2", "bca"),
            ("threads = { min = 128, max = 128 }", "c"),
            ("threads.multiple_of = 256", "b"),
            ("blocks.min = 9", "a"),
            ("shared_memory_percent.max = 50", "ab"),
        ] {
            assert_eq!(remaining("forward", &format!("['*']\n{text}")).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_layers_dimension_follows_the_pass() {
        let each = |text| {
            ["forward", "input-gradient", "weight-gradient"].map(|pass| remaining(pass, text).unwrap())
        };
        assert_eq!(each("['*']\nblock.output_channels.candidates = [8, 96, 128]"), ["c", "a", "bc"]);
        assert_eq!(each("['*']\nblock.input_channels.fixed = 32"), ["c", "a", "a"]);
        assert_eq!(each("['*']\nblock.sites.candidates = [16, 64]"), ["a", "a", "b"]);
        assert_eq!(each("['*/f16/*/c24x96']\nblocks.min = 9\n[forward]\nblocks.min = 1"), ["a", "abc", "a"]);
    }

    #[test]
    fn a_layout_names_a_tensors_dimensions() {
        for (text, expected) in [
            ("block.NC.max = [128, 16]", "ab"),
            ("block.NK.min = [128, 96]", "c"),
            ("block.KRSC.candidates = [[32, 64], '*', '*', [16, 32]]", "b"),
            ("register.NK.fixed = ['*', 48]", "c"),
        ] {
            assert_eq!(remaining("forward", &format!("['*']\n{text}")).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_contradiction_names_just_its_constraints() {
        let text = "['*']\nblock.rows.min = 128\nthreads.min = 1\n[forward]\nblock.depth.max = 8";
        let message = remaining("forward", text).unwrap_err().to_string();
        assert!(
            message.contains(r#"meets ["*"] block.rows.min = 128 and ["forward"] block.depth.max = 8;"#),
            "{message}"
        );
    }
}
