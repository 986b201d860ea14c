//! Building the examples as a user does, and reading the library's refusals.

use std::{
    env,
    ffi::CStr,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use sparsefold_c::{SPARSEFOLD_INVALID, Status, sparsefold_last_error};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Builds an example against the shared library, which Cargo leaves beside this test.
pub fn build(folder: &Path, compiler: &str, file: &str, options: &[&str]) -> PathBuf {
    let (program, libraries) = (folder.join("example"), env::current_exe().unwrap().with_file_name(""));
    let status = Command::new(compiler)
        .args(["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread", &format!("{ROOT}/examples/{file}")])
        .args(options)
        .arg(format!("-I{ROOT}/include"))
        .args([format!("-L{}", libraries.display()), format!("-Wl,-rpath,{}", libraries.display())])
        .args(["-lsparsefold_c", "-o"])
        .arg(&program)
        .status();
    assert!(status.unwrap().success());
    program
}

pub fn run(program: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    // Cargo's own path may lead to the library of an earlier build.
    command.env_remove("LD_LIBRARY_PATH");
    let Output { status, stdout, stderr } =
        command.current_dir(program.with_file_name("")).args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(status.code(), Some(0 | 1)), "{status}: {stderr}");
    if status.success() { Ok(stdout) } else { Err(stderr) }
}

pub fn last_error() -> String {
    // SAFETY: the message is terminated, and no call fails while it is read.
    unsafe { CStr::from_ptr(sparsefold_last_error()) }.to_string_lossy().into()
}

#[track_caller]
pub fn assert_refused(status: Status, cause: &str) {
    let message = last_error();
    assert!(status == SPARSEFOLD_INVALID && message.contains(cause), "{status}: {message}");
}
