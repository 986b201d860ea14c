//! The magnitudes that a tensor takes, and the scale of `i8` that suits them.

use super::LARGEST;

/// A bin keeps a float's exponent and five bits of its fraction, so one pass covers any range.
const DROPPED_BITS: u32 = 18;
const BINS: usize = 1 << (31 - DROPPED_BITS);
/// The bins below the largest magnitude in which clipping is tried: six octaves.
const CANDIDATES: usize = 6 << (23 - DROPPED_BITS);

pub struct Histogram(Vec<u64>);

/// The lowest magnitude in a bin.
fn edge(bin: usize) -> f64 {
    f32::from_bits((bin as u32) << DROPPED_BITS).min(f32::MAX).into()
}

impl Histogram {
    pub fn new() -> Self {
        Self(vec![0; BINS])
    }

    pub fn add(&mut self, values: &[f32]) {
        values.iter().for_each(|value| self.0[(value.abs().to_bits() >> DROPPED_BITS) as usize] += 1);
    }

    /// The scale with the least squared error of rounding and clipping, and that error's share of the norm.
    pub fn scale(&self) -> (f32, f64) {
        let filled = self.0.iter().enumerate().skip(1).filter(|&(_, &count)| count > 0);
        let bins: Vec<_> = filled.map(|(bin, &count)| (bin, count as f64)).collect();
        let Some(&(last, _)) = bins.last() else { return (1.0, 0.0) };
        let sum = |of: &dyn Fn(f64) -> f64| -> f64 {
            bins.iter().map(|&(bin, count)| count * of((edge(bin) + edge(bin + 1)) / 2.0)).sum()
        };
        let error = |limit: f64| {
            let rounding = (limit / f64::from(LARGEST)).powi(2) / 12.0;
            sum(&|x| if x > limit { (x - limit).powi(2) + rounding } else { rounding.min(x * x) })
        };
        let limits = (last.saturating_sub(CANDIDATES)..=last).map(|bin| edge(bin + 1));
        let best = limits.map(|limit| (limit, error(limit))).min_by(|a, b| a.1.total_cmp(&b.1));
        let (limit, error) = best.expect("the last bin is a candidate");
        ((limit as f32 / LARGEST).max(f32::MIN_POSITIVE), (error / sum(&|x| x * x)).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_even_spread_is_kept_whole_and_a_rare_outlier_is_clipped() {
        let mut histogram = Histogram::new();
        assert_eq!(histogram.scale(), (1.0, 0.0));
        let even: Vec<_> = (-500_000..500_000).map(|n| n as f32 / 500_000.0 * 127.0).collect();
        histogram.add(&even);
        let (scale, error) = histogram.scale();
        assert!((0.97..1.02).contains(&scale) && (0.0035..0.0045).contains(&error), "{scale}, {error}");
        histogram.add(&[-400.0]);
        assert!((1.0..2.0).contains(&histogram.scale().0));
    }
}
