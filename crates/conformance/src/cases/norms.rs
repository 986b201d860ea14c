//! Layer norm and group norm with their gradients, and softmax.

use sparsefold::{
    DType::{self, BF16, F16, F32},
    LayerNorm,
};
use sparsefold_core::ops::{
    Inputs,
    group_norm::{GroupNorm, GroupNormGradient},
    softmax::Softmax,
};

use super::small_if;
use crate::{
    Case, Tier,
    array::{Accuracy, Array, Expected, Sum},
    chain::Chain,
    convolution::Operand,
    layer::Staged,
    oracle::{
        chain::Step::{self, *},
        norm::Standardized,
    },
    scene::Flavor,
    trial::{Check, Data, Trial},
};

const EPSILON: f32 = 1e-3;

#[derive(Clone, Copy)]
struct Spec {
    shape: [usize; 2],
    dtype: DType,
    /// The types of the weight and of the bias, if they are there.
    affine: [Option<DType>; 2],
    /// Added to every input. A variance that is taken as a difference of squares would be lost.
    mean: f64,
    is_centred: bool,
    steps: &'static [Step],
}

const USUAL: Spec =
    Spec { shape: [37, 32], dtype: F16, affine: [Some(F32); 2], mean: 0.0, is_centred: true, steps: &[Silu] };

const PLAIN: Spec = Spec { dtype: F32, steps: &[], ..USUAL };

pub fn cases() -> Vec<Case> {
    let layer_norms = [
        ("usual", USUAL),
        ("empty", Spec { shape: [0, 32], ..USUAL }),
        ("many-rows", Spec { shape: [40_000, 32], ..USUAL }),
        ("one-channel", Spec { shape: [700, 1], affine: [None, Some(F16)], ..PLAIN }),
        (
            "odd",
            Spec {
                shape: [300, 33],
                dtype: BF16,
                affine: [Some(BF16); 2],
                steps: &[Product(F16), Cast(F32)],
                ..USUAL
            },
        ),
        ("rms", Spec { shape: [130, 96], affine: [Some(F16), None], is_centred: false, ..PLAIN }),
        ("far-from-zero", Spec { shape: [50, 1024], affine: [None; 2], mean: 1000.0, ..PLAIN }),
        ("wider-than-registers", Spec { shape: [9, 10_001], steps: &[Tanh], ..PLAIN }),
    ];
    let mut cases = Vec::from_iter(layer_norms.map(|(name, spec)| {
        Case::new(format!("norms/layer/{name}"), small_if(name == "usual"), move |trial| {
            layer_norm(trial, spec)
        })
    }));
    for (flavor, groups, spec) in [
        (Flavor::Strays, 4, USUAL),
        (Flavor::Empty, 4, USUAL),
        (Flavor::Ordered, 32, Spec { shape: [9000, 32], ..USUAL }),
        (Flavor::Vast, 1, Spec { shape: [300, 32], ..USUAL }),
        (Flavor::Duplicates, 7, Spec { shape: [500, 35], affine: [None; 2], mean: 300.0, ..PLAIN }),
    ] {
        let (name, tier) = (format!("norms/group/{}", flavor.name()), small_if(flavor == Flavor::Strays));
        cases.push(Case::new(name, tier, move |trial| group_norm(trial, flavor, groups, spec)));
    }
    for (shape, dtype) in [([37, 20], F16), ([300, 3], F32), ([0, 20], F16), ([5, 9000], F32)] {
        let name = format!("norms/softmax/{}x{}", shape[0], shape[1]);
        cases.push(Case::new(name, small_if(shape[0] == 37), move |trial| softmax(trial, shape, dtype)));
    }
    cases.push(Case::new("norms/misaligned", Tier::Normal, |trial| {
        trial.misalign()?;
        layer_norm(trial, USUAL)?;
        group_norm(trial, Flavor::Clean, 4, USUAL)?;
        softmax(trial, [37, 20], F16)
    }));
    cases.push(Case::new("norms/errors", Tier::Small, errors));
    cases
}

/// The seeded tensors of a norm.
struct Operands {
    input: Operand,
    affine: [Option<Operand>; 2],
    chain: Chain,
}

impl Operands {
    fn new(trial: &Trial, Spec { shape, dtype, affine, mean, steps, .. }: Spec) -> Check<Self> {
        let values = trial.array(Data::Reals, dtype, &shape).values.into_iter().map(|value| value + mean);
        let seeded = |dtype| Operand::new(trial, trial.array(Data::Reals, dtype, &shape[1..]));
        let [weight, bias] = affine.map(|dtype| dtype.map(seeded).transpose());
        let input = Operand::new(trial, Array::new(dtype, &shape, values))?;
        Ok(Self { input, affine: [weight?, bias?], chain: Chain::finite(trial, steps, Data::Reals, &shape)? })
    }

