//! The layers that version 2 of the model file added.

use super::*;

/// It is [`every_layer`] as it was saved, and must load for ever.
pub const FILE: &[u8] = include_bytes!("version2.safetensors");

/// For cells 0, 1 and 5 that hold 1, -2 and 4, each output's values.
const WORKED: [&[f32]; 9] = [
    // The rows (1, 3), (-2, -6) and (4, 12) have the variances 1, 4 and 16.
    &[0.0, 2.0, 4.0, 0.0, 0.0, 2.0],
    &[0.4472136, 1.3416408, -0.4472136, -1.3416408, 0.4472136, 1.3416408],
    &[0.0, -1.2247449, 1.2247449],
    &[0.11920292, 0.98201376, 0.00033535013],
    // The squares, less the tanh of the mean.
    &[0.23840584, 3.2384058, 15.238406],
    &[1.0, -1.2642411, 4.0],
    // The positive rows move up a cell and join the input, whose grid grows by that cell.
    &[1.0, -1.0, 0.0, 0.0, 0.0, 4.0, 4.0],
    &[0.0, 1.0, 0.0, 6.0, 0.0, 0.0, 0.0, 1.0, 0.0, 5.0],
    &[0.0, 0.0, 8.0, 8.0],
];

fn every_layer() -> Result<Model> {
    let up = json!({"move": {"axes": [{"from": 0, "scale": 1, "shift": 1, "extent": [1, 1]}]}});
    let layers: &[(&[usize], _)] = &[
        (&[0], convolution(json!("linear"), "spread")),
        (&[1], json!({"layer_norm": {"weight": "g", "bias": "b", "epsilon": 0.0}})),
        (&[2], json!("relu")),
        (&[1], json!({"rms_norm": {"weight": null, "epsilon": 0.0}})),
        (&[0], json!({"group_norm": {"groups": 1, "weight": null, "bias": null, "epsilon": 0.0}})),
        (&[1], json!("softmax")),
        (&[6], json!({"slice": {"start": 0, "channels": 1}})),
        (&[0], json!({"global_pool": {"pooling": "average"}})),
        (&[8], json!("tanh")),
        (&[9, 0], json!("broadcast")),
        (&[0, 0], json!("multiply")),
        (&[11, 10], json!({"add": {"factor": -1.0}})),
        (&[0], json!({"prelu": {"weight": "slope"}})),
        (&[13], json!({"elu": {"alpha": 2.0}})),
        (&[0, 0], json!({"prune": {"threshold": 0.0}})),
        (&[15], up),
        (&[0, 16], json!({"union": {}})),
        (&[17], json!({"dense": {"channels_first": true, "axes": [[0], [2, 1]]}})),
        (&[16, 0], json!("stack")),
        (&[19], json!({"coords": {"dtype": "f32"}})),
        (&[17], neighbours("w")),
    ];
    let tensors: &[(_, &[usize], &[f32])] = &[
        ("spread", &[2, 1, 1], &[1.0, 3.0]),
        ("g", &[2], &[3.0, 1.0]),
        ("b", &[2], &[1.0, 1.0]),
        ("slope", &[1], &[0.5]),
        ("w", &[1, 3, 1], &[1.0; 3]),
    ];
    let mut graph = graph(1, layers, &[3, 4, 5, 7, 12, 14, 18, 20, 21]);
    graph["voxelization"] = json!({
        "size": [1.0], "low": [0.0], "high": [6.0], "max_voxels": 9, "max_points": 4, "margin": [0], "features": [{"mean": 1}],
    });
    model(&graph, tensors)
}

/// On a GPU the first run is direct, the second records, and the third replays.
#[test]
fn a_file_of_version_2_gives_its_worked_values_on_every_run() -> Result<()> {
    let (model, device) = (Model::from_bytes(FILE)?, Device::best()?);
    assert_eq!(model, every_layer()?);
    let (network, (sites, features)) = (Network::new(&device, &model, DType::F32)?, input(&device)?);
    for _ in 0..3 {
        let outputs = network.run(&sites, &features)?;
        assert_eq!(outputs.len(), WORKED.len());
        for (output, expected) in outputs.iter().zip(WORKED) {
            let found = device.download::<f32>(&output.features)?;
            let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs() + 1e-6);
            assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
        }
    }
    Ok(())
}

