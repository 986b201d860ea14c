//! Properties that hold for any damage to any format. The seeds are fixed; `fuzz/` searches further.

use std::fs::File;

use crate::{
    las::{Packing, las},
    meshes, npy, parse, pcd, scanners, text,
};

fn binary_files() -> Vec<(&'static str, Vec<u8>)> {
    let mut files =
        vec![("a.ply", meshes::awkward_ply("binary_big_endian")), ("a.las", las(3, Packing::None))];
    files.extend(pcd::files().into_iter().skip(1).map(|file| ("a.pcd", file)));
    files.extend(npy::files().map(|file| ("a.npy", file)));
    files.extend([("a.laz", las(3, Packing::FixedChunks)), ("a.laz", las(8, Packing::VariableChunks))]);
    files.push(("a.e57", scanners::e57()));
    files
}

#[test]
fn a_binary_file_cut_anywhere_is_refused() {
    for (name, file) in binary_files() {
        let whole = parse(name, &file).unwrap();
        for len in 0..file.len() {
            // The last bytes of a LAZ file only flush its coder.
            assert!(
                parse(name, &file[..len]).ok().is_none_or(|cloud| name == "a.laz" && cloud == whole),
                "{name} at {len}"
            );
        }
    }
}

#[test]
fn a_binary_file_that_holds_more_than_it_says_is_refused_but_may_be_padded() {
    let ply = |rows: usize, data: &[u8]| {
        let properties = "property float x\nproperty float y\nproperty float z";
        let header = format!(
            "ply\nformat binary_little_endian 1.0\nelement vertex {rows}\n{properties}\nend_header\n"
        );
        [header.as_bytes(), data].concat()
    };
    let pcd = |rows: usize, data: &[u8]| {
        [format!("FIELDS x y z\nPOINTS {rows}\nDATA binary\n").as_bytes(), data].concat()
    };
    let values = [1.5, 2.5, 3.5, 4.5, 5.5, 6.5];
    let (singles, doubles) = (crate::floats(&values), values.map(f64::to_le_bytes).concat());
    for (name, file) in [("a.ply", &ply as &dyn Fn(usize, &[u8]) -> _), ("a.pcd", &pcd)] {
        crate::assert_refused(name, file(2, &doubles), "surplus of 24 bytes");
        crate::assert_refused(name, file(1, &singles), "surplus of 12 bytes");
        for padding in [&b"\r\n"[..], &[0; 4000]] {
            assert_eq!(parse(name, file(2, &[&singles, padding].concat())).unwrap().len(), 2);
        }
    }
    for (format, count_at) in [(1, 107), (6, 247)] {
        for packing in [Packing::None, Packing::FixedChunks, Packing::VariableChunks] {
            for count in [0, 12, 20, 21] {
                let mut file = las(format, packing);
                file[count_at] = count;
                crate::assert_refused("a.las", file, "surplus");
            }
        }
    }
}

#[test]
fn any_damage_gives_finite_points_or_one_printable_line() {
    const SPLICES: [&[u8]; 8] =
        [b"\n", b" ", b",", b"\"", b"-", b"99999999999999999999", b"\xff\xff\xff\xff", b"\x1b["];
    let mut files = binary_files();
    files.extend([
        ("a.ply", meshes::awkward_ply("ascii")),
        ("a.pcd", pcd::files()[0].clone()),
        ("a.obj", meshes::OBJ.into()),
        ("a.ptx", scanners::PTX.into()),
        ("a.las", crate::las::survey()),
    ]);
    files.extend(text::SPELLINGS.iter().map(|&text| ("a.txt", text.into())));
    files.push(("a.bin", crate::floats(&[1.0; 300])));
    let mut random = fastrand::Rng::with_seed(1);
    for (name, file) in files.iter().cycle().take(150 * files.len()) {
        let mut file = file.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len());
            match random.bool() {
                true => file[at] = random.u8(..),
                false => drop(file.splice(at..=at, random.choice(SPLICES).unwrap().iter().copied())),
            }
        }
        match parse(name, &file) {
            Ok(cloud) => {
                assert!(cloud.positions().as_flattened().iter().all(|value| value.is_finite()));
                assert_eq!(cloud.values().len(), cloud.len() * cloud.fields().len());
            }
            Err(message) => assert!(!message.contains(char::is_control), "{message:?}"),
        }
    }
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs sparse files")]
fn a_huge_file_is_refused_without_being_read() {
    let folder = tempfile::tempdir().unwrap();
    for (name, cause) in
        [("a.bin", "the limit is"), ("a.ply", "bytes long"), ("a.txt", "no row"), ("a.las", "LASF")]
    {
        let path = folder.path().join(name);
        File::create(&path).unwrap().set_len(1 << 38).unwrap();
        let message = sparsefold_io::read_points(path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
