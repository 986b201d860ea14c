//! Writes a scan's files.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use sparsefold_io::{Color, Export, OutputFormat, PointCloud, PointFile, Summary};
use sparsefold_net::{Network, OutputKind};

use super::{
    Arguments,
    labels::{Labels, NO_LABEL},
    palette,
    targets::Target,
};
use crate::{
    asprs,
    progress::Progress,
    saving::{check_signals, save},
    scan::Scan,
};

pub struct Delivery<'a> {
    scan: &'a Scan,
    targets: &'a [Target],
    classes: &'a [String],
    /// The LAS class of each label.
    codes: Vec<Option<u8>>,
    keeps_all: bool,
}

impl<'a> Delivery<'a> {
    /// Whatever can be seen to fail does so here, before the network runs.
    pub fn new(
        arguments: &Arguments,
        network: &'a Network,
        scan: &'a Scan,
        targets: &'a [Target],
    ) -> Result<Self> {
        let (output, classes) = (&network.outputs()[0], network.classes());
        ensure!(
            output.kind == OutputKind::Sparse || targets.is_empty(),
            "--out writes points, and the model's first output is pooled or dense"
        );
        let has_las =
            targets.iter().any(|target| matches!(target.format, OutputFormat::Las | OutputFormat::Laz));
        ensure!(
            has_las || arguments.classification.is_empty(),
            "--classification needs an --out of .las or .laz"
        );
        let codes = codes(&arguments.classification, classes, output.channels)?;
        Export::check_classes(scan.file.header(), &codes).context("check --classification")?;
        Ok(Self { scan, targets, classes, codes, keeps_all: arguments.keep_all })
    }

    /// Writes the scan's points with their labels, or else `cells`. Returns a warning for whatever a file lacks.
    pub fn write(
        &self,
        cells: Option<PointCloud>,
        labels: &Labels,
        progress: &Progress,
    ) -> Result<Vec<String>> {
        let (scan, mut warnings) = (self.scan, Vec::new());
        let cells = cells.map(|cells| {
            let mut summary = Summary::default();
            cells.positions().iter().for_each(|&position| summary.add(Some(position)));
            (PointFile::of_cloud(Cow::Owned(cells)).in_frame_of(scan.file.header()), summary)
        });
        let (file, summary) =
            cells.as_ref().map_or((&scan.file, &scan.summary), |(file, summary)| (file, summary));
        let export = Export {
            file,
            summary,
            added: &labels.fields(),
            color: &|values| {
                if values[0] == NO_LABEL { palette::UNLABELLED } else { palette::color(values[0] as usize) }
            },
            legend: &self.legend(labels.counts(), summary.kept),
            classification: &self.codes,
            keeps_all: self.keeps_all,
        };
        for Target { path, format } in self.targets {
            progress.start("writing", Some(summary.points));
            let mut read = labels.reader();
            let notes = save(path, |path| {
                export.write(*format, path, |number, point, values| {
                    progress.reach(number);
                    check_signals()?;
                    read(number, values)?;
                    Ok(cells.is_some() || scan.keeps(point))
                })
            })?;
            warnings.extend(notes.iter().map(|note| format!("{}: {note}", path.display())));
        }
        Ok(warnings)
    }

    /// The colours that some of `points` have.
    fn legend(&self, counts: &[u64], points: u64) -> Vec<(String, Color)> {
        let name =
            |label: usize| self.classes.get(label).cloned().unwrap_or_else(|| format!("label {label}"));
        let used = (0..counts.len()).filter(|&label| counts[label] > 0);
        let none = (counts.iter().sum::<u64>() < points).then(|| ("no label".into(), palette::UNLABELLED));
        used.map(|label| (name(label), palette::color(label))).chain(none).collect()
    }
}

/// The code that some entries of `CLASS=CODE` give each label.
fn codes(entries: &[String], classes: &[String], labels: usize) -> Result<Vec<Option<u8>>> {
    let mut codes = vec![None; labels];
    for entry in entries {
        let (class, code) =
            entry.rsplit_once('=').map_or((&**entry, &**entry), |(class, code)| (class.trim(), code.trim()));
        let named = classes.iter().position(|name| name.eq_ignore_ascii_case(class));
        let label = named.or(class.parse().ok()).filter(|&label| label < labels).with_context(|| {
            let known = if classes.is_empty() { format!("0 to {}", labels - 1) } else { classes.join(", ") };
            format!("--classification names {class:?}, and the network's classes are {known}")
        })?;
        let code = asprs::code(code).with_context(|| {
            format!("--classification gives {class} no code; use {class}=N with N up to 255, or a name such as low-vegetation")
        })?;
        ensure!(codes[label].replace(code).is_none(), "--classification names {class} twice");
    }
    Ok(codes)
}
