//! Opens a file, and picks the reader for its format.

use std::{fs::File, io::Read, path::Path};

use crate::{
    Cause, Coords, Error, PointCloud, Scalar,
    error::reject,
    formats::{las, npy, obj, pcd, ply, raw, text},
    source::Source,
};

/// Reads a point cloud as [`Reader::read`] does, with no settings.
pub fn read_points(path: impl AsRef<Path>) -> Result<PointCloud, Error> {
    Reader::default().read(path)
}

/// Reads voxels from a NumPy `.npy` file of integers, with one row for each: the batch index, then its cell.
///
/// An array of floats or of records gives none, since those are points.
pub fn read_coords(path: impl AsRef<Path>) -> Result<Option<Coords>, Error> {
    let path = path.as_ref();
    naming(path, open(path).and_then(npy::read_coords))
}

/// Reads point clouds. Its settings say what some formats cannot say for themselves, and others ignore them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Reader {
    /// The values of each point of a raw scan. The default is 4, or 5 for `.pcd.bin`.
    pub columns: Option<usize>,
    /// The type of a raw scan's values, which are little-endian. The default is `f32`.
    pub scalar: Option<Scalar>,
    /// The decimal mark of a table of text, `.` or `,`. The default is the one that its numbers show.
    pub decimal: Option<char>,
}

/// How the files start that must be unpacked or converted first.
const FOREIGN: &[(&[u8], &str)] = &[
    (b"\x1f\x8b\x08", "a gzip archive; unpack it first"),
    (b"PK\x03\x04", "a zip archive, an .npz or a workbook; unpack it, or save the points as .npy or .csv"),
    (b"ASTM-E57", "an E57 file; convert it to LAS or PLY"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
];

impl Reader {
    /// Reads a file in the format that its first bytes give, or else the end of its name.
    ///
    /// | Name | Format |
    /// |---|---|
    /// | `.ply` | PLY, as text or in either byte order |
    /// | `.pcd` | PCD, as text, binary or compressed |
    /// | `.las`, `.laz` | LAS 1.0 to 1.4 |
    /// | `.npy` | A plain or a structured NumPy array |
    /// | `.obj` | The vertices of a Wavefront mesh |
    /// | `.bin`, `.pcd.bin` | A raw scan, by default KITTI's or nuScenes' |
    /// | `.xyz`, `.pts`, `.csv`, `.tsv`, `.txt`, `.asc` | A table of text |
    pub fn read(&self, path: impl AsRef<Path>) -> Result<PointCloud, Error> {
        let path = path.as_ref();
        naming(path, open(path).and_then(|source| self.dispatch(path, source)))
    }

    /// Reads the contents of a file with this name from memory.
    pub fn parse(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<PointCloud, Error> {
        let name = name.as_ref();
        naming(name, Source::new(bytes, bytes.len() as u64).and_then(|source| self.dispatch(name, source)))
    }

    fn dispatch(&self, path: &Path, source: Source<'_>) -> Result<PointCloud, Cause> {
        let name = path.to_string_lossy().to_lowercase();
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        // A raw scan's first value can look like a byte-order mark.
        let source = if ending == "bin" { source } else { source.decoded()? };
        let starts = |signature: &[u8]| source.head().starts_with(signature);
        if let Some((_, kind)) = FOREIGN.iter().find(|(signature, _)| starts(signature)) {
            reject!("it is {kind}");
        }
        match ending {
            _ if source.head().is_empty() => reject!("it is empty"),
            _ if starts(npy::SIGNATURE) => npy::read(source),
            _ if starts(las::SIGNATURE) => las::read(source),
            _ if starts(b"ply\n") || starts(b"ply\r") => ply::read(source),
            _ if starts(b"# .PCD") => pcd::read(source),
            "npy" => npy::read(source),
            "las" | "laz" => las::read(source),
            "ply" => ply::read(source),
            "pcd" => pcd::read(source),
            "obj" => obj::read(source),
            "bin" => raw::read(source, name.ends_with(".pcd.bin"), self),
            "xyz" | "xyzi" | "xyzn" | "xyzrgb" | "pts" | "csv" | "tsv" | "txt" | "asc" => {
                text::read(source, self.decimal)
            }
            "safetensors" | "pt" | "pth" => reject!("it is a model or a checkpoint, not a point cloud"),
            _ => reject!(
                "its name ends in no known format; use .ply, .pcd, .las, .laz, .npy, .obj, .bin, .xyz, .pts, \
                 .csv or .txt"
            ),
        }
    }
}

fn open(path: &Path) -> Result<Source<'static>, Cause> {
    const MAX_PIPED: u64 = 1 << 30;
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        return Source::new(file, metadata.len());
    }
    if metadata.is_dir() {
        reject!("it is a folder; name the files in it");
    }
    // A pipe has no length against which a header could be checked, until all of it has been read.
    let mut bytes = Vec::new();
    let len = file.take(MAX_PIPED + 1).read_to_end(&mut bytes)? as u64;
    if len > MAX_PIPED {
        reject!("it is a stream of over {MAX_PIPED} bytes; save it as a file");
    }
    Source::new(std::io::Cursor::new(bytes), len)
}

fn naming<T>(path: &Path, read: Result<T, Cause>) -> Result<T, Error> {
    read.map_err(|cause| Error { path: path.to_owned(), cause })
}
