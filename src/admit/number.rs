//! Reads numbers from their text. Only the value comes out.

use super::verdict::Fault;

/// A longer text is not worth reading as a whole number, since 64 bits have 20 digits.
const LONGEST_WHOLE_NUMBER: usize = 64;

/// Reads a text that is a 64-bit integer and nothing else.
#[inline]
pub(super) fn integer(digits: &[u8]) -> Option<i64> {
    let number = atoi::atoi(digits)?;
    // `atoi` stops at the first byte that is no digit, and only the first byte may be a sign.
    let is_whole_text = digits.iter().skip(1).all(u8::is_ascii_digit)
        && digits.last().is_some_and(u8::is_ascii_digit);
    is_whole_text.then_some(number)
}

/// Reads a text that is a finite number and nothing else.
pub(super) fn float(digits: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(digits).ok()?.parse().ok()?;
    number.is_finite().then_some(number)
}

/// Reads a whole number exactly, however it is spelt: `200`, `200.0` or `2E2`.
#[inline]
pub(super) fn whole(digits: &[u8]) -> Result<i128, Fault> {
    match integer(digits) {
        Some(number) => Ok(number.into()),
        None => whole_from_decimal(digits),
    }
}

/// A float would round the digits, so they are read as an integer and a power of ten.
fn whole_from_decimal(digits: &[u8]) -> Result<i128, Fault> {
    if digits.len() > LONGEST_WHOLE_NUMBER || float(digits).is_none() {
        return Err(Fault::WrongType);
    }
    let text = str::from_utf8(digits).map_err(|_| Fault::WrongType)?;
    let (decimal, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (before_point, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let fraction = fraction.trim_end_matches('0');

    let significand = format!("{before_point}{fraction}").parse::<i128>();
    let (Ok(significand), Ok(exponent)) = (significand, exponent.parse::<i16>()) else {
        return Err(Fault::OutOfRange);
    };
    let exponent = i32::from(exponent) - fraction.len() as i32;
    let power = 10_i128.checked_pow(exponent.unsigned_abs());
    let power = power.ok_or(Fault::OutOfRange)?;

    if exponent >= 0 {
        return significand.checked_mul(power).ok_or(Fault::OutOfRange);
    }
    if significand % power != 0 {
        return Err(Fault::Fraction);
    }
    Ok(significand / power)
}

/// Whether two texts spell one number.
pub(super) fn are_equal(first: &[u8], second: &[u8]) -> bool {
    match (whole(first), whole(second)) {
        (Err(Fault::Fraction), Err(Fault::Fraction)) => float(first) == float(second),
        (Ok(first), Ok(second)) => first == second,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_is_all_of_its_text() {
        for text in [
            "0",
            "-7",
            "+7",
            "",
            "-",
            "1.0",
            "1e3",
            "7 ",
            "x7",
            "--7",
            "9223372036854775807",
            "9223372036854775808",
            "-9223372036854775808",
        ] {
            assert_eq!(integer(text.as_bytes()), text.parse().ok(), "{text}");
        }
    }

    #[test]
    fn a_whole_number_is_never_rounded() {
        for (text, expected) in [
            ("200.0", Ok(200)),
            ("-0.0", Ok(0)),
            ("1.25E7", Ok(12_500_000)),
            ("2000e-1", Ok(200)),
            ("9007199254740993.000", Ok(9_007_199_254_740_993)),
            ("18446744073709551557", Ok(18_446_744_073_709_551_557)),
            ("1.00000000000000000001", Err(Fault::Fraction)),
            ("25e-1", Err(Fault::Fraction)),
            ("1e300", Err(Fault::OutOfRange)),
            ("NaN", Err(Fault::WrongType)),
            ("1,5", Err(Fault::WrongType)),
        ] {
            assert_eq!(whole(text.as_bytes()), expected, "{text}");
        }
    }
}