    /// The weight and the bias of the element at a row-major position.
    fn affine_at(&self, position: usize) -> [f64; 2] {
        let channel = position % self.input.0.columns();
        [(0, 1.0), (1, 0.0)]
            .map(|(which, absent)| self.affine[which].as_ref().map_or(absent, |own| own.0.values[channel]))
    }

    /// The values that enter the chain.
    fn scaled(&self, standard: &[Sum]) -> Vec<Sum> {
        let scale = |(position, standard): (usize, &Sum)| {
            let [weight, bias] = self.affine_at(position);
            Sum::about(standard.value * weight + bias, standard.magnitude + bias.abs())
        };
        standard.iter().enumerate().map(scale).collect()
    }

    fn expected(&self, scaled: &[Sum]) -> Expected {
        self.chain.expected(self.input.0.dtype, scaled.iter().map(|sum| sum.estimate(Accuracy::Single)))
    }
}

fn layer_norm(
    trial: &Trial,
    spec @ Spec { shape: shape @ [_, channels], dtype, is_centred, .. }: Spec,
) -> Check {
    let (device, operands) = (trial.device(), Operands::new(trial, spec)?);
    let (Operands { input, affine: [weight, bias], chain }, post_ops) =
        (&operands, operands.chain.post_ops());
    let layer =
        if is_centred { LayerNorm::new(EPSILON) } else { LayerNorm::rms(EPSILON) }.with_post_ops(&post_ops);
    let layer = weight.iter().fold(layer, |layer, weight| layer.with_weight(&weight.1));
    let layer = bias.iter().fold(layer, |layer, bias| layer.with_bias(&bias.1));

    let rows = Vec::from_iter(
        input.0.values.chunks(channels).map(|row| Standardized::new(row, EPSILON, is_centred)),
    );
    let standard = Vec::from_iter(rows.iter().flat_map(|row| &row.values).copied());
    let (scaled, output) = (operands.scaled(&standard), device.layer_norm(&input.1, &layer)?);
    trial.expect("the output", &output, &operands.expected(&scaled))?;

    let upstream = Operand::new(trial, trial.array(Data::Reals, output.dtype(), &shape))?;
    let passed = chain.pass_back(&scaled, &upstream.0.values);
    let (mut of_affine, mut of_standard) = ([(); 2].map(|()| vec![Sum::default(); channels]), Vec::new());
    for (position, (own, standard)) in passed.of_values.iter().zip(&standard).enumerate() {
        of_affine[0][position % channels]
            .include(Sum::about(own.value * standard.value, own.magnitude * standard.magnitude));
        of_affine[1][position % channels].include(*own);
        of_standard.push(Sum::about(own.value * operands.affine_at(position)[0], own.magnitude));
    }
    let of_input = Vec::from_iter(
        rows.iter().zip(of_standard.chunks(channels)).flat_map(|(row, own)| row.gradient(own)),
    );

    let actual = device.layer_norm_gradients(&input.1, &layer, &upstream.1)?;
    trial.expect(
        "the input's gradient",
        &actual.input,
        &Expected::sums(dtype, &shape, &of_input, Accuracy::Single),
    )?;
    for (which, (what, actual)) in
        [("the weight's gradient", &actual.weight), ("the bias's gradient", &actual.bias)]
            .into_iter()
            .enumerate()
    {
        match (spec.affine[which], actual) {
            (Some(dtype), Some(actual)) => trial.expect(
                what,
                actual,
                &Expected::sums(dtype, &[channels], &of_affine[which], Accuracy::Single),
            )?,
            (None, None) => {}
            _ => trial.fail(format!("{what} is {actual:?}")),
        }
    }
    chain.check_gradients(trial, &actual.post_ops, &passed)
}

