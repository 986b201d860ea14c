//! Kernel source with its compile-time parameters.

pub(crate) mod bundle;
mod cache;
pub(crate) mod catalog;
pub(crate) mod chain;
pub(crate) mod declaration;
mod expression;
pub(crate) mod loaded;
mod preprocessor;
mod source;
pub(crate) mod user;

use std::{
    fmt::{self, Write},
    iter,
};

use smallvec::SmallVec;
use sparsefold_core::{Axis, DType, Error, Format, Grid, MAX_AXES, Result, Rule, Window};

pub use self::source::Source;
use crate::{Binary, Compiler, constants};

/// A type's number in `element.h`.
pub(crate) fn type_code(dtype: DType) -> u32 {
    match dtype.format() {
        Format::F32 => constants::F32,
        Format::F16 => constants::F16,
        Format::BF16 => constants::BF16,
        Format::I8 => constants::I8,
        Format::I32 => constants::I32,
    }
}

/// The `WIDTH` of a kernel that takes four neighbouring channels at once if it can.
pub(crate) fn vector_width(channels: usize) -> usize {
    if channels.is_multiple_of(4) { 4 } else { 1 }
}

/// Compiles a translation unit. An error calls it by its `label`.
fn compile(compiler: &dyn Compiler, name: &str, label: &dyn fmt::Display, text: &str) -> Result<Binary> {
    compiler.compile(name, text).map_err(|error| match error {
        Error::Compile { architecture, log, .. } => {
            Error::Compile { program: label.to_string(), architecture, log }
        }
        other => other,
    })
}

/// A source and the values of its macros. Values are integers, so no caller's text reaches a compiler.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    source: Source,
    defines: SmallVec<[(&'static str, u64); 26]>,
}

impl Program {
    /// The source with no macros set.
    pub fn new(source: Source) -> Self {
        Self { source, defines: SmallVec::new() }
    }

    /// The source for elements of one type.
    pub(crate) fn typed(source: Source, dtype: DType) -> Self {
        Self::new(source).define_type("TYPE", dtype)
    }

    /// The source for sites with this many axes.
    pub(crate) fn spatial(source: Source, axes: usize) -> Self {
        Self::new(source).define_size("AXES", axes)
    }

    /// Says whether the index that it builds or reads is that of a lattice.
    pub(crate) fn indexing(self, grid: &Grid) -> Self {
        self.define("LATTICE", grid.is_lattice())
    }

    /// The source for the window and rule that `window.h` describes.
    pub(crate) fn windowed(source: Source, window: &Window, rule: Rule) -> Self {
        let axes = window.axes();
        let each = |field: fn(&Axis) -> u32| axes.iter().map(move |axis| field(axis).into());
        Self::spatial(source, axes.len())
            .define_size("OFFSETS", window.offsets())
            .define("LISTED", window.list().is_some())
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
        text.push_str(prelude);
        self.source.append_to(&mut text);
        text
    }

    /// Compiles it, with no cache.
    pub fn compile(&self, compiler: &dyn Compiler) -> Result<Binary> {
        compile(compiler, self.name(), self, &self.text(compiler.prelude()))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source.name)?;
        self.defines.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
