//! Lists the kernel files, and turns the numbers that `dialect` defines into Rust.

use std::{env, fmt::Write, fs, io, path::PathBuf};

const FOLDERS: [&str; 6] = ["convolution", "dialect", "ops", "primitives", "rulebook", "sites"];

fn main() -> io::Result<()> {
    let mut paths = Vec::new();
    for folder in FOLDERS {
        println!("cargo::rerun-if-changed={folder}");
        for entry in fs::read_dir(folder)? {
            paths.push(format!("{folder}/{}", entry?.file_name().display()));
        }
    }
    paths.retain(|path| path.ends_with(".c") || path.ends_with(".h"));
    paths.sort();

    let mut constants = String::new();
    for path in paths.iter().filter(|path| path.starts_with("dialect/")) {
        for line in fs::read_to_string(path)?.lines() {
            if let ["#define", name, value] = *Vec::from_iter(line.split_whitespace())
                && let Ok(value) = value.parse::<u32>()
            {
                _ = writeln!(constants, "pub const {name}: u32 = {value};");
            }
        }
    }
    let generated = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(generated.join("files.rs"), format!("files!{paths:?}"))?;
    fs::write(generated.join("constants.rs"), constants)
}
