//! Compares the declarations with ROCm's headers, by the shapes that the C calling convention sees.
//!
//! A shape is the size of an integer or struct, `f` for a float, `_` for void or an opaque struct, `*` and a
//! shape for a pointer, and a list of shapes in brackets for a function.

use std::{env, ffi::c_void, fs, mem::offset_of, process::Command};

use super::declarations::*;

pub(super) trait Shape {
    fn shape() -> String;
}

macro_rules! shapes {
    ($($type:ty => $shape:expr,)+) => {$(
        impl Shape for $type {
            fn shape() -> String {
                $shape.to_string()
            }
        }
    )+};
}

shapes! {
    () => "_", c_void => "_", f32 => "f",
    i8 => 1, u8 => 1, i32 => 4, u32 => 4, u64 => 8, usize => size_of::<usize>(),
    Properties => size_of::<Properties>(), KernelNode => size_of::<KernelNode>(),
}

impl<T: Shape> Shape for *mut T {
    fn shape() -> String {
        format!("*{}", T::shape())
    }
}

impl<T: Shape> Shape for *const T {
    fn shape() -> String {
        <*mut T>::shape()
    }
}

macro_rules! callback {
    ($($parameter:ident),+) => {
        impl<R: Shape, $($parameter: Shape),+> Shape for unsafe extern "C" fn($($parameter),+) -> R {
            fn shape() -> String {
                format!("*[{}]", [R::shape(), $($parameter::shape()),+].join(" "))
            }
        }
    };
}

callback!(A, B);
callback!(A, B, C, D);

const SHAPES_IN_CPP: &str = r#"
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <amd_comgr/amd_comgr.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <iostream>
#include <string>

template <class T> struct Shape {
    static std::string text() {
        if constexpr (std::is_void_v<T>) return "_";
        else if constexpr (std::is_same_v<T, float>) return "f";
        else if constexpr (std::is_pointer_v<T>) return "*" + Shape<std::remove_pointer_t<T>>::text();
        else if constexpr (requires { sizeof(T); }) return std::to_string(sizeof(T));
        else return "_";
    }
};
template <class R, class... P> struct Shape<R(P...)> {
    static std::string text() { return (("[" + Shape<R>::text()) + ... + (" " + Shape<P>::text())) + "]"; }
};
"#;

/// C++ expressions, and what they must print.
fn expectations() -> Vec<(String, String)> {
    let functions = [Runtime::signatures(), Hiprtc::signatures(), Comgr::signatures()].concat();
    let mut expected = Vec::from_iter(functions.into_iter().map(|(name, shapes)| {
        (format!("Shape<decltype({name})>::text()"), format!("[{}]", shapes.join(" ")))
    }));
    fn size<S, T>(_: fn(S) -> T) -> usize {
        size_of::<T>()
    }
    macro_rules! fields {
        ($type:ty = $struct:literal: $($ours:ident = $theirs:literal),+) => {
            [$(($struct, $theirs, offset_of!($type, $ours), size(|value: $type| value.$ours))),+]
        };
    }
    #[rustfmt::skip]
    let properties = fields!(Properties = "hipDeviceProp_tR0600":
        name = "name", uuid = "uuid", memory = "totalGlobalMem", shared_bytes = "sharedMemPerBlock",
        compute_units = "multiProcessorCount", pci_bus = "pciBusID", pci_device = "pciDeviceID",
        pci_domain = "pciDomainID", target_id = "gcnArchName", max_group_size = "maxThreadsPerBlock",
        is_integrated = "integrated"
    );
    #[rustfmt::skip]
    let node = fields!(KernelNode = "hipKernelNodeParams":
        threads = "blockDim", extra = "extra", function = "func", groups = "gridDim", arguments = "kernelParams",
        shared_bytes = "sharedMemBytes"
    );
    for (whole, field, offset, size) in properties.into_iter().chain(node) {
        expected.push((format!("offsetof({whole}, {field})"), offset.to_string()));
        expected.push((format!("sizeof({whole}::{field})"), size.to_string()));
    }
    let constants = [
        ("hipSuccess", SUCCESS),
        ("HIPRTC_SUCCESS", SUCCESS),
        ("AMD_COMGR_STATUS_SUCCESS", SUCCESS),
        ("hipErrorInvalidValue", INVALID_VALUE),
        ("hipErrorOutOfMemory", OUT_OF_MEMORY),
        ("hipMemcpyHostToDevice", HOST_TO_DEVICE),
        ("hipMemcpyDeviceToHost", DEVICE_TO_HOST),
    ];
    expected.extend(constants.map(|(name, value)| (name.into(), value.to_string())));
    expected
}

#[test]
#[ignore = "needs a C++ compiler, and ROCm's include folder in ROCM_HEADERS"]
fn declarations_match_the_headers() {
    let include = env::var_os("ROCM_HEADERS").expect("ROCM_HEADERS names ROCm's include folder");
    let expected = expectations();
    let prints = expected.iter().map(|(expression, _)| format!("std::cout << {expression} << '\\n';\n"));
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("print.cpp"), folder.path().join("print"));
    fs::write(&source, format!("{SHAPES_IN_CPP}int main() {{\n{}}}\n", String::from_iter(prints))).unwrap();
    let mut compiler = Command::new("c++");
    compiler.arg("-std=c++20").arg("-isystem").arg(include).arg(source).arg("-o").arg(&program);
    assert!(compiler.status().unwrap().success());

    let printed = String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap();
    assert_eq!(printed.lines().count(), expected.len());
    for ((expression, ours), theirs) in expected.iter().zip(printed.lines()) {
        assert_eq!(ours, theirs, "{expression}");
    }
}
