//! Products by cuBLASLt.
//!
//! Its matrices are column-major, so it is asked for the transposed results: `weight^T x features`, where the
//! weight is `k` by `n` and the features are `k` by `m`.

mod library;

use std::{ffi::c_int, ptr, sync::Arc};

use sparsefold_core::{DType, Gemm, Result, Stream, Tensor, invalid};
use sparsefold_gpu::{Algorithm, Blas, Operands, Settings};

use self::library::{Descriptor, Functions, Handle, HeuristicResult, Opaque};
use crate::{
    Cuda,
    device::{Context, libraries},
};

const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const LAYOUT_BATCH_COUNT: c_int = 5;
const LAYOUT_BATCH_STRIDE: c_int = 6;
const PRODUCT_TRANSPOSE_A: c_int = 3;
const PRODUCT_EPILOGUE: c_int = 7;
const PRODUCT_BIAS: c_int = 8;
const EPILOGUE_BIAS: u32 = 4;
const PREFER_WORKSPACE: c_int = 1;
const PREFER_REDUCTIONS: c_int = 3;
const PREFER_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
/// The one way of splitting a sum that keeps its parts in `f32`. It adds them up in a step of their own.
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;
const STATUS_NOT_SUPPORTED: c_int = 15;

const MOST_ALGORITHMS: usize = 8;
const OPERAND_ALIGNMENT: u32 = 16;
/// An algorithm's workspace includes room to reach this alignment.
const WORKSPACE_ALIGNMENT: usize = 256;

struct CublasLt {
    functions: Functions,
    /// It is never destroyed, like the context.
    handle: Handle,
    context: Context,
    name: String,
}

// SAFETY: a cuBLASLt handle may be used by any number of threads at once.
unsafe impl Send for CublasLt {}
// SAFETY: as above.
unsafe impl Sync for CublasLt {}

impl Cuda {
    /// Loads cuBLASLt for this device.
    pub fn open_blas(self: &Arc<Self>) -> Result<Box<dyn Blas>> {
        let ((driver, _), _) = libraries()?;
        let (functions, mut handle) = (Functions::find(*driver)?, ptr::null_mut());
        // SAFETY: the device's context is current, and the call writes the handle.
        let status = self.context.run(|| Ok(unsafe { (functions.cublasLtCreate)(&mut handle) }))?;
        functions.check("cublasLtCreate", status)?;
        // SAFETY: the call has no conditions.
        let version = unsafe { (functions.cublasLtGetVersion)() };
        let name = format!("cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
        Ok(Box::new(CublasLt { functions, handle, context: self.context, name }))
    }
}

fn data_type(dtype: DType) -> Result<c_int> {
    match dtype {
        DType::F32 => Ok(0),
        DType::F16 => Ok(2),
        DType::BF16 => Ok(14),
        _ => Err(invalid!("cuBLASLt is not used for {dtype}")),
    }
}

fn address((tensor, element): (&Tensor, usize)) -> u64 {
    tensor.buffer().address() + (element * tensor.dtype().size()) as u64
}

impl CublasLt {
    /// The descriptors of the product, the weight, the features and the results.
    fn describe(&self, gemm: &Gemm, bias: u64) -> Result<[Descriptor<'_>; 4]> {
        let (lt, Gemm { dtype, tf32, result, batch, m, n, k, offsets, .. }) = (&self.functions, *gemm);
        let compute = if tf32 { COMPUTE_32F_FAST_TF32 } else { COMPUTE_32F };
        let mut product =
            Descriptor::product(lt, compute, data_type(DType::F32)?)?.with(PRODUCT_TRANSPOSE_A, 1i32)?;
        if gemm.bias {
            product = product.with(PRODUCT_EPILOGUE, EPILOGUE_BIAS)?.with(PRODUCT_BIAS, bias)?;
        }
        let matrices = |dtype, shape, pitch, stride: usize| {
            let matrix = Descriptor::matrix(lt, data_type(dtype)?, shape, pitch)?;
            if batch == 1 {
                return Ok(matrix);
            }
            matrix.with(LAYOUT_BATCH_COUNT, batch as i32)?.with(LAYOUT_BATCH_STRIDE, stride as i64)
        };
        let weight = matrices(dtype, [k, n], offsets * k, k)?;
        Ok([product, weight, matrices(dtype, [k, m], k, m * k)?, matrices(result, [n, m], n, m * n)?])
    }

