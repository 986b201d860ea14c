//! What a kernel's text says about its parameters, and checking a launch against that.

use std::{collections::HashMap, fmt};

use sparsefold_core::{DType, Result, invalid, require};

use super::{
    expression::evaluate,
    preprocessor::{Preprocessed, UNKNOWN, is_identifier, list},
    type_code,
};
use crate::{Argument, constants};

/// The head of one kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// The size of its work-groups: what it declares, or else `THREADS`.
    pub threads: u32,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// What it takes.
    pub kind: Kind,
}

/// What a parameter takes.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the numbers are named as in Rust")]
pub enum Kind {
    /// A tensor, or null.
    Pointer {
        /// Whether the kernel only reads it.
        is_const: bool,
        /// The types that it can point to. There are none for a type that says nothing, such as bytes or a structure.
        dtypes: Vec<DType>,
        /// The size of what it points to, if that is a number for which sparsefold has no type, such as `i64`.
        foreign_size: Option<usize>,
    },
    U32,
    I32,
    F32,
    U64,
    I64,
}

impl Kind {
    const ANY_POINTER: Self = Self::Pointer { is_const: false, dtypes: Vec::new(), foreign_size: None };

    fn of(argument: &Argument) -> Self {
        match argument {
            Argument::Buffer(_) => Self::ANY_POINTER,
            Argument::U32(_) => Self::U32,
            Argument::I32(_) => Self::I32,
            Argument::F32(_) => Self::F32,
            Argument::U64(_) => Self::U64,
            Argument::I64(_) => Self::I64,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pointer { .. } => "a tensor",
            Self::U32 => "a u32",
            Self::I32 => "an i32",
            Self::F32 => "an f32",
            Self::U64 => "a u64",
            Self::I64 => "an i64",
        })
    }
}

const KERNEL_WORDS: [&str; 4] = ["KERNEL", "__global__", "__kernel", "kernel"];
const SIZE_WORDS: [&str; 3] = ["KERNEL", "__launch_bounds__", "reqd_work_group_size"];
const CONST_WORDS: [&str; 3] = ["const", "__constant", "constant"];
const IDLE_WORDS: [&str; 7] =
    ["__global", "global", "restrict", "__restrict", "__restrict__", "volatile", "signed"];
const LOCAL_WORDS: [&str; 3] = ["LOCAL", "__local", "local"];

fn has_any(tokens: &[String], words: &[&str]) -> bool {
    tokens.iter().any(|token| words.contains(&token.as_str()))
}

/// The name and the parameters of a function's head.
fn split_head(head: &[String]) -> Option<(&str, Vec<&[String]>)> {
    (1..head.len()).rev().find_map(|at| {
        let (parameters, len) = list(&head[at..])?;
        (at + len == head.len()).then_some((&*head[at - 1], parameters))
    })
}

/// What the parameters' types are read with.
struct Types<'a> {
    typedefs: HashMap<&'a str, &'a [String]>,
    /// What `TYPE` makes of `Element`.
    element: Option<DType>,
}

impl Declaration {
    /// Reads the declaration of one kernel from a translation unit.
    pub(crate) fn find(text: &str, name: &str) -> Result<Self> {
        let unit = Preprocessed::new(text)?;
        let is_element = |&dtype: &DType| unit.value_of("TYPE") == Some(type_code(dtype).into());
        let element = DType::FLOATS.iter().copied().chain([DType::I8, DType::I32]).find(is_element);
        let unknown = [UNKNOWN.to_owned()];
        let mut types = Types { typedefs: HashMap::new(), element };
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for item in unit.tokens.split_inclusive(|token| [";", "{", "}"].contains(&token.as_str())) {
            match &item[item.iter().take_while(|token| *token == UNKNOWN).count()..] {
                [typedef, meaning @ .., alias, end] if typedef == "typedef" && end == ";" => {
                    // Two meanings come from branches that only the compiler can choose between.
                    let known = types.typedefs.entry(alias).or_insert(meaning);
                    *known = if *known == meaning { meaning } else { &unknown };
                }
                [head @ .., end] if end == "{" && has_any(head, &KERNEL_WORDS) => match split_head(head) {
                    Some((own, parameters)) if own == name => {
                        found.push(Self::read(name, head, &parameters, &unit, &types)?)
                    }
                    other => others.extend(other.map(|(own, _)| own)),
                },
                _ => {}
            }
        }
        found.dedup();
        require!(found.len() < 2, "{}", depends_on_the_compiler(name));
        found.pop().ok_or_else(|| match &*others {
            [] => {
                invalid!("the source has no kernel named {name}; declare it as `KERNEL(THREADS) {name}(...)`")
            }
            _ => invalid!("the source has no kernel named {name}; it has {}", others.join(", ")),
        })
    }

