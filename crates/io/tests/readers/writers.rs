//! The writers.

use std::{
    fs::{self, File},
    io::{self, BufReader},
};

use sparsefold_io::{
    Export, OpenOptions, OutputFormat, PointCloud, Scalar, Summary, Value, read_points, write_atomically,
};

use crate::{
    las::{Packing, las, survey},
    parse, pcd,
};

/// A file that is written again with everything kept, and with each point's number as its label, and the notes.
fn labelled(name: &str, bytes: &[u8], target: &str, classification: &[Option<u8>]) -> (Vec<u8>, String) {
    let (file, mut summary) = (OpenOptions::default().parse(name, bytes).unwrap(), Summary::default());
    let count = |point: &sparsefold_io::Point<'_>| {
        summary.add(point.is_finite().then_some(point.position));
        io::Result::Ok(())
    };
    file.for_each(count).unwrap();
    let export = Export {
        file: &file,
        summary: &summary,
        added: &[("label".into(), Scalar::I32)],
        color: &color,
        legend: &[("tree".into(), [0, 200, 0])],
        classification,
        keeps_all: true,
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(target);
    let notes = export.write(OutputFormat::of(&path).unwrap(), &path, |number, point, values| {
        values[0] = number as f32;
        Ok(point.is_finite())
    });
    (fs::read(path).unwrap_or_default(), notes.unwrap_or_else(|error| vec![error.to_string()]).join("\n"))
}

fn values(cloud: &PointCloud, name: &str) -> Vec<f64> {
    cloud.attribute(name).unwrap_or_else(|| panic!("{name}")).values().map(Value::to_f64).collect()
}

