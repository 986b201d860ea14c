use std::fs;

use super::*;

pub fn saved(model: &Model) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    model.save(&path).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(Model::load(&path).unwrap(), *model);
    fs::read(path).unwrap()
}

/// The file with another header.
fn edited(file: &[u8], edit: impl FnOnce(&mut Json)) -> Vec<u8> {
    let (len, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let mut header = serde_json::from_slice(header).unwrap();
    edit(&mut header);
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn refusal(file: &[u8]) -> String {
    Model::from_bytes(file).unwrap_err().to_string()
}

#[test]
fn a_model_is_saved_as_the_same_safetensors_every_time() -> Result<()> {
    let file = saved(&resampling()?);
    assert_eq!(file, saved(&Model::from_bytes(&file)?));
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
    assert_eq!(tensors.tensor("up").unwrap().shape(), [1, 2, 2]);
    Ok(())
}

#[test]
fn a_failed_save_leaves_nothing_behind() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let taken = folder.path().join("taken");
    fs::create_dir(&taken).unwrap();
    assert!(resampling()?.save(&taken).unwrap_err().to_string().contains("could not write"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    Ok(())
}

#[test]
fn each_kind_of_wrong_file_gets_its_own_message() -> Result<()> {
    let file = saved(&resampling()?);
    let newer = edited(&file, |header| {
        header["__metadata__"] = json!({"sparsefold.version": "3", "sparsefold.graph": "anything"});
    });
    let foreign = edited(&file, |header| header["__metadata__"] = json!({"format": "pt"}));
    let cases: [(&[u8], _); 6] = [
        (&newer, "format version 3"),
        (&foreign, "no sparsefold graph"),
        (b"PK\x03\x04 a checkpoint", "not a safetensors file"),
        (&file[..file.len() - 1], "promises 40 bytes of tensors, and 39 follow"),
        (&file[..100], "ends within its header"),
        (b"\0\0\0\x7f\0\0\0\0{", "the limit is"),
    ];
    for (file, expected) in cases {
        assert!(refusal(file).contains(expected), "{}", refusal(file));
    }
    Ok(())
}

#[test]
fn no_cut_and_no_flipped_bit_gives_another_model() -> Result<()> {
    let model = resampling()?;
    let file = saved(&model);
    for at in 0..file.len() {
        assert!(Model::from_bytes(&file[..at]).is_err());
        let mut flipped = file.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(Model::from_bytes(&flipped).ok().is_none_or(|loaded| loaded == model), "byte {at}");
    }
    Ok(())
}

/// It has every operation and geometry, and must load for ever. The expected values are PyTorch's.
const VERSION_1: &[u8] = include_bytes!("version1.safetensors");

#[test]
fn a_file_of_version_1_gives_its_recorded_results() -> Result<()> {
    let expected: Json = serde_json::from_str(include_str!("version1.json")).unwrap();
    let numbers = |list: &Json| serde_json::from_value::<Vec<f32>>(list.clone()).unwrap();
    let (model, device, points) =
        (Model::from_bytes(VERSION_1)?, Device::best()?, numbers(&expected["points"]));
    assert_eq!(model.classes(), ["near", "far"]);
    let points = device.upload(&points, &[points.len() / 3, 3])?;
    let input = model.voxelization().unwrap().voxelize(&device, &points)?;
    let outputs = Network::new(&device, &model, model.dtype())?.run(&input.sites, &input.features)?;
    assert_eq!(outputs.len(), 5);
    for (output, info) in outputs.iter().zip(model.outputs()) {
        let found = device.download::<f32>(&device.cast(&output.features, DType::F32)?)?;
        let expected = numbers(&expected[&info.name]);
        let share = if info.name == "int8" { 2e-2 } else { 1e-4 };
        let bound = share * expected.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        let is_near =
            found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= bound);
        assert!(is_near, "{}: {found:?}", info.name);
    }
    Ok(())
}

/// Replaces one part of some JSON by a troublesome number, or by another of its parts.
fn mutate(graph: &mut Json, random: &mut fastrand::Rng) {
    fn any_part<'a>(json: &'a mut Json, random: &mut fastrand::Rng) -> &'a mut Json {
        let len = json.as_array().map(Vec::len).or(json.as_object().map(|object| object.len())).unwrap_or(0);
        if len == 0 || random.u8(..12) == 0 {
            return json;
        }
        let part = match json {
            Json::Object(object) => object.values_mut().nth(random.usize(..len)),
            array => array.get_mut(random.usize(..len)),
        };
        any_part(part.unwrap(), random)
    }
    let extremes = [
        json!(-1),
        json!(1e39),
        json!(1e-42),
        json!(i32::MAX),
        json!(u32::MAX),
        json!(u64::MAX),
        json!(null),
    ];
    let replacement = match random.u8(..4) {
        0 => random.choice(extremes).unwrap(),
        1 => any_part(graph, random).clone(),
        _ => json!(random.usize(..6)),
    };
    let target = if random.u8(..4) > 0 && graph["layers"].is_array() { &mut graph["layers"] } else { graph };
    *any_part(target, random) = replacement;
}

/// A checksum stops accidents, and anyone can compute one. `SPARSEFOLD_FUZZ_ROUNDS` makes this run longer.
#[test]
fn any_graph_is_refused_or_runs() -> Result<()> {
    [VERSION_1, version2::FILE].into_iter().try_for_each(mutations_are_refused_or_run)
}

fn mutations_are_refused_or_run(whole: &[u8]) -> Result<()> {
    let rounds = std::env::var("SPARSEFOLD_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let (header, metadata) = safetensors::SafeTensors::read_metadata(whole).unwrap();
    let original: Json =
        serde_json::from_str(&metadata.metadata().as_ref().unwrap()["sparsefold.graph"]).unwrap();
    let device = Device::named("cpu")?;
    let points = device.upload(&[0.5f32, 0.5, 1.0, 1.5, 0.5, 2.0, 3.5, 2.5, -1.0], &[3, 3])?;
    let (mut loaded, mut ran) = (0, 0);
    for seed in 0..rounds {
        let (mut graph, mut random) = (original.clone(), fastrand::Rng::with_seed(seed));
        (0..random.u8(1..3)).for_each(|_| mutate(&mut graph, &mut random));
        let checksum =
            xxhash_rust::xxh3::xxh3_64(&[graph.to_string().as_bytes(), &whole[8 + header..]].concat());
        let file = edited(whole, |header| {
            header["__metadata__"]["sparsefold.graph"] = graph.to_string().into();
            header["__metadata__"]["sparsefold.checksum"] = format!("{checksum:016x}").into();
        });
        let Ok(model) = Model::from_bytes(&file) else { continue };
        loaded += 1;
        let network = Network::new(&device, &model, model.dtype());
        if let (Ok(network), Some(voxelization)) = (network, model.voxelization())
            && let Ok(input) = voxelization.voxelize(&device, &points)
            && is_small(&graph)
        {
            ran += u64::from(network.run(&input.sites, &input.features).is_ok());
        }
    }
    assert!(loaded < rounds / 2 && ran > rounds / 50, "{loaded} loaded and {ran} ran");
    Ok(())
}

/// Whether a graph has no huge grid, whose dense output would be legal and would fill the memory.
fn is_small(json: &Json) -> bool {
    match json {
        Json::Array(items) => items.iter().all(is_small),
        Json::Object(fields) => fields.values().all(is_small),
        _ => json.as_f64().is_none_or(|number| number.abs() < 1000.0),
    }
}
