//! Two processes compute the same rows and bits, although each seeds its hash tables anew.

use std::{env, fs, process::Command};

use sparsefold::{Convolution, Device, Grid, Result, Sites, Window};

/// Set in the second process, to the file for its results.
const RESULTS: &str = "SPARSEFOLD_TEST_RESULTS";

/// The output coords and the three passes of a strided layer, on the default device.
fn results() -> Result<Vec<u8>> {
    let device = Device::best()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut cells = Vec::from_iter(0..16 * 16 * 16);
    random.shuffle(&mut cells);
    let coords =
        Vec::from_iter(cells[..2000].iter().flat_map(|cell| [0, cell / 256, cell / 16 % 16, cell % 16]));
    let sites = Sites::new(device.upload(&coords, &[2000, 4])?, Grid::new(1, &[16; 3])?)?;
    let mut reals = |shape: &[usize]| {
        device.upload(&Vec::from_iter((0..shape.iter().product()).map(|_| random.f32() - 0.5)), shape)
    };
    let (input, weight) = (reals(&[2000, 16])?, reals(&[32, 27, 16])?);

    let rulebook = device.strided(&sites, &Window::new(&[3; 3])?.with_stride(&[2])?)?;
    let output = device.convolve(&rulebook, &input, &Convolution::new(&weight))?;
    let input_gradient = device.input_gradient(&rulebook, &output, &Convolution::new(&weight))?;
    let weight_gradient = device.weight_gradient(&rulebook, &input, &output, 1)?;

    let mut bytes = Vec::from_iter(
        device.download::<i32>(rulebook.output().coords())?.into_iter().flat_map(i32::to_le_bytes),
    );
    for tensor in [output, input_gradient, weight_gradient] {
        bytes.extend(device.download::<f32>(&tensor)?.into_iter().flat_map(f32::to_le_bytes));
    }
    Ok(bytes)
}

#[test]
fn another_process_computes_the_same_bits() {
    let own = results().unwrap();
    if let Some(path) = env::var_os(RESULTS) {
        return fs::write(path, own).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let other = Command::new(env::current_exe().unwrap()).env(RESULTS, file.path()).output().unwrap();
    assert!(other.status.success(), "{other:?}");
    assert!(fs::read(file).unwrap() == own, "the results differ");
}
