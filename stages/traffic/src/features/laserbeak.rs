//! `features.laserbeak`.

use anyhow::Result;
use pipe_data::{
    FeatureInfo, Features, NANOS_PER_SECOND, PUBLISHED_CHANNEL_LENGTH, Shape, TraceNeed, Traces,
};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::discarded::{note_discarded, stored_length};

/// The channels, by their authors' names.
const CHANNELS: [&str; 6] =
    ["time_dirs", "times_norm", "cumul_norm", "iat_dirs", "inv_iat_log_dirs", "running_rates"];

/// What the authors take for 1 + 1 / gap where the gap is 0.
const INVERSE_OF_NO_GAP: f64 = 1e4;

/// Computes Laserbeak's six channels (Mathews et al., 2024), each with a value for every cell: its
/// signed time, its centred time, the centred sum of directions so far, its signed gap to the cell
/// before, the logarithm of its inverse gap within its direction, and the cells a second so far.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Laserbeak {
    /// The traces to describe.
    traces: Input<Traces>,
    /// How many cells are kept. By default all are, and a model reads as many as it takes for nine
    /// in ten of its training traces to fit whole, and at least the paper's 7,000. Two channels are
    /// centred on the whole trace before it is cut.
    #[schemars(range(min = 1, max = 1_000_000))]
    length: Option<usize>,
    /// Times are rounded to multiples of this, as the authors' loader does. With 0 they are not.
    #[serde_inline_default(10.0)]
    #[schemars(range(min = 0, max = 60_000))]
    round_ms: f64,
}

impl Stage for Laserbeak {
    const KIND: &str = "features.laserbeak";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let cells_needed = self.length.unwrap_or(PUBLISHED_CHANNEL_LENGTH);
        let needs = [TraceNeed::Cells(cells_needed), TraceNeed::Times];
        let traces = self.traces.open()?.require(&needs)?;
        let (length, extent) = stored_length(&traces, self.length);
        note_discarded(&traces, length, job);
        let channels = CHANNELS.map(String::from).into();
        let info = FeatureInfo { extent, ..Shape::Channels { channels, length }.into() };
        Features::write(job, &traces.samples, info, |row| {
            let (times, signs) = traces.observed(row);
            // Where the model chooses the length, the channels are stored without padding.
            self.describe(times, signs, self.length.unwrap_or(length.min(signs.len())))
        })
    }
}

impl Laserbeak {
    /// A time in seconds, after any rounding. A tie goes to the even multiple, as in NumPy.
    fn seconds(&self, time_ns: i64) -> f64 {
        let (mut time_ns, step_ns) = (time_ns as f64, (self.round_ms * 1e6).round());
        if step_ns > 0.0 {
            time_ns = (time_ns / step_ns).round_ties_even() * step_ns;
        }
        time_ns / NANOS_PER_SECOND as f64
    }

    /// The value at each of `length` cells, for each channel in turn.
    ///
    /// The authors read directions from the signs of rounded times, and so lose those of the first
    /// 5 ms. Here every cell keeps its direction.
    fn describe(&self, times_ns: &[i64], signs: &[i8], length: usize) -> Vec<f32> {
        let times: Vec<f64> = times_ns.iter().map(|&time_ns| self.seconds(time_ns)).collect();
        let (mut running_sums, mut sum) = (Vec::with_capacity(signs.len()), 0.0);
        for &sign in signs {
            sum += f64::from(sign);
            running_sums.push(sum);
        }
        let (centred_times, centred_sums) = (centred(&times), centred(&running_sums));

        let mut values = vec![0.0; CHANNELS.len() * length];
        let (mut previous, mut previous_by_direction) = (0.0, [0.0; 2]);
        for (cell, (&time, &sign)) in times.iter().zip(signs).enumerate().take(length) {
            let direction = f64::from(sign);
            let previous_in_direction = &mut previous_by_direction[usize::from(sign < 0)];
            let gap = time - *previous_in_direction;
            let inverse_gap = if gap > 0.0 { 1.0 + 1.0 / gap } else { INVERSE_OF_NO_GAP };
            let of_cell = [
                direction * time,
                centred_times[cell],
                centred_sums[cell],
                direction * (1.0 + time - previous),
                direction * libm::log(inverse_gap),
                if time > 0.0 { (cell + 1) as f64 / time } else { 1.0 },
            ];
            for (channel, value) in of_cell.into_iter().enumerate() {
                values[channel * length + cell] = value as f32;
            }
            previous = time;
            *previous_in_direction = time;
        }
        values
    }
}

/// Subtracts the mean, and divides by the largest size that remains. A constant series becomes 0.
fn centred(series: &[f64]) -> Vec<f64> {
    // The rounding of the mean would otherwise be scaled up to 1.
    if series.iter().all(|&value| value == series[0]) {
        return vec![0.0; series.len()];
    }
    let mean = series.iter().sum::<f64>() / series.len() as f64;
    let largest = series.iter().map(|value| (value - mean).abs()).fold(0.0, f64::max);
    series.iter().map(|value| (value - mean) / largest).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::notation::{SIGNS_B, TIMES_B_NS, observed};

    fn channels(mut params: Value, times_ns: &[i64], signs: &[i8]) -> Vec<Vec<f32>> {
        params["traces"] = json!("");
        let stage: Laserbeak = serde_json::from_value(params).unwrap();
        let length = stage.length.unwrap();
        stage.describe(times_ns, signs, length).chunks(length).map(Vec::from).collect()
    }

    /// The values are from the authors' code.
    #[test]
    fn the_channels_are_the_authors_whether_padded_or_cut() {
        let expected: [[f32; 9]; 6] = [
            [0.01, -0.02, -0.02, 0.03, -0.05, -0.09, 0.09, -0.25, 0.],
            [-0.333333, -0.277778, -0.277778, -0.222222, -0.111111, 0.111111, 0.111111, 1., 0.],
            [1., 0.428571, -0.142857, 0.428571, -0.142857, -0.714286, -0.142857, -0.714286, 0.],
            [1.01, -1.01, -1., 1.01, -1.02, -1.04, 1., -1.16, 0.],
            [4.61512, -3.931826, -9.21034, 3.931826, -3.536117, -3.258096, 2.87168, -1.981001, 0.],
            [100., 100., 150., 133.3333, 100., 66.6667, 77.7778, 32., 0.],
        ];
        let (times_ns, signs) = observed("10+ 18- 21- 34+ 50- 86- 90+ 250-");
        for length in [9, 3] {
            let ours = channels(json!({ "length": length }), &times_ns, &signs);
            for (ours, expected) in ours.iter().zip(expected) {
                let is_close = |(a, b): (&f32, f32)| (a - b).abs() <= 1e-5 * b.abs();
                assert!(ours.iter().zip(expected).all(is_close), "{ours:?}");
            }
        }
    }

    #[test]
    fn cells_that_are_rounded_to_zero_keep_their_directions() {
        let rounded = channels(json!({ "length": 3 }), &TIMES_B_NS, &SIGNS_B);
        assert_eq!(rounded[0], [0.0; 3]);
        assert_eq!(rounded[3], [1.0, -1.0, -1.0]);
        assert_eq!(rounded[5], [1.0; 3]);
        let exact = channels(json!({ "length": 3, "round_ms": 0 }), &TIMES_B_NS, &SIGNS_B);
        assert_eq!(exact[0], [0.001, -0.0015, -0.0015]);
    }

    #[test]
    fn a_constant_series_is_centred_to_zero() {
        assert_eq!(centred(&[0.1; 3]), [0.0; 3]);
    }
}
