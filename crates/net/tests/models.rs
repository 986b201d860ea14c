//! Models: what their layers compute, how they fuse, and what their files may hold.

#[path = "models/files.rs"]
mod files;
#[path = "models/version2.rs"]
mod version2;

use serde_json::{Value as Json, json};
use sparsefold_net::{DType, Device, Grid, HostTensor, Model, Network, Result, Sites, Tensor};

/// Each layer's inputs and operation.
type Layers<'a> = [(&'a [usize], Json)];

/// A one-dimensional model.
fn graph(channels: usize, layers: &Layers, outputs: &[usize]) -> Json {
    let layers = layers.iter().enumerate();
    let layers =
        layers.map(|(n, (inputs, op))| json!({"name": format!("l{n}"), "inputs": inputs, "operation": op}));
    let outputs = outputs.iter().map(|value| json!({"name": format!("v{value}"), "value": value}));
    json!({
        "input": {"axes": 1, "channels": channels, "dtype": "f32"},
        "layers": layers.collect::<Vec<_>>(),
        "outputs": outputs.collect::<Vec<_>>(),
    })
}

fn model(graph: &Json, tensors: &[(&str, &[usize], &[f32])]) -> Result<Model> {
    let tensors = tensors.iter().map(|&(name, shape, values)| {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Ok((name.to_owned(), HostTensor::new(DType::F32, shape, bytes)?))
    });
    Model::from_parts(&graph.to_string(), tensors.collect::<Result<_>>()?)
}

fn convolution(geometry: Json, weight: &str) -> Json {
    json!({"convolution": {"geometry": geometry, "groups": 1, "weight": weight}})
}

fn neighbours(weight: &str) -> Json {
    convolution(json!({"submanifold": {"kernel": [3], "dilation": [1]}}), weight)
}

fn halving() -> Json {
    json!({"kernel": [2], "stride": [2], "padding": [0], "dilation": [1]})
}

/// Cells 0, 1 and 5 of 6 hold 1, -2 and 4.
fn input(device: &Device) -> Result<(Sites, Tensor)> {
    let sites = Sites::new(device.upload(&[0, 0, 0, 1, 0, 5], &[3, 2])?, Grid::new(1, &[6])?)?;
    Ok((sites, device.upload(&[1.0f32, -2.0, 4.0], &[3, 1])?))
}

/// The outputs' values, and the kinds of the fused layers.
fn run(model: &Model, dtype: DType) -> Result<(Vec<Vec<f32>>, Vec<&'static str>)> {
    let device = Device::named("cpu")?;
    let (network, (sites, features)) = (Network::new(&device, model, dtype)?, input(&device)?);
    let outputs = network.run(&sites, &features)?.into_iter();
    let values = outputs.map(|output| device.download(&device.cast(&output.features, DType::F32)?));
    let kinds = network.profile(&sites, &features)?.iter().map(|layer| layer.kind).collect();
    Ok((values.collect::<Result<_>>()?, kinds))
}

fn residual_block(outputs: &[usize]) -> Result<Model> {
    let norm =
        json!({"batch_norm": {"mean": "m", "variance": "v", "weight": "g", "bias": "b", "epsilon": 1.0}});
    let layers: &[(&[usize], _)] = &[
        (&[0], neighbours("w")),
        (&[1], norm),
        (&[0, 2], json!({"add": {"factor": 1.0}})),
        (&[3], json!("relu")),
    ];
    let tensors: &[(_, &[usize], &[f32])] = &[
        ("w", &[1, 3, 1], &[1.0, 1.0, 1.0]),
        ("m", &[1], &[1.0]),
        ("v", &[1], &[3.0]),
        ("g", &[1], &[4.0]),
        ("b", &[1], &[3.5]),
    ];
    model(&graph(1, layers, outputs), tensors)
}

#[test]
fn a_residual_block_becomes_one_layer() -> Result<()> {
    for &dtype in DType::FLOATS {
        assert_eq!(run(&residual_block(&[4])?, dtype)?, (vec![vec![0.5, 0.0, 13.5]], vec!["submanifold"]));
    }
    Ok(())
}

