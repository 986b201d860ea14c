//! Users' own kernels.

use std::{any::Any, collections::BTreeMap, fmt::Write, sync::Arc};

use sparsefold_core::{
    Allocator, Compile, DType, Error, ExecutionContext, Operations, Plan, Problem, Result, invalid, require,
};

use super::{
    declaration::Declaration,
    preprocessor::{Preprocessed, is_identifier},
    source::Includer,
    type_code,
};
use crate::{
    Absent, Argument, Backend, Edge, Gpu, KernelBundle, Launch, Program,
    queue::{Queue, argument::word},
};

/// The text of some kernels, and the values of its macros.
///
/// The text is in the dialect that CUDA, HIP and OpenCL share, or in the device's own language. It may
/// `#include "element.h"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSource {
    text: String,
    defines: BTreeMap<String, i64>,
}

impl KernelSource {
    /// The most bytes that a text may have.
    pub const MAX_BYTES: usize = 1 << 22;

    /// A text with no macros set.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), defines: BTreeMap::new() }
    }

    /// Sets a macro to an integer. `THREADS`, the size of a work-group, is 256 unless it is set.
    pub fn define(mut self, name: impl Into<String>, value: i64) -> Self {
        self.defines.insert(name.into(), value);
        self
    }

    /// Sets a macro to one of the types of `element.h`, which needs `TYPE`.
    pub fn define_type(self, name: impl Into<String>, dtype: DType) -> Self {
        self.define(name, type_code(dtype).into())
    }

    /// The whole translation unit. A compiler's messages give the text's own line numbers, under the kernel's name.
    fn unit(&self, prelude: &str, kernel: &str) -> Result<String> {
        const LONGEST_NAME: usize = 128;
        let (bytes, most) = (self.text.len(), Self::MAX_BYTES);
        require!(bytes <= most, "the source of a kernel has {bytes} bytes; the limit is {most}");
        require!(!self.text.contains('\0'), "the source of a kernel has a null character; save it as UTF-8");
        for name in self.defines.keys().map(String::as_str).chain([kernel]) {
            let is_name = is_identifier(name) && name.len() <= LONGEST_NAME;
            require!(
                is_name,
                "{name:?} is not a name in C; use at most {LONGEST_NAME} letters, digits and underscores"
            );
        }
        let mut unit = String::new();
        for (name, value) in &self.defines {
            // Parentheses keep `a-N` from becoming `a--1`.
            _ = if *value < 0 {
                writeln!(unit, "#define {name} ({value})")
            } else {
                writeln!(unit, "#define {name} {value}")
            };
        }
        unit.push_str(prelude);
        let mut includer = Includer::new(&[]);
        let resume = &mut |line, unit: &mut String| _ = writeln!(unit, "#line {line} \"{kernel}\"");
        includer.append("#include \"dialect.h\"", &mut unit, &mut |_, unit| resume(1, unit));
        includer.append(self.text.trim_start_matches('\u{feff}'), &mut unit, resume);
        Ok(unit)
    }

    /// Fails if the unit gives a macro another value than the caller did, which compilers only warn of.
    fn check_defines(&self, unit: &str) -> Result<()> {
        let unit = Preprocessed::new(unit)?;
        match self
            .defines
            .iter()
            .find(|&(name, &value)| unit.value_of(name).is_some_and(|last| last != value))
        {
            Some((name, _)) => Err(invalid!(
                "the source or a header defines the macro {name} again; give yours another name"
            )),
            None => Ok(()),
        }
    }
}

/// Applies a unit's `#line` directives to a compiler's log. NVIDIA's OpenCL ignores them, and names lines of the unit.
fn with_users_lines(log: &str, unit: &str) -> String {
    let restated = |message: &str| {
        let (line, rest) = message.strip_prefix("<kernel>:")?.split_once(':')?;
        let above = Vec::from_iter(unit.lines().take(line.parse::<usize>().ok()?.checked_sub(1)?));
        above.iter().rev().enumerate().find_map(|(distance, text)| {
            let (first, file) = text.strip_prefix("#line ")?.split_once(' ')?;
            Some(format!(
                "{}:{}:{rest}",
                file.trim_matches('"'),
                first.parse::<usize>().ok()?.checked_add(distance)?
            ))
        })
    };
    log.split_inclusive('\n').map(|message| restated(message).unwrap_or_else(|| message.into())).collect()
}

/// A user's kernel, loaded on one device.
#[derive(Clone)]
pub struct UserKernel {
    kernel: Arc<dyn Any + Send + Sync>,
    /// What its launches are checked against.
    pub declaration: Arc<Declaration>,
}

/// A device that compiles kernels.
pub trait Programmable: Operations {
    /// Finds a kernel in memory or in the cache, or else compiles it.
    fn load_user_kernel(
        &self,
        context: &ExecutionContext,
        source: &KernelSource,
        name: &str,
    ) -> Result<UserKernel>;

