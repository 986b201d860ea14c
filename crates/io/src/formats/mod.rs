//! One reader for each format, and the choice between them.

mod e57;
pub mod las;
mod laz;
mod lzf;
pub mod npy;
mod obj;
mod pcd;
mod ply;
mod ptx;
mod raw;
mod text;
mod words;

use std::path::Path;

use crate::{Cause, OpenOptions, contents::Contents, error::reject, stream::Stream};

/// How the files start that must be unpacked or converted first.
const FOREIGN: &[(&[u8], &str)] = &[
    (b"\x1f\x8b\x08", "a gzip archive; unpack it first"),
    (b"PK\x03\x04", "a zip archive, an .npz or a workbook; unpack it, or save the points as .npy or .csv"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
];

/// Reads the header of a file in the format that its first bytes give, or else the end of its name.
pub fn open<'a>(path: &Path, contents: &'a Contents<'_>, options: &OpenOptions) -> Result<Stream<'a>, Cause> {
    let name = path.to_string_lossy().to_lowercase();
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    let (source, axes) = (contents.source(0, u64::MAX)?, options.axes.as_ref());
    // A raw scan's first value can look like a byte-order mark.
    let source = if ending == "bin" { source } else { source.decoded()? };
    let starts = |signature: &[u8]| source.head().starts_with(signature);
    if let Some((_, kind)) = FOREIGN.iter().find(|(signature, _)| starts(signature)) {
        reject!("it is {kind}");
    }
    match ending {
        _ if source.head().is_empty() => reject!("it is empty"),
        _ if starts(npy::SIGNATURE) => npy::open(source, axes),
        _ if starts(las::SIGNATURE) => las::open(contents),
        _ if starts(e57::SIGNATURE) => e57::open(contents),
        _ if starts(b"ply\n") || starts(b"ply\r") => ply::open(source, axes),
        _ if starts(b"# .PCD") => pcd::open(source, axes),
        "npy" => npy::open(source, axes),
        "las" | "laz" => reject!("it does not start with `LASF`, as a LAS or LAZ file does"),
        "e57" => reject!("it does not start with `ASTM-E57`, as an E57 file does"),
        "ply" => ply::open(source, axes),
        "pcd" => pcd::open(source, axes),
        "ptx" => ptx::open(source),
        "obj" => obj::open(source),
        "bin" => raw::open(source, name.ends_with(".pcd.bin"), options),
        "xyz" | "xyzi" | "xyzn" | "xyzrgb" | "pts" | "csv" | "tsv" | "txt" | "asc" => {
            text::open(source, options)
        }
        "safetensors" | "pt" | "pth" => reject!("it is a model or a checkpoint, not a point cloud"),
        _ => reject!(
            "its name ends in no known format; use .ply, .pcd, .las, .laz, .e57, .ptx, .npy, .obj, .bin, .xyz, \
             .pts, .csv or .txt"
        ),
    }
}