    fn read(
        name: &str,
        head: &[String],
        parameters: &[&[String]],
        unit: &Preprocessed,
        types: &Types<'_>,
    ) -> Result<Self> {
        require!(
            !parameters.iter().any(|tokens| has_any(tokens, &[UNKNOWN])),
            "{}",
            depends_on_the_compiler(name)
        );
        let size = head.iter().position(|token| SIZE_WORDS.contains(&token.as_str()));
        let threads = match size.and_then(|at| list(&head[at + 1..])) {
            Some((sizes, _)) => evaluate(sizes[0]),
            None => unit.value_of("THREADS").or(Some(constants::THREADS.into())),
        };
        let threads = threads.and_then(|threads| u32::try_from(threads).ok()).filter(|&threads| threads > 0);
        let threads = threads.ok_or_else(|| {
            invalid!("the work-group size of {name} must be a positive number, or a macro for one")
        })?;
        let parameters = parameters.iter().filter(|tokens| !tokens.is_empty() && **tokens != ["void"]).map(|tokens| {
            types.parameter(tokens).ok_or_else(|| {
                invalid!(
                    "{name} has the parameter `{}`, which cannot be passed; name each, and use a GLOBAL pointer, uint, int, \
                     float, u64 or i64",
                    tokens.join(" ")
                )
            })
        });
        Ok(Self { name: name.into(), threads, parameters: parameters.collect::<Result<_>>()? })
    }

    /// Fails unless there are as many arguments as parameters.
    pub fn check_count(&self, given: usize) -> Result<()> {
        let Self { name, parameters, .. } = self;
        require!(
            given == parameters.len(),
            "{name} got {given} arguments, and takes {}: {}",
            parameters.len(),
            Vec::from_iter(parameters.iter().map(|parameter| &*parameter.name)).join(", ")
        );
        Ok(())
    }

    /// Fails unless the arguments have the number and the kinds of the parameters.
    pub fn check(&self, arguments: &[Argument]) -> Result<()> {
        self.check_count(arguments.len())?;
        for (Parameter { name, kind }, given) in self.parameters.iter().zip(arguments.iter().map(Kind::of)) {
            let fits = std::mem::discriminant(kind) == std::mem::discriminant(&given);
            require!(fits, "the parameter {name} of {} takes {kind}, and got {given}", self.name);
        }
        Ok(())
    }
}

fn depends_on_the_compiler(name: &str) -> String {
    format!(
        "the declaration of {name} depends on a compiler's own macros, so its arguments cannot be checked; test \
         SPARSEFOLD_CUDA, SPARSEFOLD_HIP or SPARSEFOLD_OPENCL instead"
    )
}

fn foreign_size(word: &str) -> Option<usize> {
    match word {
        "i64" | "u64" | "long" | "ulong" | "long long" | "unsigned long long" | "int64_t" | "uint64_t"
        | "double" => Some(8),
        "short" | "int16_t" => Some(2),
        "bool" => Some(1),
        _ => None,
    }
}

