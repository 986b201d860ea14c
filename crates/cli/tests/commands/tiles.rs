//! Tiles must give what one pass over everything gives. The seeds are fixed.

use std::{collections::BTreeMap, fs};

use fastrand::Rng;
use serde_json::{Value, json};
use sparsefold_net::{DType, HostTensor, Model};

use super::{Folder, number};

const CHANNELS: usize = 4;
/// A voxel's side, and the cells across a model's own range. The latter is a multiple of every stride.
const SIZE: f64 = 0.25;
const CELLS: f64 = 144.0;

/// A random encoder and decoder.
struct Builder<'a> {
    random: &'a mut Rng,
    layers: Vec<Value>,
    tensors: BTreeMap<String, HostTensor>,
}

impl Builder<'_> {
    fn layer(&mut self, inputs: &[usize], operation: Value) -> usize {
        self.layers
            .push(json!({"name": self.layers.len().to_string(), "inputs": inputs, "operation": operation}));
        self.layers.len()
    }

    fn convolution(&mut self, input: usize, geometry: Value, kernel: [usize; 3]) -> usize {
        let (name, offsets) = (format!("w{}", self.layers.len()), kernel.iter().product());
        let weights =
            (0..CHANNELS * offsets * CHANNELS).flat_map(|_| (self.random.f32() - 0.5).to_le_bytes());
        let weight = HostTensor::new(DType::F32, &[CHANNELS, offsets, CHANNELS], weights.collect()).unwrap();
        self.tensors.insert(name.clone(), weight);
        self.layer(&[input], json!({"convolution": {"geometry": geometry, "groups": 1, "weight": name}}))
    }

    fn triple(&mut self, low: usize, high: usize) -> [usize; 3] {
        [(); 3].map(|()| self.random.usize(low..=high))
    }

    /// Some layers that end at the sites at which they start.
    fn block(&mut self, input: usize, depth: usize) -> usize {
        let (kernel, dilation) = (self.triple(1, 3), self.triple(1, 2));
        let skip =
            self.convolution(input, json!({"submanifold": {"kernel": kernel, "dilation": dilation}}), kernel);
        if depth == 0 {
            return skip;
        }
        let (kernel, stride, padding) = (self.triple(2, 3), self.triple(1, 3), self.triple(0, 1));
        let window =
            json!({"kernel": kernel, "stride": stride, "padding": padding, "dilation": self.triple(1, 2)});
        let moved = match self.random.u8(..4) {
            0 => self.layer(&[skip], json!({"pool": {"pooling": "average", "window": window}})),
            1 if depth == 1 => {
                self.convolution(skip, json!({"transposed": {"window": window, "growth": [0, 0, 0]}}), kernel)
            }
            _ => self.convolution(skip, json!({"strided": {"window": window}}), kernel),
        };
        let inner = self.block(moved, depth - 1);
        let back = self.convolution(inner, json!("inverse"), kernel);
        let gate = self.layer(&[back], json!("softmax"));
        let gated = self.layer(&[back, gate], json!("multiply"));
        self.layer(&[skip, gated], json!({"add": {"factor": 1.0}}))
    }
}

impl Folder {
    /// Saves a random model as `m.safetensors`, after `change` has seen its graph.
    pub fn save_model(&self, random: &mut Rng, change: impl FnOnce(&mut Value)) {
        let mut builder = Builder { random, layers: Vec::new(), tensors: BTreeMap::new() };
        let output = builder.block(0, 2);
        let mut graph = json!({
            "input": {"axes": 3, "channels": CHANNELS, "dtype": "f32"},
            "layers": builder.layers,
            "outputs": [{"name": "scores", "value": output}],
            "voxelization": {
                "size": ([SIZE; 3]), "low": [0, 0, 0], "high": ([SIZE * CELLS; 3]), "max_voxels": 100_000, "max_points": 2,
                "margin": [0, 0, 0], "features": [{"mean": 2}, {"offset": 0}, {"mean": 3}, "count"],
            },
        });
        change(&mut graph);
        Model::from_parts(&graph.to_string(), builder.tensors)
            .unwrap()
            .save(self.path("m.safetensors"))
            .unwrap();
    }

