//! Kernel source with its compile-time parameters.

use std::{
    fmt::{self, Write},
    hash::{Hash, Hasher},
    iter,
};

use smallvec::SmallVec;
use sparsefold_core::{Axis, DType, MAX_AXES, Rule, Window};

/// A file of kernels.
#[derive(Debug)]
pub struct Source {
    /// The file's stem, which no other source has.
    pub name: &'static str,
    /// The headers that it needs, then its own text.
    pub parts: &'static [&'static str],
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A type's number in `element.h`.
pub(crate) fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 1,
        DType::BF16 => 2,
        DType::I8 => 3,
        DType::I32 => 4,
        _ => 0,
    }
}

/// A source and the values of its macros. Values are integers, so no caller's text reaches a compiler.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    source: &'static Source,
    defines: SmallVec<[(&'static str, u64); 20]>,
}

impl Program {
    /// The source with no macros set.
    pub fn new(source: &'static Source) -> Self {
        Self { source, defines: SmallVec::new() }
    }

    /// The source for elements of one type.
    pub(crate) fn typed(source: &'static Source, dtype: DType) -> Self {
        Self::new(source).define_type("TYPE", dtype)
    }

    /// The source for sites with this many axes.
    pub(crate) fn spatial(source: &'static Source, axes: usize) -> Self {
        Self::new(source).define_size("AXES", axes)
    }

    /// The source for the window and rule that `window.h` describes.
    pub(crate) fn windowed(source: &'static Source, window: &Window, rule: Rule) -> Self {
        let axes = window.axes();
        let each = |field: fn(&Axis) -> u32| axes.iter().map(move |axis| field(axis).into());
        Self::spatial(source, axes.len())
            .define_size("OFFSETS", window.offsets())
            .define("TRANSPOSED", rule == Rule::Transposed)
            .define_axes(["KERNEL0", "KERNEL1", "KERNEL2", "KERNEL3"], each(|axis| axis.kernel))
            .define_axes(["STRIDE0", "STRIDE1", "STRIDE2", "STRIDE3"], each(|axis| axis.stride))
            .define_axes(["PADDING0", "PADDING1", "PADDING2", "PADDING3"], each(|axis| axis.padding))
            .define_axes(["DILATION0", "DILATION1", "DILATION2", "DILATION3"], each(|axis| axis.dilation))
    }

    /// Sets a macro for each axis, and to 1 for those that do not exist.
    pub(crate) fn define_axes(
        mut self,
        names: [&'static str; MAX_AXES],
        values: impl Iterator<Item = u64>,
    ) -> Self {
        self.defines.extend(names.into_iter().zip(values.chain(iter::repeat(1))));
        self
    }

    /// Sets a macro.
    pub fn define(mut self, name: &'static str, value: impl Into<u64>) -> Self {
        self.defines.push((name, value.into()));
        self
    }

    /// Sets a macro to a size.
    pub fn define_size(self, name: &'static str, value: usize) -> Self {
        self.define(name, value as u64)
    }

    /// Changes a macro, or sets it.
    pub(crate) fn redefine(mut self, name: &'static str, value: u64) -> Self {
        match self.defines.iter_mut().rfind(|(known, _)| *known == name) {
            Some((_, known)) => *known = value,
            None => self.defines.push((name, value)),
        }
        self
    }

    /// Sets a macro to one of the types in `element.h`. `I32` travels as the bits of `F32`, and shares its kernels.
    pub fn define_type(self, name: &'static str, dtype: DType) -> Self {
        self.define(name, type_code(if dtype == DType::I32 { DType::F32 } else { dtype }))
    }

    /// The name of the source.
    pub fn name(&self) -> &'static str {
        self.source.name
    }

    /// The whole translation unit.
    pub fn text(&self, prelude: &str) -> String {
        let mut text = String::new();
        for (name, value) in &self.defines {
            _ = writeln!(text, "#define {name} {value}");
        }
        text.extend([prelude, sparsefold_kernels_common::DIALECT_H]);
        text.extend(self.source.parts.iter().copied());
        text
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source.name)?;
        self.defines.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
