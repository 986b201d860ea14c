//! The operations that only move rows.

use sparsefold::Layout;

use super::geometry::lowest_rows;
use crate::{array::Array, scene::Scene};

pub fn gather(input: &Array, rows: &[i32]) -> Array {
    let row = |&row: &i32| match usize::try_from(row) {
        Ok(row) if row < input.shape[0] => input.row(row).to_vec(),
        _ => vec![0.0; input.columns()],
    };
    Array::new(input.dtype, &[&[rows.len()], &input.shape[1..]].concat(), rows.iter().flat_map(row))
}

pub fn concatenate(parts: &[Array]) -> Array {
    let shape = [parts[0].shape[0], parts.iter().map(Array::columns).sum()];
    let values = (0..shape[0]).flat_map(|row| parts.iter().flat_map(move |part| part.row(row)));
    Array::new(parts[0].dtype, &shape, values.copied())
}

pub fn locate(scene: &Scene, queries: &Scene) -> Vec<i32> {
    let lowest = lowest_rows(scene);
    queries.rows.iter().map(|row| lowest.get(&row[..]).map_or(-1, |&row| row as i32)).collect()
}

pub fn union(parts: &[&Scene]) -> Scene {
    Scene::distinct(parts[0].extents.clone(), parts.iter().flat_map(|part| part.rows.clone()))
}

/// Where the elements of a sparse tensor lie in the dense one.
pub struct Placement {
    pub dense_shape: Vec<usize>,
    sparse_shape: [usize; 2],
    /// Row-major positions in the sparse and in the dense tensor.
    pairs: Vec<(usize, usize)>,
}

impl Placement {
    pub fn new(layout: Layout, scene: &Scene, channels: usize) -> Self {
        let dimension = if layout == Layout::ChannelsFirst { 1 } else { scene.extents.len() };
        let mut dense_shape: Vec<_> = scene.extents.iter().map(|&extent| extent as usize).collect();
        dense_shape.insert(dimension, channels);
        let mut pairs = Vec::new();
        for (coords, row) in lowest_rows(scene).into_iter().filter(|(coords, _)| scene.contains(coords)) {
            for channel in 0..channels {
                let mut index: Vec<_> = coords.iter().map(|&position| position as usize).collect();
                index.insert(dimension, channel);
                let position =
                    index.iter().zip(&dense_shape).fold(0, |sum, (index, extent)| sum * extent + index);
                pairs.push((row * channels + channel, position));
            }
        }
        Self { dense_shape, sparse_shape: [scene.rows.len(), channels], pairs }
    }

    pub fn densify(&self, input: &Array) -> Array {
        scatter(input, &self.dense_shape, self.pairs.iter().copied())
    }

    pub fn gradient(&self, upstream: &Array) -> Array {
        scatter(upstream, &self.sparse_shape, self.pairs.iter().map(|&(sparse, dense)| (dense, sparse)))
    }
}

fn scatter(input: &Array, shape: &[usize], moves: impl Iterator<Item = (usize, usize)>) -> Array {
    let mut values = vec![0.0; shape.iter().product()];
    moves.for_each(|(from, to)| values[to] = input.values[from]);
    Array::new(input.dtype, shape, values)
}
