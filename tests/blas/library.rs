//! A BLAS library that multiplies `f32` on the host, for any backend.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use sparsefold_core::{BackendKind, Error, Gemm, Result, Stream, Tensor};
use sparsefold_gpu::{Algorithm, Backend, Blas, Operands, Settings};

/// The heuristic's algorithm.
pub const SLOW: u32 = 0;
pub const FAST: u32 = 1;
/// It is offered for a bucket, and refuses any other number of rows.
pub const FUSSY: u32 = 2;

/// Each product, and the algorithm that ran it.
pub static CALLS: Mutex<Vec<(Gemm, u32)>> = Mutex::new(Vec::new());

struct HostBlas<B> {
    backend: Arc<B>,
    name: String,
    first: u32,
}

/// Opens a version of the library whose heuristic picks `FIRST`.
pub fn open<B: Backend + 'static, const VERSION: u32, const FIRST: u32>(
    backend: &Arc<B>,
) -> Result<Box<dyn Blas>> {
    Ok(Box::new(HostBlas { backend: backend.clone(), name: format!("host {VERSION}"), first: FIRST }))
}

impl<B: Backend> Blas for HostBlas<B> {
    fn name(&self) -> &str {
        &self.name
    }

    fn algorithms(&self, gemm: &Gemm, _: usize) -> Result<Vec<Algorithm>> {
        let numbers =
            [self.first, FAST].into_iter().filter(|&number| number != FUSSY || gemm.m.is_power_of_two());
        let algorithm = |number| Algorithm {
            settings: Settings { algorithm: number, ..Settings::default() },
            workspace: 100,
            handle: [].into(),
        };
        Ok(numbers.map(algorithm).collect())
    }

    unsafe fn multiply(
        &self,
        stream: Stream,
        gemm: &Gemm,
        algorithm: &Algorithm,
        operands: &Operands<'_>,
    ) -> Result<()> {
        let (Gemm { batch, m, n, k, offsets, .. }, number) = (*gemm, algorithm.settings.algorithm);
        if number == FUSSY && !m.is_power_of_two() {
            return Err(Error::Driver {
                backend: BackendKind::OpenCl,
                call: "multiply",
                message: "no".into(),
            });
        }
        assert!(operands.workspace.is_some_and(|workspace| workspace.bytes() >= algorithm.workspace));
        CALLS.lock().unwrap().push((*gemm, number));
        thread::sleep(Duration::from_millis(if number == SLOW { 20 } else { 0 }));
        let read = |tensor: &Tensor| {
            let mut values = vec![0f32; tensor.len()];
            // SAFETY: the caller vouches for the stream and the tensor, whose size this is.
            unsafe {
                self.backend.download(
                    stream,
                    tensor.buffer().address(),
                    0,
                    bytemuck::cast_slice_mut(&mut values),
                )
            }
            .map(|()| values)
        };
        let (features, weight, mut results) =
            (read(operands.features.0)?, read(operands.weight.0)?, read(operands.results.0)?);
        let bias = operands.bias.map_or(Ok(vec![0.0; n]), read)?;
        for (product, column) in (0..batch).flat_map(|product| (0..n).map(move |column| (product, column))) {
            let taps = &weight[operands.weight.1 + (column * offsets + product) * k..][..k];
            let taps = Vec::from_iter(taps.iter().copied().enumerate().filter(|&(_, tap)| tap != 0.0));
            for row in product * m..(product + 1) * m {
                let terms = taps.iter().map(|(at, tap)| tap * features[operands.features.1 + row * k + at]);
                results[operands.results.1 + row * n + column] = bias[column] + terms.sum::<f32>();
            }
        }
        // SAFETY: as above.
        unsafe {
            self.backend.upload(stream, bytemuck::cast_slice(&results), operands.results.0.buffer().address())
        }
    }
}