fn group_norm(
    trial: &Trial,
    flavor: Flavor,
    groups: usize,
    spec @ Spec { shape: [rows, channels], .. }: Spec,
) -> Check {
    let Staged { scene, sites } = Staged::flavored(trial, flavor, 3, rows)?;
    let operands = Operands::new(trial, Spec { shape: [sites.rows(), channels], ..spec })?;
    let upstream = Operand::new(trial, trial.array(Data::Reals, spec.dtype, &[sites.rows(), channels]))?;
    let ([mut standard, mut of_input], size) =
        ([(); 2].map(|()| vec![Sum::default(); sites.rows() * channels]), channels / groups);
    let mut of_affine = [(); 2].map(|()| vec![Sum::default(); channels]);
    for sample in 0..scene.extents[0] as i32 {
        let rows = Vec::from_iter((0..sites.rows()).filter(|&row| scene.rows[row][0] == sample));
        for start in (0..channels).step_by(size) {
            let positions =
                || rows.iter().flat_map(|row| (0..size).map(move |channel| row * channels + start + channel));
            let values = Vec::from_iter(positions().map(|position| operands.input.0.values[position]));
            let set = Standardized::new(&values, EPSILON, true);
            let passed = Vec::from_iter(
                positions().map(|at| Sum::about(upstream.0.values[at] * operands.affine_at(at)[0], 1.0)),
            );
            for ((at, value), gradient) in positions().zip(&set.values).zip(set.gradient(&passed)) {
                (standard[at], of_input[at]) = (*value, gradient);
            }
        }
    }
    for (at, (standard, own)) in standard.iter().zip(&upstream.0.values).enumerate() {
        of_affine[0][at % channels].include(Sum::about(own * standard.value, standard.magnitude));
        of_affine[1][at % channels].add(*own);
    }
    let [weight, bias] = operands.affine.each_ref().map(|operand| operand.as_ref().map(|operand| &operand.1));
    let (tensors, post_ops) = ([Some(&operands.input.1), weight, bias], operands.chain.post_ops());
    let output = trial
        .run(GroupNorm { groups, epsilon: EPSILON }, Inputs::new(&tensors).on(&[&sites]).then(&post_ops))?;
    trial.expect("the output", &output, &operands.expected(&operands.scaled(&standard)))?;

    let op = GroupNormGradient(GroupNorm { groups, epsilon: EPSILON }).into();
    let tensors = [Some(&operands.input.1), Some(&upstream.1), weight, bias];
    let gradients = trial.device().run(&op, Inputs::new(&tensors).on(&[&sites]))?.tensors;
    let expected = [("input", &of_input), ("weight", &of_affine[0]), ("bias", &of_affine[1])];
    for ((what, sums), (given, actual)) in
        expected.into_iter().zip([tensors[0], weight, bias].into_iter().zip(&*gradients))
    {
        if let Some(given) = given {
            let expected = Expected::sums(given.dtype(), given.shape(), sums, Accuracy::Single);
            trial.expect(
                &format!("the {what}'s gradient"),
                actual.as_ref().expect("it was given"),
                &expected,
            )?;
        }
    }
    Ok(())
}

fn softmax(trial: &Trial, shape @ [_, channels]: [usize; 2], dtype: DType) -> Check {
    let mut values = trial.array(Data::Reals, dtype, &shape).values;
    // Rows whose exponentials would overflow or vanish, and rows with a mask or with NaN.
    for (row, values) in values.chunks_mut(channels).enumerate() {
        values.iter_mut().for_each(|value| *value = 4.0 * *value + [0.0, 200.0, -200.0][row % 3]);
        values[1] = [values[1], f64::NEG_INFINITY, values[1], f64::NAN][row % 4];
    }
    let input = Array::new(dtype, &shape, values);
    let shares = Vec::from_iter(input.values.chunks(channels).flat_map(|row| {
        let total: f64 = row.iter().map(|value| value.exp()).sum();
        row.iter().map(move |value| Sum::about(value.exp() / total, 2.0 * value.exp() / total))
    }));
    let output = trial.run(Softmax, Inputs::new(&[Some(&trial.upload(&input)?)]))?;
    trial.expect("the softmax", &output, &Expected::sums(dtype, &shape, &shares, Accuracy::Single))
}

fn errors(trial: &Trial) -> Check {
    let seeded = |dtype, shape: &[usize]| trial.upload(&trial.array(Data::Integers, dtype, shape));
    let (input, short, singles, halves) =
        (seeded(F16, &[2, 4])?, seeded(F32, &[3])?, seeded(F32, &[4])?, seeded(F16, &[4])?);
    let plain = LayerNorm::new(EPSILON);
    for (what, input, layer, words) in [
        ("a short weight", &input, plain.with_weight(&short), ["weight", "[4]"]),
        ("a bias of another type", &input, plain.with_weight(&singles).with_bias(&halves), ["bias", "f32"]),
        ("a negative epsilon", &input, LayerNorm::new(-1.0), ["epsilon", "-1"]),
        ("a vector", &singles, plain, ["[4]", "[rows, channels]"]),
    ] {
        trial.expect_error(what, trial.device().layer_norm(input, &layer), &words);
    }
    let gradients = trial.device().layer_norm_gradients(&input, &plain, &halves);
    trial.expect_error("an upstream gradient of another shape", gradients, &["upstream", "[2, 4]"]);
    Ok(())
}
