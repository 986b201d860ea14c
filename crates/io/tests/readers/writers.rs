//! The writers.

use std::{
    fs::{self, File},
    io::{self, BufReader},
};

use sparsefold_io::{OutputFormat, PointCloud, read_points, write_atomically};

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
    let mut decoder = png::Decoder::new(BufReader::new(File::open(&path).unwrap())).read_info().unwrap();
    let mut pixels = vec![0; decoder.output_buffer_size().unwrap()];
    let side = decoder.next_frame(&mut pixels).unwrap().width as usize;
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
