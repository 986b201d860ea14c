//! Measured plans as text, a line each. Unlike a record, a line outlives changes to kernels and compilers.

use std::{collections::BTreeMap, sync::LazyLock};

use sparsefold_core::{DeviceInfo, Problem, Result, invalid};

use crate::Record;

pub(crate) static SHIPPED: LazyLock<Table> =
    LazyLock::new(|| Table::parse(include_str!("../shipped.txt")).expect("a test parses the shipped table"));

#[derive(Debug, Default)]
pub(crate) struct Table(Vec<Line>);

#[derive(Debug)]
struct Line {
    backend: String,
    architecture: String,
    compute_units: u32,
    problem: Problem,
    plan: String,
}

/// An architecture as one word. OpenCL's may have several.
fn word(architecture: &str) -> String {
    architecture.replace(char::is_whitespace, "_")
}

impl Line {
    fn parse(text: &str) -> Result<Self> {
        let malformed =
            || invalid!("{text:?} is not `backend architecture compute-units problem plan microseconds`");
        let fields: Vec<_> = text.split_whitespace().collect();
        let [backend, architecture, compute_units, problem, plan, time] = fields[..] else {
            return Err(malformed());
        };
        time.parse::<f64>().map_err(|_| malformed())?;
        Ok(Self {
            backend: backend.into(),
            architecture: architecture.into(),
            compute_units: compute_units.parse().map_err(|_| malformed())?,
            problem: problem.parse()?,
            plan: plan.into(),
        })
    }
}

impl Table {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let lines = (1..).zip(text.lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let parse = |(number, line)| Line::parse(line).map_err(|error| invalid!("line {number}: {error}"));
        lines.map(parse).collect::<Result<_>>().map(Self)
    }

    /// The plans for the device's architecture and the problem, the nearest number of compute units first.
    ///
    /// The heuristic never picks a kernel for 2:4 weights, so such a line also serves half and twice its rows. A
    /// problem with those weights falls back on the lines for dense ones.
    pub(crate) fn plans(&self, device: &DeviceInfo, problem: &Problem) -> impl Iterator<Item = &str> {
        let architecture = word(&device.architecture);
        let doublings = |line: &Line| line.problem.rows.ilog2().abs_diff(problem.rows.ilog2());
        let applies = |line: &&Line| {
            let two_of_four = line.problem.two_of_four || problem.two_of_four;
            Problem { rows: problem.rows, two_of_four, ..line.problem } == *problem
                && doublings(line) <= line.problem.two_of_four.into()
                && line.architecture == architecture
                && line.backend == device.selector.backend.name()
        };
        let mut lines: Vec<_> = self.0.iter().filter(applies).collect();
        lines.sort_by_key(|line| {
            (!line.problem.two_of_four, line.compute_units.abs_diff(device.compute_units), doublings(line))
        });
        lines.into_iter().map(|line| line.plan.as_str())
    }
}

/// A table of the records, in order. Of those for one device and problem, the last is taken.
pub fn table_text(records: &[Record]) -> String {
    let line = |record: &Record| {
        let Record { backend, architecture, compute_units, problem, plan, microseconds, .. } = record;
        let key = format!("{backend} {} {compute_units} {problem}", word(architecture));
        (key, format!("{plan} {microseconds:.1}"))
    };
    let lines: BTreeMap<_, _> = records.iter().map(line).collect();
    lines.iter().map(|(key, value)| format!("{key} {value}\n")).collect()
}

#[cfg(test)]
mod tests {
    use sparsefold_core::DeviceKind;

    use super::*;

    #[test]
    fn the_shipped_table_parses() {
        Table::parse(include_str!("../shipped.txt")).unwrap();
    }

    #[test]
    fn the_nearest_device_is_taken_for_the_same_rows() {
        let records = [(132, 1024, "a/old"), (132, 1024, "a/a"), (132, 2048, "b/b"), (78, 1024, "c/c")];
        let records = records.map(|(units, rows, plan)| Record::sample(units, rows, plan, 1.0));
        let table = Table::parse(&table_text(&records)).unwrap();
        let first = |selector: &str, architecture: &str, units, rows| {
            let mut device =
                DeviceInfo::new(selector.parse().unwrap(), DeviceKind::Gpu, "".into(), architecture.into());
            device.compute_units = units;
            table.plans(&device, &Record::sample(0, rows, "", 0.0).problem.parse().unwrap()).next()
        };
        assert_eq!(first("cuda", "sm_90", 132, 1024), Some("a/a"));
        assert_eq!(first("cuda", "sm_90", 114, 2048), Some("b/b"));
        assert_eq!(first("cuda", "sm_90", 80, 1024), Some("c/c"));
        assert_eq!(first("cuda", "sm_90", 132, 4096), None);
        assert_eq!(first("cuda", "sm_89", 132, 1024), None);
        assert_eq!(first("opencl", "sm_90", 132, 1024), None);
    }

    #[test]
    fn sparse_weights_fall_back_on_dense_lines_but_not_the_reverse() {
        let key = |dtype| format!("forward/{dtype}/g1/c64x64/k27/r1024");
        let lines = [("f16", "dense"), ("f16-2of4", "sparse")];
        let text = lines.map(|(dtype, plan)| format!("cuda sm_90 0 {} {plan} 1\n", key(dtype))).concat();
        let table = Table::parse(&text).unwrap();
        let device = DeviceInfo::new("cuda".parse().unwrap(), DeviceKind::Gpu, "".into(), "sm_90".into());
        let plans = |dtype| Vec::from_iter(table.plans(&device, &key(dtype).parse().unwrap()));
        assert_eq!(plans("f16-2of4"), ["sparse", "dense"]);
        assert_eq!(plans("f16"), ["dense"]);
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(Table::parse("# note\n\ncuda sm_90").unwrap_err().to_string().starts_with("line 3: "));
    }
}