#[test]
fn a_file_has_the_oldest_version_that_holds_its_model() -> Result<()> {
    for (model, version) in [(resampling()?, "1"), (every_layer()?, "2")] {
        let (_, metadata) = safetensors::SafeTensors::read_metadata(&files::saved(&model)).unwrap();
        assert_eq!(metadata.metadata().as_ref().unwrap()["sparsefold.version"], version);
    }
    Ok(())
}

#[test]
fn an_activation_joins_the_norm_before_it() -> Result<()> {
    let layers: &[(&[usize], _)] =
        &[(&[0], json!({"rms_norm": {"weight": null, "epsilon": 0.0}})), (&[1], json!("relu"))];
    assert_eq!(
        run(&model(&graph(1, layers, &[2]), &[])?, DType::F16)?,
        (vec![vec![1.0, 0.0, 1.0]], vec!["layer norm"])
    );
    Ok(())
}

#[test]
fn prunings_by_different_scores_have_different_sites() {
    let prune = |threshold| json!({"prune": {"threshold": threshold}});
    let layers: &[(&[usize], _)] =
        &[(&[0, 0], prune(0.0)), (&[0, 0], prune(2.0)), (&[1, 2], json!({"add": {"factor": 1.0}}))];
    let error = model(&graph(1, layers, &[3]), &[]).unwrap_err();
    assert!(error.to_string().contains("different sites"), "{error}");
}

/// Cells -3, -2 and 1 hold 1, 2 and 4. They come in a grid, which the model ignores.
#[test]
fn a_model_on_a_lattice_floors_and_shares_its_levels() -> Result<()> {
    let window =
        |kernel, padding| json!({"kernel": [kernel], "stride": [2], "padding": [padding], "dilation": [1]});
    let pool = |window: Json| json!({"pool": {"pooling": "sum", "window": window}});
    let listed = json!({"offsets": [[4], [-1]], "stride": [1], "padding": [0], "dilation": [1]});
    let layers: &[(&[usize], _)] = &[
        // Both write the cells -2, -1 and 0.
        (&[0], pool(window(3, 1))),
        (&[0], pool(window(1, 0))),
        (&[1, 2], json!({"add": {"factor": 10.0}})),
        (&[1, 0], convolution(json!({"transposed": {"window": window(3, 1), "growth": [0]}}), "up")),
        (&[1, 0], json!({"pool": {"pooling": "sum", "window": window(2, 0), "transposed": true}})),
        (&[0, 0], convolution(json!({"strided": {"window": listed}}), "listed")),
        (&[0], json!({"pool": {"pooling": "sum", "window": window(3, 1), "sites": "trimmed"}})),
    ];
    let mut graph = graph(1, layers, &[3, 4, 5, 6, 7]);
    graph["input"]["lattice"] = true.into();
    let model =
        model(&graph, &[("up", &[1, 3, 1], &[1.0, 10.0, 100.0]), ("listed", &[1, 2, 1], &[1.0, 10.0])])?;
    let device = Device::best()?;
    let network = Network::new(&device, &Model::from_bytes(&files::saved(&model))?, DType::F32)?;
    let sites = Sites::new(device.upload(&[0, -3, 0, -2, 0, 1], &[3, 2])?, Grid::new(1, &[1])?)?;
    let features = device.upload(&[1.0f32, 2.0, 4.0], &[3, 1])?;
    for _ in 0..3 {
        let found =
            network.run(&sites, &features)?.into_iter().map(|output| device.download(&output.features));
        let expected: [&[f32]; 5] =
            [&[1.0, 23.0, 4.0], &[103.0, 30.0, 400.0], &[1.0, 3.0, 4.0], &[4.0, 10.0, 0.0], &[4.0]];
        assert_eq!(found.collect::<Result<Vec<Vec<f32>>>>()?, expected);
    }
    Ok(())
}
