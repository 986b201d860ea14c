use std::fs;

use super::*;

fn saved(model: &Model) -> Vec<u8> {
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
        header["__metadata__"] = json!({"sparsefold.version": "2", "sparsefold.graph": "anything"});
    });
    let foreign = edited(&file, |header| header["__metadata__"] = json!({"format": "pt"}));
    let cases: [(&[u8], _); 6] = [
        (&newer, "format version 2"),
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
