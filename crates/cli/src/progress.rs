//! A bar on the terminal for work that comes in stages.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sparsefold_io::{Point, PointFile};

use crate::reading::with_remedy;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        Self(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }

    pub fn titled(self, title: String) -> Self {
        Self(self.0.with_message(title))
    }

    /// Starts a stage of so many steps, if that is known.
    pub fn start(&self, stage: &'static str, steps: Option<u64>) {
        let template = match steps {
            Some(_) => "{prefix:10} {bar:30} {percent:>3}%, {eta} left {wide_msg}",
            None => "{prefix:10} {human_pos} points {wide_msg}",
        };
        self.0.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.0.set_prefix(stage);
        self.0.set_length(steps.unwrap_or(0));
        self.0.reset();
    }

    pub fn advance(&self, steps: u64) {
        self.0.inc(steps);
    }

    /// Tells it which point has been reached. That is cheap enough to do for each.
    #[inline]
    pub fn reach(&self, point: u64) {
        if point.is_multiple_of(1 << 16) {
            self.0.set_position(point);
        }
    }

    /// Shows each of a file's points to `visit`, after its number, as one stage.
    pub fn read(
        &self,
        stage: &'static str,
        file: &PointFile<'_>,
        points: Option<u64>,
        mut visit: impl FnMut(u64, &Point<'_>) -> Result<()>,
    ) -> Result<()> {
        self.start(stage, points);
        let mut number = 0;
        let read = file.for_each(|point| {
            self.reach(number);
            number += 1;
            visit(number - 1, point)
        });
        read.map_err(with_remedy)
    }
}