    fn settings(&self, algorithm: &Opaque) -> Settings {
        // An attribute that an older library lacks stays zero.
        let read = |attribute, bytes| {
            let (mut value, get) = ([0u8; 4], self.functions.cublasLtMatmulAlgoConfigGetAttribute);
            // SAFETY: the library made the algorithm, and writes no more than `bytes`, which is at most 4.
            unsafe { get(algorithm, attribute, value.as_mut_ptr().cast(), bytes, &mut 0) };
            u32::from_le_bytes(value)
        };
        let [algorithm, tile, split_k, reduction, swizzle, custom, stages] =
            [0, 1, 2, 3, 4, 5, 6].map(|attribute| read(attribute, 4));
        let [inner_shape, cluster_shape] = [7, 8].map(|attribute| read(attribute, 2));
        let options = i64::from(custom) | i64::from(inner_shape) << 32 | i64::from(cluster_shape) << 48;
        Settings { algorithm, tile, stages, split_k, reduction, swizzle, options }
    }
}

impl Blas for CublasLt {
    fn name(&self) -> &str {
        &self.name
    }

    fn algorithms(&self, gemm: &Gemm, most_workspace: usize) -> Result<Vec<Algorithm>> {
        // The heuristic looks only at the alignment of the bias.
        let (lt, descriptors) = (&self.functions, self.describe(gemm, OPERAND_ALIGNMENT.into())?);
        let [product, weight, features, results] = descriptors.each_ref().map(|descriptor| descriptor.handle);
        let mut preferences = Descriptor::preferences(lt)?
            .with(PREFER_WORKSPACE, most_workspace.saturating_sub(WORKSPACE_ALIGNMENT) as u64)?
            .with(PREFER_REDUCTIONS, REDUCE_IN_COMPUTE_TYPE)?;
        for attribute in PREFER_ALIGNMENTS {
            preferences = preferences.with(attribute, OPERAND_ALIGNMENT)?;
        }
        let (mut found, mut count) = ([HeuristicResult::default(); MOST_ALGORITHMS], 0);
        // SAFETY: the descriptors are alive, the context is current, and the call fills no more than the array.
        #[rustfmt::skip]
        let status = self.context.run(|| Ok(unsafe {
            (lt.cublasLtMatmulAlgoGetHeuristic)(
                self.handle, product, weight, features, results, results, preferences.handle,
                MOST_ALGORITHMS as c_int, found.as_mut_ptr(), &mut count,
            )
        }))?;
        if status == STATUS_NOT_SUPPORTED {
            return Ok(Vec::new());
        }
        lt.check("cublasLtMatmulAlgoGetHeuristic", status)?;
        let usable = found.iter().take(count as usize).filter(|found| found.status == 0);
        let algorithms = usable.map(|found| Algorithm {
            settings: self.settings(&found.algorithm),
            workspace: if found.workspace == 0 { 0 } else { found.workspace + WORKSPACE_ALIGNMENT },
            handle: found.algorithm.into(),
        });
        Ok(algorithms
            .filter(|algorithm| algorithm.settings.reduction & !REDUCE_IN_COMPUTE_TYPE == 0)
            .collect())
    }

    unsafe fn multiply(
        &self,
        stream: Stream,
        gemm: &Gemm,
        algorithm: &Algorithm,
        operands: &Operands<'_>,
    ) -> Result<()> {
        let [bias, workspace] =
            [operands.bias, operands.workspace].map(|tensor| tensor.map_or(0, |tensor| address((tensor, 0))));
        let (lt, descriptors) = (&self.functions, self.describe(gemm, bias)?);
        let [product, weight, features, results] = descriptors.each_ref().map(|descriptor| descriptor.handle);
        let [a, b, d] = [operands.weight, operands.features, operands.results].map(address);
        let opaque =
            Opaque::try_from(&*algorithm.handle).map_err(|_| invalid!("the algorithm is not cuBLASLt's"))?;
        let workspace = workspace.next_multiple_of(WORKSPACE_ALIGNMENT as u64);
        let bytes = algorithm.workspace.saturating_sub(WORKSPACE_ALIGNMENT);
        // SAFETY: the caller vouches for the stream and the memory. With a beta of zero the results are not read.
        #[rustfmt::skip]
        return self.context.run(|| lt.check("cublasLtMatmul", unsafe {
            (lt.cublasLtMatmul)(
                self.handle, product, &1.0, a, weight, b, features, &0.0, d, results, d, results, &opaque,
                workspace, bytes, stream.0,
            )
        }));
    }
}
