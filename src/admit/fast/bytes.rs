//! Compares, hashes and measures short texts without a call or a loop over single bytes.
//!
//! These admit nothing more than the plain path, because each gives the plain answer or none.
//! [`equal`] is `==`, and [`find_any`] is `memchr`. A [`hash`] only picks candidates, which are
//! then compared in full. The `end_of` functions accept only text that `json` reads in the same
//! way, and leave everything else to it.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use wide::u8x16;

/// A hash that is keyed at random for each process, since pods choose the text.
#[inline(always)]
pub fn hash(text: &[u8]) -> u64 {
    let mut hasher = FoldHasher::with_seed(0, SharedSeed::global_random());
    hasher.write(text);
    hasher.finish()
}

/// The same as `a == b`, without the cost of a call for the usual lengths.
#[inline(always)]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        return false;
    }
    // In each arm, the chunks that are compared overlap or meet, so no byte is left out.
    match a.len() {
        1 => a[0] == b[0],
        2..4 => ends_are_equal::<2>(a, b),
        4..8 => ends_are_equal::<4>(a, b),
        8..16 => ends_are_equal::<8>(a, b),
        16..=32 => ends_are_equal::<16>(a, b),
        33..=64 => ends_are_equal::<32>(a, b),
        65..=96 => ends_are_equal::<32>(a, b) && a[32..64] == b[32..64],
        _ => a == b,
    }
}

/// Compares the first `N` bytes and the last `N`. It uses `&` to save a branch.
#[inline(always)]
fn ends_are_equal<const N: usize>(a: &[u8], b: &[u8]) -> bool {
    (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
}

/// The offset of the first of the wanted bytes. It is `memchr` without the cost of a call, which is
/// more than that of searching a short value.
#[inline(always)]
pub fn find_any<const N: usize>(wanted: [u8; N], text: &[u8]) -> Option<usize> {
    let first_in = |chunk: &[u8; 16]| {
        let chunk = u8x16::from_array(*chunk);
        let mut found = u8x16::splat(0);
        for byte in wanted {
            found |= chunk.simd_eq(u8x16::splat(byte));
        }
        let places = found.to_bitmask();
        (places != 0).then(|| places.trailing_zeros() as usize)
    };

    let Some(last_chunk) = text.last_chunk() else {
        return text
            .iter()
            .position(|byte| wanted.iter().any(|one| one == byte));
    };
    for (index, chunk) in text.as_chunks().0.iter().enumerate() {
        if let Some(place) = first_in(chunk) {
            return Some(16 * index + place);
        }
    }
    // This overlaps the whole chunks, which have none of the bytes.
    Some(text.len() - 16 + first_in(last_chunk)?)
}

/// The offset just after the string that starts at `start`, if it has no escape and no control
/// character. It reads 16 bytes at a time, so it gives up on a string near the end of the line.
#[inline(always)]
pub fn end_of_plain_string(line: &[u8], start: usize) -> Option<usize> {
    if line.get(start) != Some(&b'"') {
        return None;
    }

    let mut at = start + 1;
    loop {
        let chunk = u8x16::from_array(*line.get(at..)?.first_chunk()?);
        let quotes = chunk.simd_eq(u8x16::splat(b'"'));
        let backslashes = chunk.simd_eq(u8x16::splat(b'\\'));
        let controls = chunk.min(u8x16::splat(0x1f)).simd_eq(chunk);

        let stops = (quotes | backslashes | controls).to_bitmask();
        if stops != 0 {
            let first_stop = at + stops.trailing_zeros() as usize;
            return (line[first_stop] == b'"').then_some(first_stop + 1);
        }
        at += 16;
    }
}

/// The offset just after `,"name":`, if exactly that starts at `start` and the name is plain.
#[inline(always)]
pub fn end_of_plain_key(line: &[u8], start: usize) -> Option<usize> {
    if line.get(start) != Some(&b',') {
        return None;
    }
    let colon = end_of_plain_string(line, start + 1)?;
    (line.get(colon) == Some(&b':')).then_some(colon + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_notices_a_difference_in_any_byte_of_any_length() {
        for length in 0..130 {
            let text = vec![b'a'; length];
            assert!(equal(&text, &text.clone()));
            assert!(!equal(&text, &vec![b'a'; length + 1]));

            for changed in 0..length {
                let mut other = text.clone();
                other[changed] = b'b';
                assert!(!equal(&text, &other), "byte {changed} of {length}");
            }
        }
    }

    #[test]
    fn either_byte_is_found_at_any_place() {
        for length in 0..40 {
            let mut text = vec![b'a'; length];
            assert_eq!(find_any(*b",\"", &text), None);

            for place in (0..length).rev() {
                text[place] = b",\""[place % 2];
                assert_eq!(find_any(*b",\"", &text), Some(place));
            }
        }
    }

    #[test]
    fn a_plain_string_ends_where_the_parser_says() {
        for length in 0..40 {
            for byte in 0..=u8::MAX {
                let line = [b"\"", &*vec![b'a'; length], &[byte], b"\"", &[b' '; 16]].concat();
                let end = end_of_plain_string(&line, 0);
                assert_eq!(end.is_none(), byte < 0x20 || byte == b'\\');

                if let Some(end) = end {
                    let mut parser = jiter::Jiter::new(&line);
                    assert!(parser.next_bytes().is_ok());
                    assert_eq!(end, parser.current_index());
                }
            }
        }
    }
}