    /// Saves clumps of points on a thick floor as `a.csv`, in no order. They lie within `side` of `corner`.
    pub fn save_floor(&self, random: &mut Rng, corner: [f64; 3], side: f64) {
        let clumps = Vec::from_iter((0..12).map(|_| [(); 3].map(|()| random.f64())));
        let row = |_| {
            let [x, y, spread] = *random.choice(&clumps).unwrap();
            let [x, y] = [x, y].map(|at| side * (at + 0.3 * spread * random.f64()).fract());
            // On a grid of 1/64, which the voxels' faces are on too, neither a move by whole metres nor the mean
            // of two points rounds anything.
            let [x, y, z] = [x, y, random.f64()].map(|at| (at * 64.0).floor() / 64.0);
            format!("{},{},{},{}\n", corner[0] + x, corner[1] + y, corner[2] + z, random.f32())
        };
        fs::write(self.path("a.csv"), format!("x,y,z,intensity\n{}", String::from_iter((0..3000).map(row))))
            .unwrap();
    }

    /// The report, and each point's label and channels.
    fn scores(&self, options: &str) -> (Value, Vec<f32>) {
        let report = self.json(&format!("run a.csv --model m.safetensors --out a.npy {options}"));
        (report, self.cloud("a.npy").values().into())
    }
}

/// The plan of a layer depends on its rows, and with it the order of its sums.
#[track_caller]
fn assert_agree(found: &[f32], expected: &[f32], tolerance: f32, seed: u64) {
    let largest = expected.iter().fold(0f32, |most, value| most.max(value.abs()));
    assert_eq!((found.len(), expected.len()), (3000 * (1 + CHANNELS), found.len()));
    for (point, (found, expected)) in
        found.chunks(1 + CHANNELS).zip(expected.chunks(1 + CHANNELS)).enumerate()
    {
        let is_close = |a: f32, b: f32| (a - b).abs() <= tolerance * largest;
        let is_best = |label: f32| is_close(expected[1 + label as usize], expected[1 + expected[0] as usize]);
        assert!(
            found[0] >= 0.0
                && is_best(found[0])
                && (1..=CHANNELS).all(|at| is_close(found[at], expected[at])),
            "seed {seed}, point {point}: {found:?} is not {expected:?}"
        );
    }
}

#[test]
fn tiles_agree_with_one_pass_for_any_network_scan_and_size_of_tile() {
    let folder = Folder::new();
    for seed in 0..16 {
        let mut random = Rng::with_seed(seed);
        folder.save_model(&mut random, |_| ());
        // Every other scan reaches past both ends of the model's range, and one pass needs a range that holds it.
        let is_wide = seed % 2 == 1;
        let (start, side, range) = match is_wide {
            true => (-SIZE * CELLS / 2.0, 2.0 * SIZE * CELLS, "--range=-36,-36,0,72,72,36"),
            false => (0.0, SIZE * CELLS, ""),
        };
        folder.save_floor(&mut random, [start, start, 3.0], side);
        let (whole, expected) = folder.scores(range);
        let options = format!("--tile-voxels {} --device cpu,cpu", random.usize(60..400));
        let (tiled, found) = folder.scores(&options);
        assert_agree(&found, &expected, 1e-6, seed);
        assert_eq!(
            (&tiled["voxels"], &tiled["rows"], &whole["tiles"]),
            (&whole["voxels"], &whole["rows"], &json!(1))
        );
        let shares = [0, 1].map(|device| number(&tiled["devices"][device]["tiles"]));
        assert!(
            shares[0] >= 1.0 && shares[1] >= 1.0 && shares[0] + shares[1] == number(&tiled["tiles"]),
            "{tiled}"
        );
    }
}

#[test]
fn a_place_far_from_the_origin_is_labelled_as_sharply_as_one_near_it() {
    let folder = Folder::new();
    folder.save_model(&mut Rng::with_seed(1), |_| ());
    let labelled = |corner: f64| {
        folder.save_floor(&mut Rng::with_seed(2), [corner + 9.0, 9.0 - corner, 3.0], 18.0);
        folder.scores("--origin 0,0,0").1
    };
    // The second has a step of 25 cm in `f32`. The third straddles the end of the cells that count as near.
    for corner in [36.0 * 100_000.0, 36.0 * 113.0] {
        assert_agree(&labelled(corner), &labelled(0.0), 1e-3, 1);
    }
}
