//! Pooling and its gradients, over windows and over whole samples.

use sparsefold::Pooling;

use super::geometry::Table;
use crate::{
    array::{Array, Sum},
    scene::Scene,
};

/// The input rows that each output row combines.
pub struct Pools {
    members: Vec<Vec<usize>>,
    /// How many of the rows that tie for a maximum get its gradient, counted from the first.
    winners: usize,
}

impl Pools {
    pub fn of_windows(table: &Table) -> Self {
        let mut members = vec![Vec::new(); table.outputs];
        table.pairs().for_each(|(_, input, output)| members[output].push(input));
        Self { members, winners: usize::MAX }
    }

    pub fn of_samples(scene: &Scene) -> Self {
        let rows = |sample| (0..scene.rows.len()).filter(|&row| scene.rows[row][0] == sample).collect();
        Self { members: (0..scene.extents[0] as i32).map(rows).collect(), winners: 1 }
    }

    pub fn rows(&self) -> usize {
        self.members.len()
    }

    pub fn forward(&self, pooling: Pooling, input: &Array) -> Vec<Sum> {
        let combine = |members: &[usize], channel: usize| {
            let values = members.iter().map(|&row| input.row(row)[channel]);
            let larger = |a: f64, b: f64| if a.is_nan() || a > b { a } else { b };
            let mut sum = Sum::default();
            match pooling {
                Pooling::Max => sum.add(values.reduce(larger).unwrap_or(0.0)),
                Pooling::MaxFromZero => sum.add(values.fold(0.0, larger)),
                _ => values.for_each(|value| sum.add(value / divisor(pooling, members))),
            }
            sum
        };
        let channels = 0..input.columns();
        self.members
            .iter()
            .flat_map(|rows| channels.clone().map(move |channel| combine(rows, channel)))
            .collect()
    }

    pub fn gradient(&self, pooling: Pooling, input: &Array, upstream: &Array) -> Vec<Sum> {
        let channels = input.columns();
        let mut sums = vec![Sum::default(); input.values.len()];
        for (position, pooled) in self.forward(pooling, input).iter().enumerate() {
            let (members, gradient) = (&self.members[position / channels], upstream.values[position]);
            let elements = members.iter().map(|row| row * channels + position % channels);
            if let Pooling::Average | Pooling::Sum = pooling {
                elements.for_each(|element| sums[element].add(gradient / divisor(pooling, members)));
            } else {
                let ties = elements.filter(|&element| input.values[element] == pooled.value);
                ties.take(self.winners).for_each(|element| sums[element].add(gradient));
            }
        }
        sums
    }
}

fn divisor(pooling: Pooling, members: &[usize]) -> f64 {
    if pooling == Pooling::Average { members.len() as f64 } else { 1.0 }
}
