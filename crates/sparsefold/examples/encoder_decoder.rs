//! From points to a dense grid, through a submanifold layer, a strided one and its inverse.

use sparsefold::{Convolution, Device, Layout, Result, Rulebook, Voxelizer, Window};

fn main() -> Result<()> {
    let device = Device::best()?;

    // A helix of points, as x, y, z and intensity.
    let helix =
        (0..1000).map(|n| n as f32 / 50.0).flat_map(|turn| [turn.cos(), turn.sin(), turn / 10.0, 1.0]);
    let points = device.upload(&helix.collect::<Vec<_>>(), &[1000, 4])?;
    let voxels =
        device.voxelize(&Voxelizer::new(&[0.1; 3], &[-1.6, -1.6, 0.0], &[1.6, 1.6, 2.4])?, &points)?;

    let fine = Rulebook::submanifold(&voxels.sites, &Window::new(&[3; 3])?)?;
    let down = device.strided(&voxels.sites, &Window::new(&[2; 3])?.with_stride(&[2])?)?;
    let mut features = voxels.means;
    for (rulebook, channels) in [(&fine, 16), (&down, 32), (&down.inverse(), 8)] {
        let shape = [channels, rulebook.offsets(), features.columns()];
        let weight = device.upload(&vec![0.01f32; shape.iter().product()], &shape)?;
        features = device.convolve(rulebook, &features, &Convolution::new(&weight).with_relu())?;
        println!("{} rows of {channels} channels", features.rows());
    }

    let dense = device.densify(Layout::ChannelsFirst, &voxels.sites, &features)?;
    let sum: f32 = device.download::<f32>(&dense)?.iter().sum();
    println!("a dense tensor of shape {:?} on {}, with sum {sum:.3}", dense.shape(), device.selector());
    Ok(())
}
