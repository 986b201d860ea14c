//! Checks the oracle against textbook dense convolution, which has no tables and no look-ups.

use fastrand::Rng;
use sparsefold::{DType, Layout};

use super::{convolution::Terms, geometry::Geometry, rows::Placement};
use crate::{
    array::{Array, Sum},
    scene::{Flavor, Scene},
};

const WINDOW: Geometry =
    Geometry { kernel: &[3, 2], stride: &[2, 3], padding: &[1, 2], dilation: &[1, 2], listed: &[] };
const GROUPS: usize = 2;
const INPUTS: usize = 4;
const OUTPUTS: usize = 6;

fn integers(random: &mut Rng, shape: &[usize]) -> Array {
    Array::new(DType::F32, shape, (0..shape.iter().product()).map(|_| random.i8(-9..=9)))
}

fn values(sums: Vec<Sum>) -> Vec<f64> {
    sums.iter().map(|sum| sum.value).collect()
}

/// `conv2d` or `conv_transpose2d` on `[batch, height, width, channels]`, onto a given height and width.
fn dense(window: Geometry, transposed: bool, input: &Array, weight: &Array, size: [usize; 2]) -> Array {
    let [batch, height, width, _] = input.shape[..] else { unreachable!() };
    let (coarse, fine) = if transposed { ([height, width], size) } else { (size, [height, width]) };
    let mut output = vec![0.0; batch * size[0] * size[1] * OUTPUTS];
    for (sample, cell) in
        (0..batch).flat_map(|sample| (0..coarse[0] * coarse[1]).map(move |cell| (sample, cell)))
    {
        for tap in 0..6 {
            let under = |axis: usize, at: usize, tap: usize| {
                let at = at as u32 * window.stride[axis] + tap as u32 * window.dilation[axis];
                Some(at.checked_sub(window.padding[axis])? as usize).filter(|&at| at < fine[axis])
            };
            let (Some(y), Some(x)) =
                (under(0, cell / coarse[1], tap / 2), under(1, cell % coarse[1], tap % 2))
            else {
                continue;
            };
            let cells = (sample * coarse[0] * coarse[1] + cell, (sample * fine[0] + y) * fine[1] + x);
            let (from, to) = if transposed { cells } else { (cells.1, cells.0) };
            for (o, i) in
                (0..OUTPUTS).flat_map(|o| (0..INPUTS).map(move |i| (o, i))).filter(|(o, i)| o / 3 == i / 2)
            {
                output[to * OUTPUTS + o] += input.values[from * INPUTS + i] * weight.row(o)[tap * 2 + i % 2];
            }
        }
    }
    Array::new(DType::F32, &[batch, size[0], size[1], OUTPUTS], output)
}

#[test]
fn every_kind_of_layer_equals_dense_convolution() {
    let random = &mut Rng::with_seed(1);
    let scene = Scene::scattered(random, &[2, 9, 11], 40);
    let (input, weight) = (integers(random, &[40, INPUTS]), integers(random, &[OUTPUTS, 3, 2, 2]));
    let dense_input = Placement::new(Layout::ChannelsLast, &scene, INPUTS).densify(&input);
    let (coarse, fine) = (WINDOW.strided_output(&scene), WINDOW.transposed_output(&scene, 0));
    assert_eq!((&coarse.extents[..], &fine.extents[..]), (&[2, 5, 5][..], &[2, 17, 29][..]));
    let centred = Geometry { stride: &[1, 1], ..WINDOW };
    for (window, transposed, output, table) in [
        (WINDOW, false, &coarse, WINDOW.strided(&scene, &coarse)),
        (WINDOW, true, &fine, WINDOW.transposed(&scene, &fine)),
        (centred, false, &scene, WINDOW.submanifold(&scene, 1)),
        (centred, true, &scene, WINDOW.submanifold(&scene, -1)),
    ] {
        let placement = Placement::new(Layout::ChannelsLast, output, OUTPUTS);
        let size = [placement.dense_shape[1], placement.dense_shape[2]];
        let expected = dense(window, transposed, &dense_input, &weight, size);
        let terms = Terms { table: &table, groups: GROUPS, inputs: INPUTS, outputs: OUTPUTS };
        let active = placement.gradient(&expected);
        assert_eq!(values(terms.forward(&input, &weight)), active.values);
        if *output != scene {
            assert_eq!(placement.densify(&active).values, expected.values, "an active cell is missing");
            assert!((0..table.outputs).all(|row| table.sources.iter().any(|sources| sources[row].is_some())));
        }
    }
}

/// The output is linear in each argument, so a gradient's element is the response to a unit there.
#[test]
fn gradients_are_those_of_the_forward_pass() {
    let random = &mut Rng::with_seed(2);
    let scene = Flavor::Duplicates.scene(random, 2, 24);
    let table = WINDOW.submanifold(&scene, 1);
    let terms = Terms { table: &table, groups: GROUPS, inputs: INPUTS, outputs: OUTPUTS };
    let [input, weight, upstream] =
        [&[24, INPUTS][..], &[OUTPUTS, 3, 2, 2], &[24, OUTPUTS]].map(|shape| integers(random, shape));
    let responses = |like: &Array, forward: &dyn Fn(&Array) -> Vec<Sum>| -> Vec<f64> {
        let positions = 0..like.values.len();
        let unit = |at| Array::new(like.dtype, &like.shape, positions.clone().map(|position| position == at));
        let loss = |at| forward(&unit(at)).iter().zip(&upstream.values).map(|(y, dy)| y.value * dy).sum();
        positions.clone().map(loss).collect()
    };
    assert_eq!(
        values(terms.input_gradient(&upstream, &weight)),
        responses(&input, &|x| terms.forward(x, &weight))
    );
    assert_eq!(
        values(terms.weight_gradient(&input, &upstream)),
        responses(&weight, &|w| terms.forward(&input, w))
    );
}
