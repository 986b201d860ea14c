//! LAS and LAZ.

use std::io::Cursor;

use laz::{LasZipCompressor, LazVlrBuilder};
use sparsefold_io::Value;

use crate::{assert_refused, parse};

const POINT_LENS: [u16; 11] = [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67];
const EXTRA_BYTES: u16 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    None,
    FixedChunks,
    VariableChunks,
}

/// Point `n` has the integers `n`, `-n` and `2 n`, the intensity `1000 n`, return 2 of 3, and class 6.
pub fn las(format: u8, packing: Packing) -> Vec<u8> {
    let point = |n: i32| {
        let mut point = [n, -n, 2 * n].map(i32::to_le_bytes).concat();
        point.extend((1000 * n as u16).to_le_bytes());
        point.extend(if format < 6 { [0x1a, 0x66, 0] } else { [0x32, 0, 6] });
        point.resize((POINT_LENS[usize::from(format)] + EXTRA_BYTES).into(), 1);
        point
    };
    file_of(format, packing, &(0..25).map(point).collect::<Vec<_>>())
}

fn file_of(format: u8, packing: Packing, points: &[Vec<u8>]) -> Vec<u8> {
    let builder = LazVlrBuilder::default().with_point_format(format, EXTRA_BYTES).unwrap();
    let vlr = if packing == Packing::VariableChunks {
        builder.with_variable_chunk_size()
    } else {
        builder.with_fixed_chunk_size(10)
    }
    .build();

    let mut file = vec![0; if format < 6 { 227 } else { 375 }];
    let header_len = file.len() as u16;
    if packing != Packing::None {
        let mut body = Vec::new();
        vlr.write_to(&mut body).unwrap();
        file.extend(
            [&b"\0\0laszip encoded\0\0\xbc\x56"[..], &(body.len() as u16).to_le_bytes(), &[0; 32], &body]
                .concat(),
        );
    }
    let start = file.len() as u32;
    let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, b"LASF");
    put(24, &[1, if format < 6 { 2 } else { 4 }]);
    put(
        94,
        &[&header_len.to_le_bytes()[..], &start.to_le_bytes(), &[u8::from(packing != Packing::None)]]
            .concat(),
    );
    put(104, &[if packing == Packing::None { format } else { format | 0x80 }, points[0].len() as u8]);
    put(if format < 6 { 107 } else { 247 }, &(points.len() as u32).to_le_bytes());
    put(131, [0.25, 0.5, 0.125, 500_000.0, 5_600_000.0, 200.0f64].map(f64::to_le_bytes).as_flattened());
    if packing == Packing::None {
        return [file, points.concat()].concat();
    }
    let mut cursor = Cursor::new(file);
    cursor.set_position(start.into());
    let mut compressor = LasZipCompressor::new(cursor, vlr).unwrap();
    for (n, point) in points.iter().enumerate() {
        compressor.compress_one(point).unwrap();
        if packing == Packing::VariableChunks && [2, 17].contains(&n) {
            compressor.finish_current_chunk().unwrap();
        }
    }
    compressor.done().unwrap();
    compressor.into_inner().into_inner()
}

/// A variable-length record, or an extended one.
pub fn record(owner: &str, number: u16, body: &[u8], is_extended: bool) -> Vec<u8> {
    let len = &body.len().to_le_bytes()[..if is_extended { 8 } else { 2 }];
    [format!("\0\0{owner:\0<16}").as_bytes(), &number.to_le_bytes(), len, &[0; 32], body].concat()
}

/// An uncompressed file of version 1.4, with these records before and after its points.
pub fn with_records(mut file: Vec<u8>, before: &[Vec<u8>], after: &[Vec<u8>]) -> Vec<u8> {
    file.splice(375..375, before.concat());
    let counts = [375 + before.concat().len(), before.len()].map(|count| (count as u32).to_le_bytes());
    file[96..104].copy_from_slice(counts.as_flattened());
    let tail = [&file.len().to_le_bytes()[..], &(after.len() as u32).to_le_bytes()].concat();
    file[235..247].copy_from_slice(&tail);
    [file, after.concat()].concat()
}

/// Three points of format 7 in feet, of which the second is withheld. Their extra bytes are a scaled `Height` and
/// one that nothing describes.
pub fn survey() -> Vec<u8> {
    let point = |(n, time): (u8, f64)| {
        let flags = if n == 1 { 0x04 } else { 0x41 };
        let start = [&[n, 0, 0, 0].repeat(3)[..], &[9, 0, 0x11, flags, 2, 0, 0xfe, 0xff, 7, 0]].concat();
        [&start[..], &time.to_le_bytes(), &[1, 2, 3, 4, 5, 6], &[n, 1, 77]].concat()
    };
    let points = Vec::from_iter((0..).zip([300_000_001.125, 300_000_003.0, 300_000_005.25]).map(point));
    let mut height = [0; 192];
    height[2..10].copy_from_slice(b"\x03\x08Height");
    height[112..120].copy_from_slice(&0.5f64.to_le_bytes());
    let wkt = br#"PROJCS["Oregon",UNIT["foot",0.3048],AUTHORITY["EPSG","2994"]]"#;
    let before = [record("a vendor", 7, b"before", false), record("LASF_Spec", 4, &height, false)];
    let after = [record("copc", 1000, b"index", true), record("LASF_Projection", 2112, wkt, true)];
    with_records(file_of(7, Packing::None, &points), &before, &after)
}

