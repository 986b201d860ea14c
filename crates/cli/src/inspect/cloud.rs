//! What a point-cloud file holds.

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use serde::Serialize;
use sparsefold_io::{PointFile, Summary};

use crate::{asprs, output::table, progress::Progress};

#[derive(Serialize)]
pub struct Report {
    points: u64,
    finite_points: u64,
    min: Option<[f64; 3]>,
    max: Option<[f64; 3]>,
    fields: Vec<String>,
    // The rest is there if the file has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld_points: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    crs: Option<Crs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    units: Option<[Option<String>; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<[f64; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<[f64; 3]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    classes: Vec<Class>,
}

#[derive(Serialize)]
struct Crs {
    name: String,
    epsg: Option<u32>,
    wkt: Option<String>,
    #[serde(skip)]
    title: String,
}

#[derive(Serialize)]
struct Class {
    code: u8,
    name: Option<&'static str>,
    points: u64,
}

const AXES: [&str; 3] = ["x", "y", "z"];

pub fn report(file: &PointFile<'_>) -> Result<Report> {
    let header = file.header();
    let classification = header.fields.iter().position(|field| field.name == "classification");
    let (mut summary, mut withheld, mut classes) = (Summary::default(), 0, BTreeMap::new());
    Progress::new().read("reading", file, header.points, |_, point| {
        summary.add(point.is_finite().then_some(point.position));
        withheld += u64::from(point.is_withheld);
        if let Some(code) =
            classification.and_then(|field| u8::try_from(point.value(field).to_integer()?).ok())
        {
            *classes.entry(code).or_default() += 1;
        }
        Ok(())
    })?;

    let (min, max) = summary.bounds.map(|[min, max]| (min, max)).unzip();
    let (scale, offset) = header.scale_and_offset().map(|[scale, offset]| (scale, offset)).unzip();
    let class = |(code, points)| Class { code, name: asprs::name(code), points };
    let crs = |crs: &sparsefold_io::Crs| Crs {
        name: crs.name.clone(),
        epsg: crs.epsg,
        wkt: crs.wkt.clone(),
        title: crs.to_string(),
    };
    Ok(Report {
        points: summary.points,
        finite_points: summary.kept,
        min,
        max,
        fields: AXES
            .into_iter()
            .chain(header.fields.iter().map(|field| &*field.name))
            .map(String::from)
            .collect(),
        withheld_points: scale.map(|_| withheld),
        crs: header.crs.as_ref().map(crs),
        units: (header.units != [None; 3]).then(|| header.units.map(|unit| Some(unit?.to_string()))),
        scale,
        offset,
        classes: classes.into_iter().map(class).collect(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} points, of which {} are finite", self.points, self.finite_points)?;
        match self.withheld_points {
            Some(withheld @ 1..) => writeln!(f, " and {withheld} are withheld"),
            _ => writeln!(f),
        }?;
        writeln!(f, "Fields: {}", self.fields.join(", "))?;
        writeln!(f, "CRS: {}", self.crs.as_ref().map_or("not stated", |crs| &crs.title))?;
        if let Some((scale, offset)) = self.scale.zip(self.offset) {
            writeln!(f, "Scale: {scale:?}\nOffset: {offset:?}")?;
        }
        if let Some((min, max)) = self.min.zip(self.max) {
            let row = |axis: usize| {
                let unit =
                    self.units.as_ref().and_then(|units| units[axis].as_deref()).unwrap_or("not stated");
                [AXES[axis].into(), format!("{:.4}", min[axis]), format!("{:.4}", max[axis]), unit.into()]
            };
            write!(f, "\n{}", table(["axis", ">min", ">max", "unit"], (0..3).map(row)))?;
        }
        let row = |Class { code, name, points }: &Class| {
            [code.to_string(), name.unwrap_or("").into(), points.to_string()]
        };
        match self.classes[..] {
            [] => Ok(()),
            _ => write!(f, "\n{}", table([">class", "name", ">points"], self.classes.iter().map(row))),
        }
    }
}
