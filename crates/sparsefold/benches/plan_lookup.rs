//! The time to find the plan of a layer that has run before, the checks of its weight included.

use std::{hint::black_box, time::Instant};

use sparsefold::{Convolution, Device, Grid, Pass, Result, Rulebook, Sites, Window};

const CALLS: u32 = 10_000;

fn main() -> Result<()> {
    let device = Device::best()?;
    let sites = Sites::new(device.upload(&[0; 4], &[1, 4])?, Grid::new(1, &[8; 3])?)?;
    let rulebook = Rulebook::submanifold(&sites, &Window::new(&[3; 3])?)?;
    let weight = device.upload(&vec![0f32; 64 * 27 * 64], &[64, 27, 64])?;
    let look_up = || device.choice(Pass::Forward, black_box(&rulebook), &Convolution::new(&weight));

    let start = Instant::now();
    look_up()?;
    println!("first look-up on {}: {:?}", device.selector(), start.elapsed());
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| drop(black_box(look_up())));
        start.elapsed() / CALLS
    };
    println!("warm look-up: {:?} (the target is 1 µs)", (0..100).map(batch).min().unwrap_or_default());
    Ok(())
}