#[test]
fn a_value_with_two_readers_is_kept_and_one_with_none_is_dropped() -> Result<()> {
    let (values, kinds) = run(&residual_block(&[4, 1])?, DType::F32)?;
    assert_eq!(values, [[0.5, 0.0, 13.5], [-1.0, -1.0, 4.0]]);
    assert_eq!(kinds, ["submanifold", "elementwise"]);
    assert_eq!(run(&residual_block(&[1])?, DType::F32)?, (vec![vec![-1.0, -1.0, 4.0]], vec!["submanifold"]));
    Ok(())
}

#[test]
fn a_chain_that_is_too_long_goes_on_in_another_layer() -> Result<()> {
    let inputs: Vec<_> = (0..=40).map(|value| [value, 0]).collect();
    let mut layers = vec![(&inputs[0][..1], neighbours("w"))];
    layers.extend(inputs[1..].iter().map(|inputs| (&inputs[..], json!({"add": {"factor": -0.5}}))));
    let (values, kinds) =
        run(&model(&graph(1, &layers, &[41]), &[("w", &[1, 3, 1], &[1.0; 3])])?, DType::F32)?;
    assert_eq!((values, kinds), (vec![vec![-21.0, 39.0, -76.0]], vec!["submanifold", "elementwise"]));
    Ok(())
}

#[test]
fn a_scale_that_would_overflow_the_weight_is_not_folded() -> Result<()> {
    let layers: &[(&[usize], _)] = &[
        (&[0], json!({"scale": {"weight": "small"}})),
        (&[1], convolution(json!("linear"), "w")),
        (&[2], json!({"scale": {"weight": "large"}})),
    ];
    let tensors: &[(_, &[usize], &[f32])] =
        &[("small", &[1], &[1.0 / 1024.0]), ("w", &[1, 1, 1], &[256.0]), ("large", &[1], &[1024.0])];
    assert_eq!(run(&model(&graph(1, layers, &[3]), tensors)?, DType::F16)?.0, [[256.0, -512.0, 1024.0]]);
    Ok(())
}

/// Every layer that changes the sites. Pooling and convolution share a level, so their results join.
fn resampling() -> Result<Model> {
    let layers: &[(&[usize], _)] = &[
        (&[0], convolution(json!({"strided": {"window": halving()}}), "down")),
        (&[0], json!({"pool": {"pooling": "max", "window": halving()}})),
        (&[1, 2], json!("concatenate")),
        (&[3], convolution(json!("inverse"), "up")),
        (&[1], convolution(json!({"transposed": {"window": halving(), "growth": [-1]}}), "grow")),
        (&[5], json!({"dense": {"channels_first": true}})),
        (&[3], json!({"global_pool": {"pooling": "average"}})),
        (&[7], convolution(json!("linear"), "head")),
    ];
    let tensors: &[(_, &[usize], &[f32])] = &[
        ("down", &[1, 2, 1], &[1.0, 10.0]),
        ("up", &[1, 2, 2], &[1.0, 0.0, 0.0, 1.0]),
        ("grow", &[1, 2, 1], &[1.0, 2.0]),
        ("head", &[1, 1, 2], &[2.0, 4.0]),
    ];
    model(&graph(1, layers, &[4, 6, 8]), tensors)
}

#[test]
fn layers_that_change_the_sites_give_their_worked_values() -> Result<()> {
    let expected = [vec![-19.0, 1.0, 4.0], vec![-19.0, -38.0, 0.0, 0.0, 40.0], vec![31.0]];
    assert_eq!(run(&resampling()?, DType::F32)?.0, expected);
    Ok(())
}

