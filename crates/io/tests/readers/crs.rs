//! Reference systems and their units.

use sparsefold_io::OpenOptions;

use crate::las::{Packing, las, record, with_records};

/// The system and the units of a LAS file with a record of this number.
fn stated(number: u16, body: &[u8]) -> String {
    let bytes = with_records(las(6, Packing::None), &[record("LASF_Projection", number, body, false)], &[]);
    let file = OpenOptions::default().parse("a.las", &bytes).unwrap();
    let units = file.header().units.map(|unit| unit.map_or("?".into(), |unit| unit.to_string()));
    assert_eq!(file.header().metres().is_err(), units[0] == "degrees");
    format!("{}: {}", file.header().crs.as_ref().unwrap(), units[1..].join(" "))
}

#[test]
fn well_known_text_gives_the_units_in_each_dialect() {
    let base = r#"GEOGCS["G",UNIT["degree",0.01745],AUTHORITY["EPSG","4326"]]"#;
    let cases = [
        (base.into(), "G (EPSG:4326): degrees ?"),
        (format!(r#"PROJCS["P",{base},UNIT["Foot_US",0.3048006096012192]]"#), "P: us-ft ?"),
        (format!(r#"COMPD_CS["C",PROJCS["P",{base},UNIT["metre",1]],VERT_CS["V",UNIT["ft",0.3048]]]"#), "C: m ft"),
        (format!(r#"PROJCS["P",{base},UNIT["Meter",1.0]],VERTCS["V",UNIT["US survey foot",1.0]]"#), "P: m us-ft"),
        (
            r#"PROJCRS["P",CONVERSION["c",PARAMETER["e",9,LENGTHUNIT["metre",1]]],CS[Cartesian,2],
               AXIS["x",east,LENGTHUNIT["foot",0.3048]],AXIS["y",north,LENGTHUNIT["foot",0.3048]],ID["EPSG",2994]]"#
                .into(),
            "P (EPSG:2994): ft ?",
        ),
        (r#"GEODCRS["G",CS[ellipsoidal,2],ANGLEUNIT["degree",0.01745]]"#.into(), "G: degrees ?"),
        ("EPSG:2263".into(), "EPSG:2263: us-ft ?"),
        ("site grid\x1b".into(), "site grid: ? ?"),
    ];
    for (text, expected) in cases {
        assert_eq!(stated(2112, text.as_bytes()), expected);
    }
    assert!(stated(2112, "A[".repeat(30_000).as_bytes()).ends_with("? ?"));
}

#[test]
fn geotiff_keys_give_the_units_or_a_code_that_implies_them() {
    let cases: [(&[[u16; 2]], _); 5] = [
        (&[[1024, 2], [2048, 4326]], "EPSG:4326: degrees ?"),
        (&[[1024, 1], [2048, 4326], [3072, 32617]], "EPSG:32617: m ?"),
        (&[[3072, 2994]], "EPSG:2994: ft ?"),
        (&[[3072, 26995], [3076, 9003], [4099, 9001]], "EPSG:26995: us-ft m"),
        (&[[3072, 2991], [4096, 6360]], "EPSG:2991: m us-ft"),
    ];
    for (keys, expected) in cases {
        let entries = keys.iter().flat_map(|&[key, value]| [key, 0, 1, value]);
        let numbers = [1, 1, 0, keys.len() as u16].into_iter().chain(entries);
        assert_eq!(stated(34735, &Vec::from_iter(numbers.flat_map(u16::to_le_bytes))), expected);
    }
}
