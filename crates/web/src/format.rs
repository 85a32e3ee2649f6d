//! Formats numbers, durations and digests for the dashboard.

use toolkeel_contract::Digest;

/// Stands for a value that does not exist, such as the error rate of no calls.
pub(crate) const NO_VALUE: &str = "–";
const MICROS_PER_MILLI: f64 = 1_000.0;
const MILLIS_PER_SECOND: f64 = 1_000.0;

/// Formats a non-negative integer with commas between groups of three digits.
pub(crate) fn format_number(value: impl ToString) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// Formats `part` as a percentage of `total`. Only exact values are shown as 0% or 100%.
pub(crate) fn format_percent(part: i64, total: i64) -> String {
    if total == 0 {
        return NO_VALUE.to_owned();
    }
    if part == 0 || part == total {
        return format!("{}%", 100 * part / total);
    }
    let percent = 100.0 * part as f64 / total as f64;
    if percent < 0.1 {
        "<0.1%".to_owned()
    } else {
        format!("{:.1}%", percent.min(99.9))
    }
}

/// Formats a duration of `micros` like [`format_millis`].
pub(crate) fn format_micros(micros: i64) -> String {
    format_millis(micros as f64 / MICROS_PER_MILLI)
}

/// Formats a duration of `millis`, in milliseconds below a second and in seconds above.
pub(crate) fn format_millis(millis: f64) -> String {
    if millis < 10.0 {
        format!("{millis:.1} ms")
    } else if millis < MILLIS_PER_SECOND {
        format!("{millis:.0} ms")
    } else {
        format!("{:.1} s", millis / MILLIS_PER_SECOND)
    }
}

/// Returns the first hexadecimal digits of `digest`, or an empty string if it is not a digest.
pub(crate) fn shorten_digest(digest: &str) -> String {
    digest
        .parse()
        .map(Digest::to_short_string)
        .unwrap_or_default()
        .replace("sha256:", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_number_groups_digits_by_three() {
        assert_eq!(
            [0, 999, 1_234_567].map(format_number),
            ["0", "999", "1,234,567"]
        );
    }

    #[test]
    fn format_percent_never_rounds_to_zero_or_a_hundred() {
        let percentages = [0, 1, 2_500, 9_999, 10_000].map(|part| format_percent(part, 10_000));
        assert_eq!(percentages, ["0%", "<0.1%", "25.0%", "99.9%", "100%"]);
    }

    #[test]
    fn format_percent_of_a_zero_total_has_no_value() {
        assert_eq!(format_percent(0, 0), NO_VALUE);
    }

    #[test]
    fn format_micros_chooses_the_unit_and_the_precision() {
        assert_eq!(
            [1_240, 12_400, 1_240_000].map(format_micros),
            ["1.2 ms", "12 ms", "1.2 s"]
        );
    }
}
