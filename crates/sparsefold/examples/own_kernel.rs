//! A kernel of your own, for any vendor's GPU: the distance from each point to its nearest neighbour.
//!
//! `SPARSEFOLD_DEVICE` chooses the device. Without a GPU, install an OpenCL runtime and set it to `opencl:0`.

use std::error::Error;

use sparsefold::{DType, Device, KernelSource};

/// Each work-group brings the points through shared memory, one tile at a time.
const SOURCE: &str = "
KERNEL(THREADS) nearest(GLOBAL const float* points, uint count, GLOBAL float* squared_distances) {
    SHARED float tile[THREADS * AXES];
    const uint own = min((uint)(GROUP * THREADS + THREAD), count - 1);
    float least = 3.0e38f;
    for (uint first = 0; first < count; first += THREADS) {
        const uint size = min(count - first, (uint)THREADS);
        BARRIER();
        for (uint i = THREAD; i < size * AXES; i += THREADS) tile[i] = points[first * AXES + i];
        BARRIER();
        for (uint other = 0; other < size; other++) {
            float squared = 0.0f;
            UNROLL for (int axis = 0; axis < AXES; axis++) {
                const float gap = tile[other * AXES + axis] - points[own * AXES + axis];
                squared += gap * gap;
            }
            if (first + other != own) least = min(least, squared);
        }
    }
    if (own == GROUP * THREADS + THREAD) squared_distances[own] = least;
}";

fn main() -> Result<(), Box<dyn Error>> {
    let points = Vec::from_iter((0..1000).map(|i| [i * i % 97, i * 31 % 89, i % 83].map(|cell| cell as f32)));
    let count = points.len();

    let device = Device::best()?;
    let kernel = device.compile(&KernelSource::new(SOURCE).define("AXES", 3), "nearest")?;
    let (input, mut output) =
        (device.upload(points.as_flattened(), &[count, 3])?, device.zeros(DType::F32, &[count])?);
    let arguments = [(&input).into(), (count as u32).into(), (&mut output).into()];
    // SAFETY: the kernel reads `count` points, and each thread writes its own one of `count` results.
    unsafe { device.launch(&kernel, kernel.groups_for(count), arguments)? };

    let squared = |a: usize, b: usize| (0..3).map(|axis| (points[a][axis] - points[b][axis]).powi(2)).sum();
    let nearest = |own| {
        (0..count).filter(|&other| other != own).map(|other| squared(own, other)).fold(f32::MAX, f32::min)
    };
    assert_eq!(device.download::<f32>(&output)?, Vec::from_iter((0..count).map(nearest)));
    println!("{} found the nearest neighbours of {count} points, and the host agrees", device.selector());
    Ok(())
}
