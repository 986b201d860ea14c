//! Voxelising, one point after another. Its arithmetic is defined in `f32`, so every result is exact.

use std::collections::HashMap;

use sparsefold::DType;

use crate::{array::Array, scene::Scene};

/// A voxeliser's arguments, by the points' columns.
#[derive(Clone, Copy, Debug)]
pub struct Lattice {
    pub size: &'static [f32],
    pub low: &'static [f32],
    pub high: &'static [f32],
    pub max_voxels: usize,
    pub max_points: usize,
}

pub struct Voxels {
    pub scene: Scene,
    pub points: Array,
    pub means: Array,
    pub counts: Array,
    pub ids: Array,
}

impl Lattice {
    pub fn cells(&self, axis: usize) -> u32 {
        ((self.high[axis] - self.low[axis]) / self.size[axis]).round() as u32
    }

    fn site(&self, point: &[f64]) -> Option<Vec<i32>> {
        let axes = (0..self.size.len()).rev().map(|axis| {
            let cell = f64::from(((point[axis] as f32 - self.low[axis]) / self.size[axis]).floor());
            (0.0..f64::from(self.cells(axis))).contains(&cell).then_some(cell as i32)
        });
        [Some(0)].into_iter().chain(axes).collect()
    }

    pub fn voxelize(&self, cloud: &Array) -> Voxels {
        let extents =
            [1].into_iter().chain((0..self.size.len()).rev().map(|axis| self.cells(axis))).collect();
        let mut scene = Scene { extents, rows: Vec::new() };
        let mut numbers = HashMap::new();
        let mut kept: Vec<Vec<&[f64]>> = Vec::new();
        let mut ids = vec![-1; cloud.shape[0]];
        for (id, point) in ids.iter_mut().zip(cloud.values.chunks(cloud.columns())) {
            let Some(site) = self.site(point) else { continue };
            if !numbers.contains_key(&site) && kept.len() < self.max_voxels {
                numbers.insert(site.clone(), kept.len());
                scene.rows.push(site.clone());
                kept.push(Vec::new());
            }
            let Some(&voxel) = numbers.get(&site) else { continue };
            *id = voxel as i32;
            if kept[voxel].len() < self.max_points {
                kept[voxel].push(point);
            }
        }

        let (voxels, columns) = (kept.len(), cloud.columns());
        let padded = kept.iter().flat_map(|points| {
            points.concat().into_iter().chain(std::iter::repeat(0.0)).take(self.max_points * columns)
        });
        let means = kept.iter().flat_map(|points| {
            (0..columns).map(|column| {
                points.iter().map(|point| point[column] as f32).sum::<f32>() / points.len() as f32
            })
        });
        Voxels {
            scene,
            points: Array::new(DType::F32, &[voxels, self.max_points, columns], padded),
            means: Array::new(DType::F32, &[voxels, columns], means),
            counts: Array::new(DType::I32, &[voxels], kept.iter().map(|points| points.len() as i32)),
            ids: Array::list(&ids),
        }
    }
}
