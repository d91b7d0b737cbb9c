//! The mean over seeds, its standard deviation and its 95% confidence interval.

use pipe_data::student;

use crate::style::Spread;

/// The mean of a value over repeated runs.
pub struct Estimate {
    /// `None` if there are no runs.
    pub mean: Option<f64>,
    /// Half the width of Student's t interval, or `None` with fewer than two runs.
    pub margin: Option<f64>,
    /// The sample standard deviation, or `None` with fewer than two runs.
    pub deviation: Option<f64>,
    /// The number of runs.
    pub n: usize,
}

impl FromIterator<f64> for Estimate {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let values = Vec::from_iter(values);
        let n = values.len() as f64;
        let mean = values.iter().sum::<f64>() / n;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1.0);
        let margin = student(values.len()).map(|t| t * (variance / n).sqrt());
        let deviation = (n > 1.0).then(|| variance.sqrt());
        Self { mean: (n > 0.0).then_some(mean), margin, deviation, n: values.len() }
    }
}

impl Estimate {
    /// Returns the amount that follows the ± after the mean.
    pub fn spread(&self, spread: Spread) -> Option<f64> {
        match spread {
            Spread::StandardDeviation => self.deviation,
            Spread::Interval => self.margin,
        }
    }

    /// Returns the low and the high end of the interval.
    pub fn interval(&self) -> Option<[f64; 2]> {
        self.mean.zip(self.margin).map(|(mean, margin)| [mean - margin, mean + margin])
    }
}

/// The expected values are SciPy's.
#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(interval: Option<[f64; 2]>) -> Option<[f64; 2]> {
        interval.map(|ends| ends.map(|end| (end * 1e6).round() / 1e6))
    }

    #[test]
    fn few_seeds_give_a_wide_interval_and_one_gives_none() {
        let interval = |values: &[f64]| rounded(Estimate::from_iter(values.to_vec()).interval());
        assert_eq!(interval(&[0.8, 0.9, 0.85]), Some([0.725793, 0.974207]));
        assert_eq!(interval(&[0.8]), None);
        let deviation = Estimate::from_iter([0.8, 0.9, 0.85]).deviation.unwrap();
        assert!((deviation - 0.05).abs() < 1e-12);
    }
}