#[test]
fn times_flags_and_extra_bytes_are_exact_and_withheld_points_are_left_out() {
    let cloud = parse("a.las", survey()).unwrap();
    assert_eq!((cloud.len(), cloud.withheld(), cloud.dropped(), cloud.fields().len()), (2, 1, 0, 7));
    let values = |name| Vec::from_iter(cloud.attribute(name).unwrap().values().map(Value::to_f64));
    assert_eq!(values("gps_time"), [300_000_001.125, 300_000_005.25]);
    assert_eq!(values("height"), [128.0, 129.0]);
    let flags =
        ["synthetic", "key_point", "scan_direction_flag", "scan_angle", "point_source_id", "extrabytes"];
    assert_eq!(flags.map(|name| values(name)[0]), [1.0, 0.0, 1.0, -2.0, 7.0, 77.0]);
}

#[test]
fn every_point_format_is_read_plain_and_compressed() {
    let position = |n: f64| [500_000.0 + n / 4.0, 5_600_000.0 - n / 2.0, 200.0 + n / 4.0];
    let positions: Vec<_> = (0..25).map(|n: i32| position(n.into())).collect();
    for (format, colors) in (0..).zip([0, 0, 3, 3, 0, 3, 0, 3, 4, 0, 4]) {
        for packing in [Packing::None, Packing::FixedChunks, Packing::VariableChunks] {
            let cloud = parse("a.las", las(format, packing)).unwrap();
            assert_eq!(cloud.positions(), positions, "format {format}");
            let last = cloud.values().rchunks(cloud.fields().len()).next().unwrap();
            assert_eq!(last, [&[24000.0, 2.0, 3.0, 6.0], &[257.0; 4][..colors]].concat(), "format {format}");
        }
    }
}

#[test]
fn no_size_in_the_file_is_taken_on_trust() {
    let patched = |mut file: Vec<u8>, at: usize, value: u32| {
        file[at..][..4].copy_from_slice(&value.to_le_bytes());
        file
    };
    let word = |file: &[u8], at: usize| u32::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
    let layered = las(6, Packing::FixedChunks);
    let start = word(&layered, 96);
    let (chunk_count, first_layer) = (word(&layered, start) + 4, start + 8 + 33 + 4);
    let cases = [
        (patched(las(0, Packing::None), 107, 400_000_000), "truncated"),
        (patched(las(0, Packing::None), 96, 100), "within its header"),
        (patched(las(0, Packing::FixedChunks), 107, 400_000_000), "hold at most 30"),
        (patched(layered.clone(), 247, 26), "truncated"),
        (patched(layered.clone(), 251, 1), "hold at most 30"),
        (patched(layered.clone(), chunk_count, u32::MAX), "truncated"),
        (patched(layered.clone(), chunk_count + 4, u32::MAX), "out of range"),
        (patched(layered.clone(), first_layer + 4 * (9 + 3), u32::MAX), "out of range"),
        (patched(layered, first_layer, u32::MAX), "truncated"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_refused("a.laz", file, cause));
}

/// Points of format 1 whose times keep, multiply and reverse their step, and jump between five flight lines.
fn timed_points(count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut times, mut line) = ([1i64, 2, 3, 4, 5].map(|line| line << 40), 0);
    let point = |_| {
        line = if random.u8(..8) == 0 { random.usize(..5) } else { line };
        times[line] +=
            random.choice([0, 1, 100, 100, 100, 300, 2000, 90_000, -300, -90_000, 1 << 27]).unwrap();
        let start: Vec<_> = (0..20).map(|_| random.u8(..)).collect();
        [&start[..], &times[line].to_le_bytes(), &[0; EXTRA_BYTES as usize]].concat()
    };
    (0..count).map(point).collect()
}

#[test]
fn every_coding_of_a_time_is_decoded_exactly() {
    let points = timed_points(5000);
    let [plain, packed] =
        [Packing::None, Packing::VariableChunks].map(|packing| parse("a.las", file_of(1, packing, &points)));
    assert!(packed.unwrap() == plain.unwrap());
}

#[test]
fn a_stretch_of_erased_flash_does_not_exhaust_the_stack() {
    let file = file_of(1, Packing::VariableChunks, &timed_points(400));
    let erased = |start: usize| {
        let mut file = file.clone();
        file[start..][..4000].fill(0xff);
        parse("a.laz", file)
    };
    assert!((400..1400).step_by(7).filter(|&start| erased(start).is_err()).count() > 100);
}
