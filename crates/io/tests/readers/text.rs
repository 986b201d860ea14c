//! Tables of text.

use sparsefold_io::{Cause, OpenOptions, Reader, Value};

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
fn a_first_column_that_may_be_a_number_or_a_time_is_refused() {
    let table = |firsts: [&str; 4]| {
        let rests = [
            ".25,456001.125,114.5,kerb",
            ".75,456003.5,114.25,kerb",
            ".5,456002.5,115.5,tree",
            ".25,456007.5,113.5,",
        ];
        String::from_iter(firsts.iter().zip(rests).map(|(first, rest)| format!("{first},5428000{rest}\n")))
    };
    let columns = [
        ["101", "102", "105", "9001"],
        ["9001", "102", "105", "101"],
        ["0.125", "0.25", "0.25", "0.5"],
        ["1700000000.5"; 4],
    ];
    for text in columns.map(table) {
        let error = Reader::default().parse("a.csv", text.as_bytes()).unwrap_err();
        assert!(matches!(error.cause, Cause::Axes(_)) && error.to_string().contains("ambiguous"), "{error}");
        assert_eq!(with_axes("a.csv", &text, "3,2,4").unwrap(), [456_001.125, 5_428_000.25, 114.5]);
    }
    // A grid, a scan with reflectances, and one with colours.
    for text in [
        "1 1 0.5 2.5\n2 1 0.7 3.5",
        "1.5 2.5 3.5 0.25\n4.5 5.5 6.5 0.5",
        "1.5 2.5 3.5 9 9 9\n2.5 2.5 1.5 7 7 7",
    ] {
        assert_eq!(parse("a.xyz", text).unwrap().len(), 2);
    }
}

/// The first position of a file whose axes are chosen.
fn with_axes(name: &str, text: &str, axes: &str) -> Result<[f64; 3], sparsefold_io::Error> {
    let mut options = OpenOptions::default();
    options.axes = Some(axes.parse().unwrap());
    Ok(options.parse(name, text.as_bytes())?.read()?.positions()[0])
}

#[test]
fn the_axes_of_any_table_can_be_named_or_numbered() {
    let paraview = "\"i\",\"Points_m_XYZ:0\",\"Points_m_XYZ:1\",\"Points_m_XYZ:2\"\n7,1,2,3\n";
    let german =
        "Aufma\u{df}\nNr;Hochwert;Rechtswert;H\u{f6}he\nP7;2,0;1,0;3,0\nNr;Hochwert;Rechtswert;H\u{f6}he\n";
    let pcd = "FIELDS c b a\nPOINTS 1\nDATA ascii\n3 2 1";
    let cases = [
        ("a.csv", paraview, "Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2"),
        ("a.csv", paraview, "2,3,4"),
        ("a.csv", german, "rechtswert, HOCHWERT, H\u{d6}HE"),
        ("a.csv", german, "3,2,4"),
        ("a.csv", "x,y,z,x2\n9,2,3,1", "x2,y,z"),
        ("a.pcd", pcd, "a,b,1"),
    ];
    for (name, text, axes) in cases {
        assert_eq!(with_axes(name, text, axes).unwrap(), [1.0, 2.0, 3.0], "{axes}");
    }
    for (axes, cause) in
        [("2,3,9", "no column \"9\""), ("2,2,3", "share"), ("east,3,4", "no column \"east\"")]
    {
        assert!(with_axes("a.csv", paraview, axes).unwrap_err().to_string().contains(cause), "{axes}");
    }
}

#[test]
fn a_stated_unit_is_used() {
    let headers = [
        "X (mm),Y (mm),Z (mm)",
        "x [mm] y [mm] z [mm]",
        "X\u{ff08}mm\u{ff09},Y\u{ff08}mm\u{ff09},Z\u{ff08}mm\u{ff09}",
        "x_mm,y_mm,z_mm",
        "X/mm,Y/mm,Z/mm",
        "x,y,z\nmm,mm,mm",
    ];
    for header in headers {
        let cloud = parse("a.csv", format!("{header}\n1500,2000,250\n")).unwrap();
        assert_eq!(cloud.positions(), [[1500.0, 2000.0, 250.0]]);
        assert_eq!(cloud.to_rows([500.0, 0.0, 0.0]).unwrap(), [1.0, 2.0, 0.25], "{header}");
    }
    let mixed = parse("a.csv", "x (m),y (local),z (feet)\n1,2,10").unwrap();
    assert_eq!(mixed.to_rows([0.0; 3]).unwrap(), [1.0, 2.0, 3.048]);
    let angles = parse("a.csv", "x (deg),y (deg),z (m)\n1,2,10").unwrap();
    assert!(angles.to_rows([0.0; 3]).unwrap_err().to_string().contains("degrees"));
}

#[test]
fn times_keep_every_digit() {
    let cloud = parse("a.csv", "x,y,z,s,ns\n1,2,3,300000001.125,1700000000123456789").unwrap();
    let exact = Vec::from_iter(cloud.attributes().iter().flat_map(|attribute| attribute.values()));
    assert_eq!(exact, [Value::Float(300_000_001.125), Value::Signed(1_700_000_000_123_456_789)]);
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
