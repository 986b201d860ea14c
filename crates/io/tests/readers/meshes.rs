//! PLY and OBJ.

use crate::{POINTS, assert_holds_points, assert_refused, floats, parse};

const PLAIN: &str = "property float x\nproperty float y\nproperty float z\nproperty float value\n";

fn ply(format: &str, elements: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("ply\nformat {format} 1.0\ncomment by hand\n{elements}end_header\n").as_bytes(), data.as_ref()]
        .concat()
}

/// Faces come first, and the vertices have mixed types, another order and a list.
pub fn awkward_ply(format: &str) -> Vec<u8> {
    let elements = "element face 1\nproperty list uchar ushort vertex_indices\nelement nothing 99999999999999\n\
        element vertex 2\nproperty int16 z\nproperty list ushort uchar tags\nproperty double x\n\
        property uint8 value\nproperty float32 y\n";
    if format == "ascii" {
        return ply(format, elements, "3 0 1 0\n3 2 8 8 1.5 7 -2\n\n-6 0 4e0 9 5,25");
    }
    let mut data = Vec::new();
    let mut put = |bytes: &[u8]| match format {
        "binary_big_endian" => data.extend(bytes.iter().rev()),
        _ => data.extend(bytes),
    };
    [&[2][..], &[0, 0], &[1, 0]].into_iter().for_each(&mut put);
    for [x, y, z, value] in POINTS {
        let (z, x, y) = ((z as i16).to_le_bytes(), x.to_le_bytes(), (y as f32).to_le_bytes());
        [&z[..], &[1, 0], &[8], &x, &[value as u8], &y].into_iter().for_each(&mut put);
    }
    ply(format, elements, data)
}

#[test]
fn ply_is_read_in_every_encoding_with_any_types_and_order() {
    for format in ["ascii", "binary_little_endian", "binary_big_endian"] {
        assert_eq!(assert_holds_points("a.ply", awkward_ply(format)).fields(), ["value"]);
    }
    assert_holds_points("misnamed.bin", awkward_ply("ascii"));
}

#[test]
fn binary_data_may_start_with_a_line_feed_after_any_line_end() {
    let header =
        String::from_utf8(ply("binary_little_endian", &format!("element vertex 1\n{PLAIN}"), "")).unwrap();
    let x = f64::from(f32::from_le_bytes([b'\n', 0, 0x80, 0x3f]));
    for end in ["\n", "\r\n", "\r"] {
        let file = [header.replace('\n', end).into_bytes(), floats(&[x, 2.0, 3.0, 4.0])].concat();
        assert_eq!(parse("a.ply", file).unwrap().positions(), [[x, 2.0, 3.0]]);
    }
}

#[test]
fn a_ply_that_differs_from_its_header_is_refused() {
    let vertices = |count: u64| format!("element vertex {count}\n{PLAIN}");
    let cases = [
        (ply("ascii", &vertices(2), "1.000 2.000 3.000 4.000\n"), "after 1 of the 2 rows"),
        (ply("ascii", &vertices(1), "1 2 3 4\n5 6 7 8\n"), "line 11"),
        (ply("ascii", &vertices(1), "1 2 3 4 5\n"), "more values"),
        (ply("ascii", &vertices(1), "1 2 three 4\n"), "\"three\""),
        (ply("binary_little_endian", &vertices(400_000_000), [0; 64]), "400000000 rows"),
        (ply("binary_little_endian", &vertices(u64::MAX), [0; 64]), "truncated"),
        (ply("ascii", "element vertex 0\nproperty float x\n", ""), "no y"),
        (ply("ascii", "element vertex 0\nproperty real x\n", ""), "line 5"),
        (ply("ascii", "element face 0\n", ""), "no element named vertex"),
        (ply("ascii", &"comment long\n".repeat(100_000), ""), "does not end within"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_refused("a.ply", file, cause));
    assert!(parse("a.ply", ply("ascii", &vertices(0), "")).unwrap().bounds().is_none());
}

pub const OBJ: &str =
    "# mesh\nmtllib C:\\\nv 1.5 -2 3 7 0 0 # red\nvn 0 0 1\n\tv 4 \\\n 5.25 -6 9 0 0\nf 1 2 1\n";

#[test]
fn obj_gives_its_vertices() {
    assert_eq!(assert_holds_points("a.obj", OBJ).fields(), ["red", "green", "blue"]);
    assert_eq!(parse("a.obj", "v 1 2 3 0.5").unwrap().to_rows([0.0; 3]).unwrap(), [1.0, 2.0, 3.0]);
    assert_refused("a.obj", "v 1 2 3\nv 1 2\n", "line 2");
    assert_refused("a.obj", "f 1 2 3\n", "no vertices");
}
