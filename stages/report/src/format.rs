//! How tables write numbers.

use pipe_data::Unit;

/// Writes a number with up to four decimal places, or in scientific notation if it is smaller.
pub fn format_number(value: f64) -> String {
    if value.fract() == 0.0 {
        value.to_string()
    } else if value.abs() < 1e-4 {
        format!("{value:.1e}")
    } else {
        format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// Writes a `mean` with its unit and, if it has one, its `spread`, as in `85.0 ± 1.2%`. Percentages
/// and ratios get `digits` decimal places.
pub fn format_value(mean: f64, spread: Option<f64>, unit: Unit, digits: usize) -> String {
    let (scale, places, suffix) = match unit {
        Unit::Fraction => (100.0, Some(percent_places(100.0 * mean, digits)), "%"),
        Unit::Ratio => (1.0, Some(digits), ""),
        Unit::Seconds => (1.0, Some(1), " s"),
        Unit::Bits => (1.0, Some(2), " bits"),
        // The column's heading has the unit.
        Unit::Milliseconds => (1.0, Some(usize::from(mean.abs() < 10.0)), ""),
        Unit::Count | Unit::Setting => (1.0, None, ""),
    };
    let write = |value: f64| match places {
        Some(places) => format!("{:.places$}", scale * value),
        None => format_number(value),
    };
    match spread {
        Some(spread) => format!("{} ± {}{suffix}", write(mean), write(spread)),
        None => format!("{}{suffix}", write(mean)),
    }
}

/// Returns `digits`, unless that would round a rate to 0% or 100%. Such a rate gets as many places
/// as show two digits of its distance from there.
fn percent_places(percent: f64, digits: usize) -> usize {
    let distance = percent.abs().min((100.0 - percent).abs());
    let is_near_an_end = distance > 1e-6 && distance < 0.1f64.powi(digits as i32);
    if is_near_an_end { (1.0 - distance.log10().floor()) as usize } else { digits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_event_is_not_rounded_away() {
        let percent = |fraction| format_value(fraction, None, Unit::Fraction, 1);
        let shown = [0.0, 0.00004, 0.011, 0.99996, 1.0, 1.775].map(percent);
        assert_eq!(shown, ["0.0%", "0.0040%", "1.1%", "99.9960%", "100.0%", "177.5%"]);
    }

    #[test]
    fn a_spread_has_the_places_of_its_mean_and_a_ratio_is_no_percentage() {
        assert_eq!(format_value(0.85, Some(0.01234), Unit::Fraction, 2), "85.00 ± 1.23%");
        assert_eq!(format_value(89.99, None, Unit::Ratio, 1), "90.0");
    }
}