    /// Checks the arguments against the declaration, and queues so many work-groups, which may be none.
    ///
    /// # Safety
    ///
    /// The context, the kernel and the buffers must be this device's, and the kernel must stay within the buffers.
    unsafe fn launch_user_kernel(
        &self,
        context: &ExecutionContext,
        kernel: &UserKernel,
        groups: usize,
        arguments: &[Argument],
    ) -> Result<()>;

    /// Queues one of the steps before and after a network.
    ///
    /// # Safety
    ///
    /// The context and the tensors must be this device's, and have the sizes that the step's tables imply. Nothing else
    /// may use the one that it writes.
    unsafe fn run_edge(&self, context: &ExecutionContext, edge: &Edge<'_>) -> Result<()>;

    /// A new pool of the device's memory.
    fn new_pool(&self) -> Arc<dyn Allocator>;

    /// Takes kernels from a bundle from now on, unless that is for another architecture.
    fn add_bundle(&self, bundle: &KernelBundle) -> Result<()>;

    /// The plan whose kernels a bundle has for a problem.
    fn bundled_plan(&self, bundle: &KernelBundle, problem: &Problem) -> Result<Plan>;

    /// A GPU that is not there and asks for the same programs, unless this is one.
    fn absent_twin(&self) -> Option<Absent>;

    /// Those of sparsefold's programs that it has been asked for.
    fn programs(&self) -> Vec<Program>;

    /// Those of the programs that it would have to compile.
    fn missing(&self, programs: Vec<Program>) -> Result<Vec<Program>>;

    /// Loads programs ahead of their use, and compiles them side by side.
    fn load_all(&self, programs: &[Program]) -> Result<()>;
}

impl<B: Backend> Programmable for Gpu<B> {
    fn load_user_kernel(
        &self,
        context: &ExecutionContext,
        source: &KernelSource,
        name: &str,
    ) -> Result<UserKernel> {
        let unit = source.unit(self.backend.compiler().prelude(), name)?;
        let may_compile = context.policy().compile != Compile::Nothing;
        let (kernel, declaration) =
            self.kernels.users(&self.backend, &unit, name, may_compile).map_err(|mut error| {
                if let Error::Compile { log, .. } = &mut error {
                    *log = with_users_lines(log, &unit);
                }
                error
            })?;
        source.check_defines(&unit)?;
        Ok(UserKernel { kernel, declaration: declaration.expect("users' kernels are always checked") })
    }

    unsafe fn launch_user_kernel(
        &self,
        context: &ExecutionContext,
        kernel: &UserKernel,
        groups: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let UserKernel { kernel, declaration } = kernel;
        declaration.check(arguments)?;
        require!(context.tape().is_none(), "work that is being recorded cannot launch {}", declaration.name);
        let kernel = kernel
            .downcast_ref()
            .ok_or_else(|| invalid!("{} was compiled for another backend", declaration.name))?;
        let launch = Launch { groups: word(groups)?, threads: declaration.threads, shared_bytes: 0 };
        if groups == 0 {
            return Ok(());
        }
        // SAFETY: the arguments match the parameters, the module lives as long as the device, and the caller vouches
        // for the rest.
        unsafe { self.backend.launch(context.stream(), kernel, launch, arguments) }
    }

    unsafe fn run_edge(&self, context: &ExecutionContext, edge: &Edge<'_>) -> Result<()> {
        // SAFETY: the caller keeps the queue's contract.
        edge.enqueue(&unsafe { Queue::new(self, context) })
    }

    fn new_pool(&self) -> Arc<dyn Allocator> {
        self.allocator()
    }

    fn add_bundle(&self, bundle: &KernelBundle) -> Result<()> {
        bundle.check(self.backend.compiler().target()).map(|()| self.kernels.add_bundle(bundle))
    }

    fn bundled_plan(&self, bundle: &KernelBundle, problem: &Problem) -> Result<Plan> {
        bundle.plan(self.backend.compiler().target(), problem)
    }

    fn absent_twin(&self) -> Option<Absent> {
        let (kind, compiler) = (self.backend.info().selector.backend, self.backend.compiler());
        (!B::IS_ABSENT).then(|| Absent::new(kind, compiler, compiler.target().compute_units))
    }

    fn programs(&self) -> Vec<Program> {
        self.kernels.programs()
    }

    fn missing(&self, programs: Vec<Program>) -> Result<Vec<Program>> {
        self.kernels.missing(&self.backend, programs)
    }

    fn load_all(&self, programs: &[Program]) -> Result<()> {
        self.kernels.load_all(&self.backend, programs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_the_whole_unit_gets_the_users_lines() {
        let unit = KernelSource::new("int a;\n#include \"dialect.h\"\n\nwrong;\n").unit("", "mine").unwrap();
        let line = 1 + unit.lines().position(|text| text == "wrong;").unwrap();
        let log = format!("<kernel>:{line}:1: error: no\nwrong;\n<kernel>:1:1: note: a header\n");
        assert_eq!(
            with_users_lines(&log, &unit),
            "mine:4:1: error: no\nwrong;\n<kernel>:1:1: note: a header\n"
        );
    }
}