#[test]
fn a_graph_that_does_not_add_up_is_refused() {
    let (relu, add) = (|| json!("relu"), || json!({"add": {"factor": 1.0}}));
    let pool = || json!({"pool": {"pooling": "max", "window": halving()}});
    let dense = json!({"dense": {"channels_first": true}});
    let cases: [(&Layers, &[usize], &str); 11] = [
        (&[(&[0], neighbours("w")), (&[2], relu())], &[2], "no earlier layer writes"),
        (&[(&[0], neighbours("w")), (&[1], add())], &[2], "needs 2"),
        (&[(&[0], neighbours("w")), (&[1], pool()), (&[1, 2], add())], &[3], "different sites"),
        (&[(&[0], neighbours("w")), (&[1], dense), (&[2], relu())], &[3], "dense"),
        (&[(&[0], neighbours("w")), (&[1], neighbours("w"))], &[2], "serves another layer"),
        (&[(&[0], convolution(json!("linear"), "w"))], &[1], "kernel needs [1, 1, 1]"),
        (&[(&[0], convolution(json!("inverse"), "w"))], &[1], "no strided or transposed layer"),
        (&[(&[0], relu())], &[1], "no layer uses"),
        (&[(&[0], neighbours("w"))], &[0], "of no layer"),
        (&[(&[0], neighbours("w"))], &[1, 1], "repeats"),
        (&[(&[0], json!("hardmax"))], &[1], "unknown variant"),
    ];
    for (layers, outputs, expected) in cases {
        let error = model(&graph(1, layers, outputs), &[("w", &[1, 3, 1], &[0.0; 3])]).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn calibration_survives_a_file_and_spares_the_layers_to_keep() -> Result<()> {
    let layers: &[(&[usize], _)] =
        &[(&[0], neighbours("a")), (&[1], neighbours("b")), (&[2], neighbours("c"))];
    let tensors = ["a", "b", "c"].map(|name| (name, &[1, 3, 1][..], &[0.3, 1.0, -0.7][..]));
    let (floats, device) = (model(&graph(1, layers, &[3]), &tensors)?, Device::named("cpu")?);
    let (integers, report) = floats.quantize(&device, &[input(&device)?], &["l2"])?;
    let found: Vec<_> = report.layers.iter().map(|layer| (&*layer.name, layer.int8, layer.flops)).collect();
    assert_eq!(found, [("l0", false, 10.0), ("l1", true, 10.0), ("l2", false, 10.0)]);
    assert_eq!(report.share(), 1.0 / 3.0);

    let integers = Model::from_bytes(&files::saved(&integers))?;
    let (exact, rounded) = (&run(&floats, DType::F32)?.0[0], &run(&integers, DType::F32)?.0[0]);
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
    let error = norm(&mut exact.iter().zip(rounded).map(|(a, b)| a - b)) / norm(&mut exact.iter().copied());
    assert!(
        error > 0.0 && error < 0.02 && (f64::from(error) - report.layers[2].error).abs() < 1e-6,
        "{error}"
    );
    Ok(())
}

#[test]
fn voxel_features_follow_the_model() -> Result<()> {
    let mut graph = graph(3, &[(&[0], json!("relu"))], &[1]);
    graph["voxelization"] = json!({
        "size": [2.0], "low": [-2.0], "high": [6.0], "max_voxels": 9, "max_points": 4, "margin": [1],
        "features": [{"mean": 1}, {"offset": 0}, "count"],
    });
    let (model, device) = (model(&graph, &[])?, Device::named("cpu")?);
    let voxelization = model.voxelization().unwrap();
    let points = device.upload(&[3.0f32, 10.0, -2.0, 7.0, 4.5, 0.0, 3.5, 20.0, 6.5, 0.0], &[5, 2])?;
    let voxels = voxelization.voxelize(&device, &points)?;
    assert_eq!(voxels.sites.grid().shape(), [5]);
    assert_eq!(device.download::<i32>(&voxels.ids)?, [0, 1, 2, 0, -1]);
    let expected = [15.0, 0.125, 0.5, 7.0, -0.5, 0.25, 0.0, -0.25, 0.25];
    assert_eq!(device.download::<f32>(&voxels.features)?, expected);
    assert_eq!(voxelization.with_voxelizer(*voxelization.voxelizer())?, *voxelization);
    let error = voxelization.voxelize(&device, &device.upload(&[1.0f32], &[1, 1])?).unwrap_err();
    assert!(error.to_string().contains("the model needs 2"), "{error}");
    Ok(())
}
