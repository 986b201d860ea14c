//! PCD.

use crate::{POINTS, assert_holds_points, assert_refused, floats, parse};

const PADDED: &str = "FIELDS x y z _ value\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 4 1\n";

fn pcd(fields: &str, [width, height]: [u64; 2], format: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    let counts =
        format!("WIDTH {width}\nHEIGHT {height}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {}", width * height);
    [format!("# .PCD v0.7\nVERSION 0.7\n{fields}{counts}\nDATA {format}\n").as_bytes(), data.as_ref()]
        .concat()
}

fn sized(packed: &[u8], len: u32) -> Vec<u8> {
    [&(packed.len() as u32).to_le_bytes(), &len.to_le_bytes(), packed].concat()
}

/// An organised cloud with a padded field and two points that are not finite, in each encoding.
pub fn files() -> [Vec<u8>; 4] {
    let rows =
        [POINTS[0], [f64::NAN; 4], [f64::NAN; 4], POINTS[1]].map(|[x, y, z, value]| [x, y, z, 0.0, value]);
    let compressed = |columns: &[usize]| {
        let literal = |&column: &usize| [vec![15], floats(&rows.map(|row| row[column]))].concat();
        sized(&columns.iter().flat_map(literal).collect::<Vec<_>>(), 16 * columns.len() as u32)
    };
    let text = "1.5 -2 3 0 0 0 0 7\nnan nan nan 0 0 0 0 nan\nnan nan nan 0 0 0 0 0\n4 5.25 -6 0 0 0 0 9\n";
    [
        pcd(PADDED, [2, 2], "ascii", text),
        pcd(PADDED, [2, 2], "binary", floats(rows.as_flattened())),
        pcd(PADDED, [2, 2], "binary_compressed", compressed(&[0, 1, 2, 4])),
        pcd(PADDED, [2, 2], "binary_compressed", compressed(&[0, 1, 2, 3, 4])),
    ]
}

#[test]
fn every_encoding_gives_the_same_cloud() {
    for file in files() {
        let cloud = assert_holds_points("a.pcd", file);
        assert_eq!((cloud.dropped(), cloud.fields()), (2, &["value".to_owned()][..]));
    }
}

#[test]
fn an_old_header_needs_only_names_and_a_count() {
    assert_holds_points("a.pcd", "COLUMNS x y z i\nPOINTS 2\nDATA ascii\n1.5 -2 3 7\n4 5.25 -6 9");
}

#[test]
fn compressed_copies_may_overlap_their_own_output() {
    // Three literal bytes, then a short and a long copy from three bytes back.
    let packed = [2, 1, 2, 3, 0x40, 2, 0xe0, 2, 2];
    let file = pcd("FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\n", [6, 1], "binary_compressed", sized(&packed, 18));
    assert_eq!(parse("a.pcd", file).unwrap().positions(), [[1.0; 3], [2.0; 3], [3.0; 3]].repeat(2));
}

#[test]
fn a_packed_colour_is_one_integer_however_it_was_written() {
    let fields = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\n";
    let files = [
        pcd(fields, [1, 1], "binary", [floats(&[0.0; 3]), 0xffc0_8040_u32.to_le_bytes().into()].concat()),
        pcd(fields, [1, 1], "ascii", format!("0 0 0 {}", 0xffc0_8040_u32)),
        pcd(fields, [1, 1], "ascii", format!("0 0 0 {:e}", f32::from_bits(0xc0_8040))),
    ];
    files.into_iter().for_each(|file| assert_eq!(parse("a.pcd", file).unwrap().values(), [0xc0_8040 as f32]));
}

#[test]
fn a_pcd_that_differs_from_its_header_is_refused() {
    let plain = "FIELDS x y z\n";
    let cases = [
        (pcd(plain, [400_000_000, 1], "binary", [0; 12]), "truncated"),
        (pcd(plain, [400_000_000, 1], "ascii", "1 2 3"), "truncated"),
        (pcd(plain, [300_000_000, 1], "binary_compressed", sized(&[0, 0], 3_600_000_000)), "damaged"),
        (pcd(plain, [1 << 40, 1], "binary_compressed", sized(&[0, 0], 12)), "the limit is"),
        (pcd(plain, [1, 1], "binary_compressed", sized(&[0x20, 0], 12)), "damaged"),
        (pcd("FIELDS x y z\nCOUNT 1 1 999999999999\n", [1, 1], "ascii", ""), "the limit is 4096"),
        (pcd("FIELDS x y z\nSIZE 4 4\n", [1, 1], "ascii", ""), "SIZE"),
        (b"FIELDS x y z\nWIDTH 2\nPOINTS 1\nDATA ascii\n1 2 3".into(), "POINTS 1"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_refused("a.pcd", file, cause));
}
