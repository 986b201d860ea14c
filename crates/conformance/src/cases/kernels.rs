//! A program's own kernels.

use sparsefold::{BackendKind, DType, Error, KernelArgument, KernelSource, Role};

use crate::{
    Case, Tier,
    array::Array,
    trial::{Check, Data, Stop, Trial},
};

/// It has every kind of parameter, shared memory, and a header of types.
const SOURCE: &str = r#"#include "element.h"

// Reverses each work-group's elements, and scales and shifts them.
KERNEL(THREADS) reverse(GLOBAL const Element* input, GLOBAL const int* absent, u64 count, float scale, int shift,
                        GLOBAL float* output) {
    SHARED float values[THREADS];
    const uint at = GROUP * THREADS + THREAD;
    values[THREAD] = at < count ? widen(input[at]) : 0.0f;
    BARRIER();
    if (at < count && !absent) output[at] = values[THREADS - 1 - THREAD] * scale + (shift-OFFSET);
}
"#;

const THREADS: usize = 32;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("kernels/launch", Tier::Small, launch),
        Case::new("kernels/compile-error", Tier::Normal, compile_error),
    ]
}

fn source(text: &str) -> KernelSource {
    KernelSource::new(text)
        .define_type("TYPE", DType::F16)
        .define("THREADS", THREADS as i64)
        .define("OFFSET", -2)
}

/// Skips the case on the native CPU device, whose error must name the remedy.
fn need_compiler(trial: &Trial) -> Check {
    if trial.device().selector().backend != BackendKind::Cpu {
        return Ok(());
    }
    trial.expect_error(
        "compiling on the CPU",
        trial.device().compile(&source(SOURCE), "reverse"),
        &["opencl:0"],
    );
    Err(Stop::Skip("the native CPU device has no kernel compiler".into()))
}

fn launch(trial: &Trial) -> Check {
    need_compiler(trial)?;
    let (device, count) = (trial.device(), 3 * THREADS);
    let (kernel, array) =
        (device.compile(&source(SOURCE), "reverse")?, trial.array(Data::Integers, DType::F16, &[count]));
    let (input, mut words) = (trial.upload(&array)?, device.zeros(DType::I32, &[count])?);
    let mut output = device.context().allocate(Role::Output, DType::F32, &[count])?;
    let launch = |number: KernelArgument<'_>, last: Option<KernelArgument<'_>>| {
        let arguments = [(&input).into(), KernelArgument::Null, number, 0.5f32.into(), (-7).into()];
        // SAFETY: the kernel reads and writes `count` elements, which both tensors have.
        unsafe { device.launch(&kernel, kernel.groups_for(count), arguments.into_iter().chain(last)) }
    };
    let number = || (count as u64).into();
    trial.expect_error("too few arguments", launch(number(), None), &["reverse", "6", "5"]);
    trial.expect_error(
        "a number of another type",
        launch(1u32.into(), Some((&mut output).into())),
        &["count", "u64"],
    );
    trial.expect_error("a number for a pointer", launch(number(), Some(number())), &["output"]);
    trial.expect_error(
        "a tensor of another type",
        launch(number(), Some((&mut words).into())),
        &["output", "f32", "i32"],
    );
    trial.expect_error(
        "a shared tensor to write",
        launch(number(), Some((&output).into())),
        &["output", "mutably"],
    );
    trial.expect_error("an absent kernel", device.compile(&source(SOURCE), "reversed"), &["reversed"]);
    trial.expect_error(
        "a macro's name that is code",
        device.compile(&source(SOURCE).define("A 1\n#define B", 1), "reverse"),
        &["not a name"],
    );

    launch(number(), Some((&mut output).into()))?;
    let reversed =
        array.values.chunks(THREADS).flat_map(|group| group.iter().rev().map(|value| value / 2.0 - 5.0));
    let expected = Array::new(DType::F32, &[count], reversed).into();
    trial.expect("the output", &output, &expected)?;

    // Writing a tensor never changes a view that was taken of it.
    let view = output.first_rows(count);
    launch(1u64.into(), Some((&mut output).into()))?;
    trial.expect("a view of the earlier output", &view, &expected)
}

fn compile_error(trial: &Trial) -> Check {
    need_compiler(trial)?;
    match trial.device().compile(&source(&SOURCE.replace("BARRIER();", "no_such_name = 1;")), "reverse") {
        Err(Error::Compile { log, .. })
            if log.contains("no_such_name") && (log.contains(":9:") || log.contains("(9)")) => {}
        other => trial.fail(format!("a mistake in line 9 gave {other:?}")),
    }
    Ok(())
}
