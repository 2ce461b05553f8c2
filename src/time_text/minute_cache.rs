//! Reads a time in the usual form, such as `2027-01-01T07:18:07.5Z`. Times come in order, so most
//! share their minute with the one before, and only their seconds need reading.
//!
//! This admits nothing more than the full parser would. That parser reads each new minute, and its
//! answer is reused only for the same 17 bytes. The rest must be the seconds from 00 to 59, perhaps
//! a fraction of up to nine digits, and `Z`. Any other text is left to the full parser.

use std::cell::RefCell;

use atoi::FromRadix10;
use jiff::Timestamp;

const MINUTE_LEN: usize = "2027-01-01T07:18:".len();
const NANOSECOND_DIGITS: usize = 9;
const POWERS_OF_TEN: [i32; NANOSECOND_DIGITS] = [
    1,
    10,
    100,
    1_000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    100_000_000,
];

struct CachedMinute {
    text: [u8; MINUTE_LEN],
    /// Its start in seconds since 1970, or `None` if the text is not a minute.
    start: Option<i64>,
}

thread_local! {
    static LAST_MINUTE: RefCell<CachedMinute> = const {
        RefCell::new(CachedMinute {
            text: [0; MINUTE_LEN],
            start: None,
        })
    };
}

/// Returns what `parse_in_full` would, or `None` if the text is not in the usual form.
#[inline]
pub fn timestamp(
    text: &[u8],
    parse_in_full: impl FnOnce(&[u8]) -> Option<Timestamp>,
) -> Option<Timestamp> {
    let (minute, rest) = text.split_first_chunk::<MINUTE_LEN>()?;
    let [tens @ b'0'..=b'5', ones @ b'0'..=b'9', fraction @ .., b'Z'] = rest else {
        return None;
    };
    let seconds = 10 * (tens - b'0') + (ones - b'0');
    let nanoseconds = nanoseconds_in(fraction)?;

    let start = start_of_minute(minute, parse_in_full)?;
    Timestamp::new(start + i64::from(seconds), nanoseconds).ok()
}

/// Reads a fraction of a second, which is nothing, or a dot or a comma and one to nine digits.
#[inline]
pub(super) fn nanoseconds_in(fraction: &[u8]) -> Option<i32> {
    let digits = match fraction {
        [] => return Some(0),
        [b'.' | b',', digits @ ..] => digits,
        _ => return None,
    };
    if digits.is_empty() || digits.len() > NANOSECOND_DIGITS {
        return None;
    }

    let (number, digits_read) = i32::from_radix_10(digits);
    if digits_read != digits.len() {
        return None;
    }
    let missing_digits = NANOSECOND_DIGITS - digits.len();
    Some(number * POWERS_OF_TEN[missing_digits])
}

#[inline]
fn start_of_minute(
    minute: &[u8; MINUTE_LEN],
    parse_in_full: impl FnOnce(&[u8]) -> Option<Timestamp>,
) -> Option<i64> {
    let known = LAST_MINUTE.with_borrow(|last| (last.text == *minute).then_some(last.start));
    match known {
        Some(start) => start,
        None => remember_minute(minute, parse_in_full),
    }
}

#[cold]
fn remember_minute(
    minute: &[u8; MINUTE_LEN],
    parse_in_full: impl FnOnce(&[u8]) -> Option<Timestamp>,
) -> Option<i64> {
    // Without the colon, the two digits that follow need not be seconds.
    let mut start = None;
    if minute.ends_with(b":") {
        let first_second = [minute, &b"00Z"[..]].concat();
        start = parse_in_full(&first_second).map(Timestamp::as_second);
    }
    LAST_MINUTE.set(CachedMinute {
        text: *minute,
        start,
    });
    start
}