impl Types<'_> {
    fn parameter(&self, tokens: &[String]) -> Option<Parameter> {
        // `float x[]` is a pointer too.
        let (plain, brackets) =
            tokens.split_at(tokens.iter().position(|token| token == "[").unwrap_or(tokens.len()));
        let (name, declared) = plain.split_last().filter(|(name, _)| is_identifier(name))?;
        let mut declared = declared.to_vec();
        declared.extend(brackets.first().map(|_| "*".into()));
        // An alias may name an earlier one, but the dialect's own names say more than what they stand for.
        for _ in 0..self.typedefs.len() {
            let is_alias = |token: &String| {
                !["Element", "u64", "i64"].contains(&token.as_str())
                    && self.typedefs.contains_key(token.as_str())
            };
            let Some(at) = declared.iter().position(is_alias) else { break };
            declared.splice(at..=at, self.typedefs[declared[at].as_str()].iter().cloned());
        }
        if has_any(&declared, &LOCAL_WORDS) || has_any(&declared, &["&", UNKNOWN]) {
            return None;
        }
        let star = declared.iter().position(|token| token == "*");
        let (base, rest) = declared.split_at(star.unwrap_or(declared.len()));
        let words = base
            .iter()
            .map(String::as_str)
            .filter(|word| !CONST_WORDS.contains(word) && !IDLE_WORDS.contains(word));
        let word = Vec::from_iter(words).join(" ");
        let kind = match (&*word, star) {
            (_, Some(_)) if has_any(&rest[1..], &["*"]) => Kind::ANY_POINTER,
            (_, Some(_)) => Kind::Pointer {
                is_const: has_any(base, &CONST_WORDS),
                dtypes: self.pointees(&word),
                foreign_size: foreign_size(&word),
            },
            ("uint" | "unsigned" | "unsigned int" | "uint32_t", None) => Kind::U32,
            ("int" | "int32_t", None) => Kind::I32,
            ("float", None) => Kind::F32,
            ("u64" | "ulong" | "unsigned long long" | "uint64_t", None) => Kind::U64,
            ("i64" | "long long" | "int64_t", None) => Kind::I64,
            _ => return None,
        };
        Some(Parameter { name: name.clone(), kind })
    }

    fn pointees(&self, word: &str) -> Vec<DType> {
        match word {
            "Element" => Vec::from_iter(self.element),
            "float" | "float2" | "float4" => vec![DType::F32],
            "int" | "int2" | "int4" | "int32_t" => vec![DType::I32],
            // Unsigned words also serve to move the bits of floats.
            "uint" | "unsigned" | "unsigned int" | "uint32_t" => vec![DType::I32, DType::F32],
            "ushort" | "unsigned short" => vec![DType::F16, DType::BF16],
            "half" | "__half" | "_Float16" => vec![DType::F16],
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The work-group size and the parameters of `f`, in short.
    fn read(text: &str) -> String {
        let Declaration { threads, parameters, .. } = match Declaration::find(text, "f") {
            Ok(declaration) => declaration,
            Err(error) => return error.to_string(),
        };
        let spell = |Parameter { name, kind }: &Parameter| match kind {
            Kind::Pointer { is_const, dtypes, .. } => {
                format!("{name}:{}{dtypes:?}", if *is_const { "&" } else { "&mut" })
            }
            number => format!("{name}:{number:?}"),
        };
        format!("{threads} {}", Vec::from_iter(parameters.iter().map(spell)).join(" "))
    }

    #[test]
    fn declarations_are_read_in_every_vendors_spelling() {
        let cases = [
            ("KERNEL(2 * 32) f(const float* a, uint n) { if (n) { g(\"}\", '}'); } }", "64 a:&[F32] n:U32"),
            (
                "extern \"C\" {\n__global__ void f(int* const a, long long n /* , int m */, float x[]) {}\n}",
                "256 a:&mut[I32] n:I64 x:&mut[F32]",
            ),
            (
                "__kernel __attribute__((reqd_work_group_size(8, 1, 1))) void f(__constant half* a, ulong n) {}",
                "8 a:&[F16] n:U64",
            ),
            (
                "typedef float Real;\ntypedef const Real* In;\nKERNEL(1) f(In a, // a\r\n Real b) {}",
                "1 a:&[F32] b:F32",
            ),
            (
                "#define TYPE 3\ntypedef ushort Element;\nKERNEL(1) g() {} KERNEL(4) f(Element* a) {}",
                "4 a:&mut[BF16]",
            ),
            ("KERNEL(1) f(int n);\nKERNEL(1) f(void) {}", "1 "),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn macros_and_conditions_are_followed() {
        let cases = [
            (
                "#define P(i) int a##i, \\\n float b##i\n#define ALL(X) X(0), X(1)\nKERNEL(1) f(ALL(P)) {}",
                "1 a0:I32 b0:F32 a1:I32 b1:F32",
            ),
            ("#define P(q, i) q float* a##i\nKERNEL(1) f(P(,), P(const, 1)) {}", "1 a:&mut[F32] a1:&[F32]"),
            (
                "#define K(name, ...) KERNEL(N) name(__VA_ARGS__) {}\n#define N (1 << 5)\nK(f, int a, int b)",
                "32 a:I32 b:I32",
            ),
            (
                "#define N 2\nKERNEL(1) f(\n#if N == 1\nint a\n#elif defined(N) && !M\nuint b\n#else\nu64 c\n#endif\n) {}",
                "1 b:U32",
            ),
            (
                "#if __CUDA_ARCH__ > 800\nKERNEL(1) f(int a) {}\n#else\nKERNEL(1) f(int a) {}\n#endif",
                "1 a:I32",
            ),
            (
                "#if defined(__X) && 0\nKERNEL(1) f(int a) {}\n#else\nKERNEL(1) f(uint a) {}\n#endif",
                "1 a:U32",
            ),
            ("#define a a\n#define T int\n#undef T\n#define T float\nKERNEL(1) f(T a) {}", "1 a:F32"),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_checked_is_refused() {
        let doubling = String::from_iter((0..40).map(|n| format!("#define M{} M{n} M{n}\n", n + 1)));
        let cases = [
            ("KERNEL(1) g(int a) {} void f() {}", "it has g"),
            ("KERNEL(1) f(double a) {}", "`double a`"),
            ("KERNEL(1) f(LOCAL float* a) {}", "cannot be passed"),
            ("KERNEL(size) f() {}", "work-group size"),
            ("KERNEL(1) f(int a\n#ifdef __X\n, int b\n#endif\n) {}", "compiler's own macros"),
            (
                "#ifdef __X\n#define T int\n#else\n#define T float\n#endif\nKERNEL(1) f(T a) {}",
                "compiler's own macros",
            ),
            (
                "#ifdef __X\nKERNEL(1) f(int a) {}\n#else\nKERNEL(1) f(uint a) {}\n#endif",
                "compiler's own macros",
            ),
            ("#ifdef __X\ntypedef int T;\n#else\ntypedef float T;\n#endif\nKERNEL(1) f(T a) {}", "`T a`"),
            (&format!("{doubling}M40"), "expands to more"),
        ];
        for (text, expected) in cases {
            assert!(read(text).contains(expected), "{text}: {}", read(text));
        }
    }

    #[test]
    fn arguments_must_have_the_number_and_the_kinds_of_the_parameters() {
        let declaration = Declaration::find("KERNEL(1) f(float* a, uint n) {}", "f").unwrap();
        let check = |arguments: &[Argument]| declaration.check(arguments).map_err(|error| error.to_string());
        assert_eq!(check(&[Argument::Buffer(0), Argument::U32(1)]), Ok(()));
        assert_eq!(check(&[Argument::Buffer(0)]).unwrap_err(), "f got 1 arguments, and takes 2: a, n");
        let error = check(&[Argument::Buffer(0), Argument::F32(1.0)]).unwrap_err();
        assert_eq!(error, "the parameter n of f takes a u32, and got an f32");
    }
}
