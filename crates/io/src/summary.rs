//! What one pass over a file shows, in bounded memory.

use std::array;

/// The number and the extent of a file's points, and a fair sample of them.
#[derive(Clone, Debug)]
pub struct Summary {
    /// All the points.
    pub points: u64,
    /// Those that the caller keeps. The rest is about them alone.
    pub kept: u64,
    /// Their lowest and their highest x, y and z.
    pub bounds: Option<[[f64; 3]; 2]>,
    /// Whether `f32` holds their positions exactly.
    pub fits_f32: bool,
    /// All of their positions if they are few, or else a random choice that is the same at each run.
    pub sample: Vec<[f64; 3]>,
    random: fastrand::Rng,
}

impl Default for Summary {
    fn default() -> Self {
        let random = fastrand::Rng::with_seed(0);
        Self { points: 0, kept: 0, bounds: None, fits_f32: true, sample: Vec::new(), random }
    }
}

impl Summary {
    const SAMPLE: usize = 1 << 18;

    /// Counts a point. One that is kept has a position, which must be finite.
    #[inline]
    pub fn add(&mut self, kept: Option<[f64; 3]>) {
        self.points += 1;
        let Some(position) = kept else { return };
        self.kept += 1;
        self.bounds = Some(widen(self.bounds, position));
        self.fits_f32 &= position.iter().all(|&value| f64::from(value as f32) == value);
        if self.sample.len() < Self::SAMPLE {
            self.sample.push(position);
        } else if let Some(place) = self.sample.get_mut(self.random.u64(..self.kept) as usize) {
            *place = position;
        }
    }

    /// The coordinate that this share of the sample lies below, or 0 if it is empty.
    pub fn quantile(&self, axis: usize, share: f64) -> f64 {
        let mut values = Vec::from_iter(self.sample.iter().map(|position| position[axis]));
        let Some(last) = values.len().checked_sub(1) else { return 0.0 };
        let rank = last.min((share * values.len() as f64) as usize);
        *values.select_nth_unstable_by(rank, f64::total_cmp).1
    }
}

/// The least box that holds a box and a point.
#[inline]
pub(crate) fn widen(bounds: Option<[[f64; 3]; 2]>, point: [f64; 3]) -> [[f64; 3]; 2] {
    let [low, high] = bounds.unwrap_or([point; 2]);
    [array::from_fn(|axis| low[axis].min(point[axis])), array::from_fn(|axis| high[axis].max(point[axis]))]
}
