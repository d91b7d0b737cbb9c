//! How far a figure can be trusted. Every interval is at 95%.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// Wilson's interval for a rate.
pub fn wilson(hits: u64, total: u64) -> Option<[f64; 2]> {
    let (hits, total) = (hits as f64, total as f64);
    let low = |hits: f64| {
        let spread = Z * (hits * (total - hits) / total + Z * Z / 4.0).sqrt();
        ((hits + Z * Z / 2.0 - spread) / (total + Z * Z)).max(0.0)
    };
    (total > 0.0).then(|| [low(hits), 1.0 - low(total - hits)])
}

/// What repeated runs say of their mean.
pub struct Estimate {
    pub mean: Option<f64>,
    /// Half the width of Student's interval, which takes two values.
    pub margin: Option<f64>,
    pub n: usize,
}

impl FromIterator<f64> for Estimate {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let values = Vec::from_iter(values);
        let n = values.len() as f64;
        let mean = values.iter().sum::<f64>() / n;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1.0);
        let t = StudentsT::new(0.0, 1.0, n - 1.0).ok().map(|t| t.inverse_cdf(0.975));
        let margin = t.map(|t| t * (variance / n).sqrt());
        Self { mean: (n > 0.0).then_some(mean), margin, n: values.len() }
    }
}

impl Estimate {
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
    fn a_rate_of_zero_still_has_an_upper_end() {
        assert_eq!(rounded(wilson(80, 100)), Some([0.711171, 0.866633]));
        assert_eq!(rounded(wilson(0, 900)), Some([0.0, 0.00425]));
        assert_eq!(wilson(0, 0), None);
    }

    #[test]
    fn few_seeds_give_a_wide_interval_and_one_gives_none() {
        let interval = |values: &[f64]| rounded(Estimate::from_iter(values.to_vec()).interval());
        assert_eq!(interval(&[0.8, 0.9, 0.85]), Some([0.725793, 0.974207]));
        assert_eq!(interval(&[0.8]), None);
    }
}
