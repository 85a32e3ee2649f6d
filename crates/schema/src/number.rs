//! JSON numbers as exact rationals, so that `0.3` is a multiple of `0.1`.

use num_integer::Integer;
use num_traits::Signed;
use serde_json::Value;

/// An exact number of any size.
pub(crate) type Rational = num_rational::BigRational;

/// The largest integer that a double distinguishes from its neighbours.
pub(crate) const MAX_SAFE_INTEGER: i64 = (1 << 53) - 1;

/// The limit on both the digit count and the exponent of a number. Every double is within it.
const MAX_DIGITS: usize = 400;

/// The maximum number of decimal places that [`to_json`] writes.
const MAX_DECIMAL_PLACES: usize = 4 * MAX_DIGITS;

/// Converts an integer to a rational.
pub(crate) fn from_integer(value: i64) -> Rational {
    Rational::from_integer(value.into())
}

/// Parses the text of a JSON number. Returns `None` if it is invalid or exceeds `MAX_DIGITS`.
pub(crate) fn parse(text: &str) -> Option<Rational> {
    if let Ok(small_integer) = text.parse() {
        return Some(from_integer(small_integer));
    }

    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().ok()?;
    if mantissa.len() > MAX_DIGITS || exponent.unsigned_abs() as usize > MAX_DIGITS {
        return None;
    }

    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: Rational = format!("{whole}{fraction}").parse().ok()?;
    let decimal_places = i32::try_from(fraction.len()).ok()?;
    Some(digits * from_integer(10).pow(exponent - decimal_places))
}

/// Returns the exact value of a JSON number, or `None` for any other JSON value.
pub(crate) fn from_json(value: &Value) -> Option<Rational> {
    parse(value.as_number()?.as_str())
}

/// Whether `value` is a number without a fractional part, such as `1` or `1.0`.
pub(crate) fn is_integer(value: &Value) -> bool {
    from_json(value).is_some_and(|number| number.is_integer())
}

/// Converts to a JSON number in decimal notation. The result is exact, because every rational in
/// this crate is a sum or product of decimals.
pub(crate) fn to_json(number: &Rational) -> Value {
    let mut scaled = number.abs();
    let mut decimal_places = 0;
    while !scaled.is_integer() && decimal_places < MAX_DECIMAL_PLACES {
        scaled *= from_integer(10);
        decimal_places += 1;
    }

    // Leading zeros ensure one digit before the decimal point: 25 with three places is `0025`.
    let mut text = format!(
        "{:0>1$}",
        scaled.to_integer().to_string(),
        decimal_places + 1
    );
    if decimal_places > 0 {
        text.insert(text.len() - decimal_places, '.');
    }
    if number.is_negative() {
        text.insert(0, '-');
    }
    text.parse().map_or(Value::Null, Value::Number)
}

/// Whether `number` is an integer multiple of `divisor`, which must not be zero.
pub(crate) fn is_multiple(number: &Rational, divisor: &Rational) -> bool {
    (number / divisor).is_integer()
}

/// Returns the smallest positive rational that is a multiple of both arguments.
pub(crate) fn least_common_multiple(left: &Rational, right: &Rational) -> Rational {
    Rational::new(
        left.numer().lcm(right.numer()),
        left.denom().gcd(right.denom()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_multiple_is_exact_for_decimals() {
        assert!(is_multiple(&parse("0.3").unwrap(), &parse("0.1").unwrap()));
        assert!(!is_multiple(
            &parse("0.35").unwrap(),
            &parse("0.1").unwrap()
        ));
    }

    #[test]
    fn parse_rejects_an_exponent_above_the_limit() {
        assert!(parse("1e400").is_some());
        assert!(parse("1e401").is_none());
    }

    #[test]
    fn to_json_writes_decimal_notation() {
        assert_eq!(to_json(&parse("-2.5e-2").unwrap()).to_string(), "-0.025");
    }

    #[test]
    fn least_common_multiple_supports_fractions() {
        let multiple = least_common_multiple(&parse("0.4").unwrap(), &parse("0.6").unwrap());
        assert_eq!(multiple, parse("1.2").unwrap());
    }
}
