//! How tables write numbers.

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

/// Writes a fraction as a percentage with one decimal place. A rate that is very near 0% or 100%
/// gets as many places as show two digits of its distance from there.
pub fn format_percent(fraction: f64) -> String {
    let percent = 100.0 * fraction;
    let distance = percent.abs().min((100.0 - percent).abs());
    let is_near_an_end = distance > 1e-6 && distance < 0.1;
    let places = if is_near_an_end { 1 - distance.log10().floor() as i32 } else { 1 };
    format!("{percent:.*}%", places as usize)
}

pub fn format_seconds(seconds: f64) -> String {
    format!("{seconds:.1} s")
}

pub fn format_bits(bits: f64) -> String {
    format!("{bits:.2} bits")
}

/// Writes whole milliseconds, or tenths below 10. The column's heading has the unit.
pub fn format_milliseconds(milliseconds: f64) -> String {
    format!("{milliseconds:.*}", usize::from(milliseconds.abs() < 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_event_is_not_rounded_away() {
        let shown = [0.0, 0.00004, 0.011, 0.99996, 1.0, 1.775].map(format_percent);
        assert_eq!(shown, ["0.0%", "0.0040%", "1.1%", "99.9960%", "100.0%", "177.5%"]);
    }
}