fn holds(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

#[test]
fn every_attribute_of_every_las_format_survives_every_writer() {
    for file in (0..=10).map(|format| las(format, Packing::FixedChunks)) {
        let original = parse("a.las", &file).unwrap();
        for target in ["b.las", "b.laz", "b.pcd", "b.csv", "b.ply", "b.npy"] {
            let (written, notes) = labelled("a.las", &file, target, &[]);
            let cloud = parse(target, written).unwrap();
            assert_eq!((cloud.positions(), &*notes), (original.positions(), ""), "{target}");
            assert_eq!(values(&cloud, "label"), Vec::from_iter((0..25).map(f64::from)));
            for attribute in original.attributes() {
                match (target, attribute.scalar()) {
                    ("b.ply", Scalar::U64) => {
                        let [high, low] = ["high", "low"]
                            .map(|part| values(&cloud, &format!("{}_{part}", attribute.name()))[0]);
                        assert_eq!(
                            attribute.values().next(),
                            Some(Value::Unsigned((high as u64) << 32 | low as u64))
                        );
                    }
                    // Text has the digits of a value, and not its type.
                    ("b.csv", Scalar::F32) => {
                        let read =
                            values(&cloud, attribute.name()).into_iter().map(|value| f64::from(value as f32));
                        assert!(read.eq(values(&original, attribute.name())));
                    }
                    ("b.csv", _) => {
                        assert_eq!(values(&cloud, attribute.name()), values(&original, attribute.name()))
                    }
                    _ => assert_eq!(cloud.attribute(attribute.name()), Some(attribute), "{target}"),
                }
            }
        }
    }
}

#[test]
fn las_keeps_its_records_and_takes_classes_on_request() {
    let original = OpenOptions::default().parse("a.las", &survey()).unwrap().header().clone();
    for target in ["b.las", "b.laz"] {
        let (written, _) = labelled("a.las", &survey(), target, &[Some(64), None, None]);
        let file = OpenOptions::default().parse(target, &written).unwrap();
        let (header, cloud) = (file.header(), file.read().unwrap());
        assert_eq!((&header.crs, header.scale_and_offset()), (&original.crs, original.scale_and_offset()));
        assert!(header.crs.is_some() && holds(&written, "before") && !holds(&written, "copc"));
        assert_eq!((header.points, cloud.withheld()), (Some(3), 1));
        let expected = [[64.0, 2.0], [0.0, 2.0], [128.0, 129.0], [77.0, 77.0]];
        assert_eq!(
            ["classification", "label", "height", "extrabytes"].map(|name| values(&cloud, name)),
            expected
        );

        let (again, notes) = labelled(target, &written, "c.las", &[]);
        assert!(notes.contains("label_2") && parse("c.las", again).unwrap().attribute("label_2").is_some());
    }
    let (narrow, _) = labelled("a.las", &las(1, Packing::None), "b.las", &[Some(31)]);
    let narrow = parse("b.las", narrow).unwrap();
    assert_eq!(["classification", "key_point"].map(|name| values(&narrow, name)[0]), [31.0, 1.0]);
    assert!(labelled("a.las", &las(1, Packing::None), "b.las", &[Some(32)]).1.contains("up to 31"));
}

#[test]
fn an_organised_cloud_still_lines_up() {
    let (written, _) = labelled("a.pcd", &pcd::files()[2], "b.pcd", &[]);
    assert!(holds(&written, "WIDTH 2\nHEIGHT 2\n"));
    let cloud = parse("b.pcd", written).unwrap();
    assert_eq!((cloud.dropped(), values(&cloud, "label")), (2, vec![0.0, 3.0]));
    let (text, _) = labelled("a.pcd", &pcd::files()[1], "b.csv", &[]);
    assert_eq!(
        text,
        b"x,y,z,value,label\n1.5,-2,3,7,0\nNaN,NaN,NaN,NaN,1\nNaN,NaN,NaN,NaN,2\n4,5.25,-6,9,3\n"
    );
    assert!(labelled("a.pcd", &pcd::files()[1], "b.las", &[]).1.contains("2 points that are not finite"));
}

#[test]
fn pcd_keeps_its_declarations() {
    let start = "FIELDS x y z rgb Hist t\nSIZE 4 4 4 4 2 8\nTYPE F F F F I U\nCOUNT 1 1 1 1 2 1\nVIEWPOINT 1 2 3 0 1 0 0";
    let file = format!("{start}\nPOINTS 1\nDATA ascii\n1 2 3 {} -4 5 {}\n", 0xffa0_8040_u32, u64::MAX - 1);
    let (written, _) = labelled("a.pcd", file.as_bytes(), "b.pcd", &[]);
    let declared =
        "FIELDS x y z rgb Hist t label\nSIZE 4 4 4 4 2 8 4\nTYPE F F F F I U I\nCOUNT 1 1 1 1 2 1 1\n";
    assert!(holds(&written, declared) && holds(&written, "VIEWPOINT 1 2 3 0 1 0 0"));
    assert_eq!(
        parse("b.pcd", written).unwrap().attributes()[..4],
        *parse("a.pcd", file).unwrap().attributes()
    );
}

#[test]
fn a_table_keeps_its_words_and_units_and_they_stay_text() {
    let table = b"Code;X (ft);Y (ft);Z (ft);Depth\n\"kerb, \"\"old\"\"\";1,5;2;3;4\n=1+1;4;5;6;deep\n";
    let (text, notes) = labelled("a.csv", table, "b.csv", &[]);
    let expected =
        "x (ft),y (ft),z (ft),Code,Depth,label\n1.5,2,3,\"kerb, \"\"old\"\"\",4,0\n4,5,6,'=1+1,deep,1\n";
    assert_eq!((&*String::from_utf8(text).unwrap(), &*notes), (expected, ""));
    assert!(labelled("a.csv", table, "b.pcd", &[]).1.contains("lacks the scan's \"code\""));
}

#[test]
fn a_table_becomes_las_with_the_standard_dimensions_that_its_values_fit() {
    let table = b"x,y,z,red,intensity\n500000.001,5600000.002,200.003,9,0.5\n500900.5,5600001,201,255,1\n";
    let (written, _) = labelled("a.csv", table, "b.laz", &[]);
    let cloud = parse("b.laz", written).unwrap();
    let expected = parse("a.csv", table).unwrap();
    let pairs = cloud.positions().as_flattened().iter().zip(expected.positions().as_flattened());
    assert!(pairs.into_iter().all(|(found, expected)| (found - expected).abs() < 1e-8));
    assert_eq!(
        ["red", "intensity_2", "return_number"].map(|name| values(&cloud, name)),
        [[9.0, 255.0], [0.5, 1.0], [1.0; 2]]
    );
}

fn pixels(png: impl io::BufRead + io::Seek) -> Vec<u8> {
    let mut decoder = png::Decoder::new(png).read_info().unwrap();
    let mut pixels = vec![0; decoder.output_buffer_size().unwrap()];
    decoder.next_frame(&mut pixels).unwrap();
    pixels
}

#[test]
fn the_picture_has_a_legend_and_a_true_scale_bar() {
    // The picture spans 100 m, so the bar is 20 m long.
    for table in ["x,y,z\n0,0,0\n80,0,0", "x (cm),y,z\n0,0,0\n8000,0,0"] {
        let pixels = pixels(io::Cursor::new(labelled("a.csv", table.as_bytes(), "b.png", &[]).0));
        let count = |row: usize, color: [u8; 3]| {
            pixels[3 * 1024 * row..][..3 * 1024].chunks(3).filter(|pixel| *pixel == color).count()
        };
        assert_eq!((count(12, [0, 200, 0]), count(1013, [225; 3])), (16, 205));
        assert!(count(12, [225; 3]) > 0, "the class has its name");
    }
}

fn cloud(points: &[([f64; 3], f32)]) -> PointCloud {
    let mut cloud = PointCloud::new(vec!["label".into()]);
    points.iter().for_each(|&(position, label)| cloud.push(position, |_| label).unwrap());
    cloud
}

fn color(values: &[f32]) -> [u8; 3] {
    [values[0] as u8, 0, 255]
}

#[test]
fn ply_and_npy_read_back_exactly() {
    let folder = tempfile::tempdir().unwrap();
    for position in [[1.5, 2.0, -3.0], [500_000.001, 5_600_000.002, 200.003]] {
        let cloud = cloud(&[(position, 4.0)]);
        for (name, values) in [("a.ply", &[4.0, 0.0, 255.0, 4.0][..]), ("a.NPY", &[4.0])] {
            let path = folder.path().join(name);
            OutputFormat::of(&path).unwrap().write(&path, &cloud, color).unwrap();
            let read = read_points(path).unwrap();
            assert_eq!((read.positions(), read.values()), (cloud.positions(), values));
        }
    }
}

#[test]
fn the_picture_has_x_to_the_right_y_up_and_the_highest_point_on_top() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.png");
    let points =
        [([0.0, 9.0, 0.0], 1.0), ([9.0, 0.0, 0.0], 2.0), ([9.0, 0.0, 5.0], 3.0), ([9.0, 0.0, 1.0], 4.0)];
    OutputFormat::Png.write(&path, &cloud(&points), color).unwrap();
    let (pixels, side) = (pixels(BufReader::new(File::open(&path).unwrap())), 1024);
    let dots = pixels.chunks(3).enumerate().filter(|(_, pixel)| pixel[2] == 255);
    let mut quarters: Vec<_> =
        dots.map(|(at, pixel)| (pixel[0], at / side * 2 / side, at % side * 2 / side)).collect();
    quarters.dedup();
    assert_eq!(quarters, [(1, 0, 0), (3, 1, 1)]);
    OutputFormat::Png.write(&path, &cloud(&[]), color).unwrap();
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.ply");
    fs::write(&path, "old").unwrap();
    let failing =
        |file: &mut dyn io::Write| file.write_all(&[0; 1 << 17]).and(Err(io::ErrorKind::StorageFull.into()));
    assert_eq!(write_atomically(&path, failing).unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".into(), 1));
}
