//! Tables of text.

use sparsefold_io::Reader;

use crate::{assert_holds_points, assert_refused, parse};

pub const SPELLINGS: &[&str] = &[
    "1.5 -2 3 7\n4 5.25 -6 9\n",
    "  1.5\t-2   3 7 \r\n\r\n+4 525E-2 \u{2212}6 0.9D1\r\n\x1a",
    "1.5,-2,3,7\r4,5.25,-6,9",
    "1.5, -2, 3, 7,\n,,,,\n4, 5.25, -6, 9,\n",
    "1.5|-2|3|7\n4|5.25|-6|9\n",
    "1,5;-2;3;7\n4;5,25;-6;9\n",
    "1,5 -2 3 7\n4 5,25 -6 9\n",
    "1,5\t-2\t3\t7\n4\t5.25\t-6\t9\n",
    "\"1,5\",\"-2\",3,7\n4,\"5,25\",-6,9\n",
    "\u{feff}\"X\",\"Y\",\"Z\",\"Intensity\"\n1.5,-2,3,7\n4,5.25,-6,9\n",
    "i;z;name;x;y\n7;3;\"a;\"\"b\"\"\";1.5;-2\n9;-6;;4;5.25\n",
    "Z (m) Y (m) X (m) i\n3 -2 1.5 7\n-6 5.25 4 9\n",
    "Northing,Easting,Elevation,Code,Note\nm,m,m,,\n-2,1.5,3,7,\n5.25,4,-6,9,kerb, left\n",
    "//Y,X,Z,i\n2\n-2,1.5,3,7\n5.25,4,-6,9\n",
    "# y x z i\n-2,1.5,3,7\n# between\n5.25,4,-6,9 # after\n",
    "Scan 1 of 2\nPoints as x y z and more\n1.5 -2 3 7\n4 5.25 -6 9\n",
    "sep=;\n2024;01;15\nx;y;z;i\n1.5;-2;3;7\nx;y;z;i\n4;5.25;-6;9\n",
    "The yard,,,\n2,,,\n1.5,-2,3,7\n4,5.25,-6,9\n",
    "x,y,z,i,note\n1.5,-2,3,7,\"two\n1,2,3\"\"\nlines\"\n4,5.25,-6,9,6\" pipe\n",
    "1\n1.5 -2 3 7\n1\n4 5.25 -6 9\n",
    "P1 1.5 -2 3 7 tree\nP2 4 5.25 -6 9 lamp post\n",
];

#[test]
fn every_usual_spelling_gives_the_same_points() {
    for text in SPELLINGS {
        assert_eq!(assert_holds_points("a.txt", text).dropped(), 0, "{text:?}");
    }
}

#[test]
fn a_byte_order_mark_gives_the_encoding_and_a_legacy_title_does_no_harm() {
    let units = || "\u{feff}x\ty\tz\th\u{f6}he\r\n1.5\t-2\t3\t7\r\n4\t5.25\t-6\t9".encode_utf16();
    assert_holds_points("a.txt", units().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_holds_points("a.txt", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    assert_holds_points("a.txt", b"Stra\xdfe\n1.5 -2 3 7\n4 5.25 -6 9");
    assert_refused("a.txt", units().skip(1).flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "UTF-16");
}

#[test]
fn grouped_digits_are_read_where_the_file_shows_its_notation() {
    for text in ["\"4,320,978.61\",\"1,250\",0.5", "4.320.978,61;1.250;0,5", "4 320 978,61\t1'250\t0,5"] {
        assert_eq!(parse("a.csv", text).unwrap().positions(), [[4_320_978.61, 1250.0, 0.5]], "{text}");
    }
    for (mark, x) in [('.', 1250.0), (',', 1.25)] {
        let mut reader = Reader::default();
        reader.decimal = Some(mark);
        assert_eq!(reader.parse("a.txt", b"1,250 2 3").unwrap().positions(), [[x, 2.0, 3.0]]);
    }
}

#[test]
fn a_point_with_a_missing_coordinate_is_dropped_and_counted() {
    let cloud = parse("a.csv", "x,y,z,i\n1.5,,,\nNaN,2,3,4\n1,2,3,\n#DIV/0!,2,3,4\n1,-inf,3,4\n").unwrap();
    assert_eq!((cloud.positions(), cloud.dropped()), (&[[1.0, 2.0, 3.0]][..], 4));
}

#[test]
fn a_header_alone_is_an_empty_cloud() {
    assert!(parse("a.csv", "Survey\nx,y,z\n").unwrap().is_empty());
}

#[test]
fn rows_past_the_sampled_head_are_read() {
    let text: String = (0..60_000).map(|n| format!("{n}.5 1000000.25 3\r\n")).collect();
    let cloud = parse("a.xyz", text).unwrap();
    assert_eq!((cloud.len(), cloud.positions()[59_999]), (60_000, [59_999.5, 1_000_000.25, 3.0]));
}

#[test]
fn an_ambiguous_or_damaged_table_gets_its_cause() {
    let cases = [
        ("1,250 2,500 3", "decimals or group thousands"),
        ("0,5;1;2\n1.250;1;2", "line 2"),
        ("x,y,z\n1,5,2,5,3,5", "separate cells by `;`"),
        ("1,5, 2,5, 3,5", "separate cells by `;`"),
        ("1 0.5 0.5 0.5\n2 0.5 0.5 0.5\n3 0.5 0.5 0.5", "counts up"),
        ("lon,lat,height\n8.5,47.3,400", "latitudes"),
        ("x,y,depth\n1,2,3", "no z"),
        ("a,b,c,d\n1,2,3,4", "no x"),
        ("x,x,y,z\n1,2,3,4", "several columns named x"),
        ("1 2\n3 4", "fewer than three"),
        ("1 2 oops\n4 5 6", "\"oops\""),
        ("x y z\n1 oops oops\n4 5 6", "\"oops\""),
        ("1 2 3\n4 5", "line 2"),
        ("1 2 3\n4 5 6 7", "more cells"),
        ("3\n1.000 2.000 3.000\n", "promises 3 points"),
        ("99999999999\n1 2 3\n", "truncated"),
        ("1,2,3,\"open\n4,5,6", "never closed"),
        ("Dear reader", "no row"),
    ];
    cases.into_iter().for_each(|(text, cause)| assert_refused("a.txt", text, cause));
    assert_refused("a.txt", "1 ".repeat(5000), "the limit is 4096");
    assert_refused("a.txt", format!("1 2 3\n{}", "1".repeat(2 << 20)), "bytes long");
}
