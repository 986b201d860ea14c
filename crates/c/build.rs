//! Keeps the shared library loaded once it has been. Its threads and devices outlive a `dlclose`, such as ONNX Runtime's.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
