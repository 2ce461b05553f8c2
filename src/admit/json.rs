//! JSON values as views into a line. The parser's errors stop here, since they could quote their input.

use std::borrow::Cow;
use std::hash::Hasher;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use regex_automata::meta::Regex;
use wide::u8x16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Type {
    #[default]
    Null,
    Bool,
    Number,
    /// A string with no escape in it.
    Plain,
    Escaped,
    Array,
    Object,
}

/// A value as it was written. A string keeps its quotes.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub kind: Type,
    pub raw: &'a [u8],
}

impl<'a> Json<'a> {
    /// A string's bytes, which need not be UTF-8.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        match self.kind {
            Type::Plain => Some(Cow::Borrowed(&self.raw[1..self.raw.len() - 1])),
            Type::Escaped => unescape(self.raw).map(Cow::Owned),
            _ => None,
        }
    }

    /// An array's items.
    pub fn items(self) -> Option<impl Iterator<Item = Json<'a>>> {
        let mut parser = Jiter::new(self.raw);
        let mut next = parser.next_array().ok()?;
        Some(std::iter::from_fn(move || {
            let start = parser.current_index();
            let kind = skip(&mut parser, next?).ok()?;
            let raw = &self.raw[start..parser.current_index()];
            next = parser.array_step().ok()?;
            Some(Json { kind, raw })
        }))
    }
}

pub(super) fn unescape(quoted: &[u8]) -> Option<Vec<u8>> {
    Jiter::new(quoted)
        .next_str()
        .ok()
        .map(|text| text.as_bytes().to_vec())
}

/// Keyed at random for each process, since pods choose the text.
#[inline(always)]
pub(super) fn hash(text: &[u8]) -> u64 {
    let mut hasher =
        foldhash::fast::FoldHasher::with_seed(0, foldhash::SharedSeed::global_random());
    hasher.write(text);
    hasher.finish()
}

/// Equality for short texts, without the cost of a call.
#[inline(always)]
pub(super) fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => ends::<2>(a, b),
            4..8 => ends::<4>(a, b),
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            33..=64 => ends::<32>(a, b),
            65..=96 => ends::<32>(a, b) && a[32..64] == b[32..64],
            _ => a == b,
        }
}

/// Where the string that starts at `at` ends, if it is one with no escape that ends well before the line does.
#[inline(always)]
pub(super) fn end_of_plain(line: &[u8], mut at: usize) -> Option<usize> {
    at += Some(1).filter(|_| line.get(at) == Some(&b'"'))?;
    loop {
        let bytes = u8x16::from_array(*line.get(at..)?.first_chunk()?);
        let is_control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
        let stops =
            (bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\')) | is_control)
                .to_bitmask();
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            return (line[at] == b'"').then_some(at + 1);
        }
        at += 16;
    }
}

/// Checks the value that `peek` starts, and passes over it. Strings are not checked for UTF-8 here, so that a
/// stray byte costs one field and not the record.
#[inline]
pub(super) fn skip(parser: &mut Jiter<'_>, peek: Peek) -> Result<Type, JiterError> {
    match peek {
        Peek::String => parser.known_bytes().map(|text| {
            if memchr::memchr(b'\\', text).is_some() {
                Type::Escaped
            } else {
                Type::Plain
            }
        }),
        Peek::True | Peek::False => parser.known_bool(peek).map(|_| Type::Bool),
        Peek::Null => parser.known_null().map(|()| Type::Null),
        Peek::Array => parser.known_skip(peek).map(|()| Type::Array),
        Peek::Object => parser.known_skip(peek).map(|()| Type::Object),
        _ => parser.known_number_bytes(peek).map(|_| Type::Number),
    }
}

/// JSON's grammar allows half a surrogate pair, and Python and JavaScript write them, but the parser refuses one.
/// Each becomes a NUL escape of the same length, which no approved string type admits.
pub(super) fn without_lone_surrogates(line: &[u8]) -> Option<Vec<u8>> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})";
        Regex::new(&format!(r"\\\\|{pair}|(?i:\\ud[89a-f][0-9a-f]{{2}})"))
            .expect("the pattern is valid")
    });
    let mut copy = None;
    for lone in ESCAPES.find_iter(line).filter(|found| found.len() == 6) {
        copy.get_or_insert_with(|| line.to_vec())[lone.range()].copy_from_slice(br"\u0000");
    }
    copy
}

/// Follows quotes and brackets through text that may be broken. Passes each string that a colon follows at
/// depth 1, with its quotes, and returns the greatest depth.
pub(super) fn outline(text: &[u8], mut top_key: impl FnMut(&[u8])) -> usize {
    let (mut depth, mut deepest, mut at) = (0usize, 0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                let start = at;
                at += 1;
                while text.get(at).is_some_and(|byte| *byte != b'"') {
                    at += if text[at] == b'\\' { 2 } else { 1 };
                }
                if depth == 1
                    && text
                        .get(at + 1..)
                        .is_some_and(|rest| rest.trim_ascii_start().starts_with(b":"))
                {
                    top_key(&text[start..=at]);
                }
            }
            _ => {}
        }
        deepest = deepest.max(depth);
        at += 1;
    }
    deepest
}
