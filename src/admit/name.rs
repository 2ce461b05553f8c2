//! Decides whether a text is a name or an email address.
//!
//! A name may have letters of any script, so what keeps prose out is its number of words. Some
//! scripts put no spaces between their words, and there the letters are counted instead.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, HirKind};

use super::verdict::Fault;

const MAX_WORDS: usize = 4;
/// In a script without spaces, a word is taken to be this many letters, or half as many ideographs.
const LETTERS_IN_A_WORD: usize = 6;

/// The marks in the names of people, directory entries, cloud roles, paths and quoted SQL objects.
/// A query string needs `?`, an encoded sentence `%`, and markup `<`, so those are not among them.
const ASCII_PUNCTUATION: &[u8] = br##"!"#$&'()*+,-./:=@[\]_{|}~"##;
const OTHER_PUNCTUATION: [char; 7] = ['’', '·', '・', '־', '׳', '״', '་'];
/// Persian and Indic words have these between their letters.
const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];
/// The scripts from Arabic to Sinhala. In any other, a joiner would only make two names look alike.
const JOINING_SCRIPTS: RangeInclusive<char> = '\u{600}'..='\u{dff}';
/// Japanese names are often written with the second.
const SPACES: [char; 2] = [' ', '\u{3000}'];

/// Indexed by the byte. A space is not a part of a word.
static IS_ASCII_IN_WORD: LazyLock<[bool; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let byte = byte as u8;
        byte.is_ascii_alphanumeric() || ASCII_PUNCTUATION.contains(&byte)
    })
});

/// Some letters and marks show as nothing, and could make two names look alike.
static LETTERS: LazyLock<ClassUnicode> =
    LazyLock::new(|| class(r"[\p{L}\p{M}\p{N}--\p{Default_Ignorable_Code_Point}]"));
static IDEOGRAPHS: LazyLock<ClassUnicode> = LazyLock::new(|| class(r"[\p{Han}\p{Yi}]"));
static LETTERS_WITHOUT_SPACES: LazyLock<ClassUnicode> = LazyLock::new(|| {
    let scripts = r"\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}";
    class(&format!(r"[{scripts}--\p{{M}}]"))
});

fn class(pattern: &str) -> ClassUnicode {
    match regex_syntax::parse(pattern).map(|parsed| parsed.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class,
        _ => unreachable!("each of the patterns is one class"),
    }
}

fn is_in(class: &ClassUnicode, character: char) -> bool {
    let ranges = class.ranges();
    let index = ranges.partition_point(|range| range.end() < character);
    ranges
        .get(index)
        .is_some_and(|range| range.start() <= character)
}

/// Checks a name, whose words have one space between them. What passes is UTF-8.
#[inline]
pub(super) fn pass_name(text: &[u8]) -> Result<(), Fault> {
    // Most names are one word in ASCII.
    let is_in_word = &*IS_ASCII_IN_WORD;
    if text.iter().all(|byte| is_in_word[usize::from(*byte)]) {
        return Ok(());
    }

    let text = str::from_utf8(text).map_err(|_| Fault::NotUtf8)?;
    let mut words = 0;
    for word in text.split(SPACES) {
        words += count_words(word)?;
    }
    if words > MAX_WORDS {
        return Err(Fault::TooManyWords);
    }
    Ok(())
}

/// How many words a text with no space counts as.
fn count_words(word: &str) -> Result<usize, Fault> {
    if word.is_empty() {
        return Err(Fault::NotAName);
    }

    let mut letters_without_spaces = 0_usize;
    let mut may_join = false;
    for character in word.chars() {
        let is_letter = !character.is_ascii() && is_in(&LETTERS, character);
        let is_allowed = is_letter
            || (character.is_ascii() && IS_ASCII_IN_WORD[character as usize])
            || OTHER_PUNCTUATION.contains(&character)
            || (may_join && JOINERS.contains(&character));
        if !is_allowed {
            return Err(Fault::NotAName);
        }
        may_join = is_letter && JOINING_SCRIPTS.contains(&character);

        if is_letter && is_in(&IDEOGRAPHS, character) {
            letters_without_spaces += 2;
        } else if is_letter && is_in(&LETTERS_WITHOUT_SPACES, character) {
            letters_without_spaces += 1;
        }
    }
    Ok(letters_without_spaces.div_ceil(LETTERS_IN_A_WORD).max(1))
}

/// Checks an email address: a name with no space, which ends in `@` and a domain.
pub(super) fn pass_email(text: &[u8]) -> Result<(), Fault> {
    let at = memchr::memchr(b'@', text).ok_or(Fault::NotAnEmail)?;
    let domain = &text[at + 1..];
    let is_in_domain =
        |byte: &u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b".-_".contains(byte);

    if at == 0 || domain.is_empty() || !domain.iter().all(is_in_domain) {
        return Err(Fault::NotAnEmail);
    }

    let text = str::from_utf8(text).map_err(|_| Fault::NotAnEmail)?;
    if text.contains(SPACES) {
        return Err(Fault::NotAnEmail);
    }
    pass_name(text.as_bytes()).map_err(|_| Fault::NotAnEmail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_groups_objects_and_paths_have_names() {
        for name in [
            "dana.o'neil@corp.example",
            "zoé@corp.example",
            "zoe\u{301}",
            r"CORP\dana",
            "Jean-Luc d’Arcy de la",
            "田中",
            "田中 太郎",
            "田中\u{3000}太郎",
            "マイケル・ジャクソン",
            "ประยุทธ์ จันทร์โอชา",
            "प्रिया शर्मा",
            "علی\u{200c}رضا",
            "김민준",
            "CN=Domain Admins,OU=R&D (Paris),DC=corp",
            "https://login.example/v2.0#a1b2",
            r#"public."Order Items""#,
            "secret/data/shop/my db",
        ] {
            assert_eq!(pass_name(name.as_bytes()), Ok(()), "{name}");
        }
    }

    #[test]
    fn sentences_and_hidden_characters_are_not_names() {
        for (text, fault) in [
            ("please summarise the merger plan", Fault::TooManyWords),
            ("请总结一下我们下个季度的并购计划", Fault::TooManyWords),
            (
                "来期の合併計画について要約してください",
                Fault::TooManyWords,
            ),
            ("กรุณาสรุปแผนการควบรวมกิจการในไตรมาสหน้า", Fault::TooManyWords),
            ("please%20summarise", Fault::NotAName),
            ("/reset?token=1", Fault::NotAName),
            ("a\u{a0}b", Fault::NotAName),
            ("a\u{3164}b", Fault::NotAName),
            ("admin\u{202e}", Fault::NotAName),
            ("ad\u{200c}min", Fault::NotAName),
            ("é\u{200d}é", Fault::NotAName),
            ("a\nb", Fault::NotAName),
            ("\u{1b}[0m", Fault::NotAName),
            ("admin ", Fault::NotAName),
            ("a  b", Fault::NotAName),
        ] {
            assert_eq!(pass_name(text.as_bytes()), Err(fault), "{text:?}");
        }
        assert_eq!(pass_name(b"zo\xe9"), Err(Fault::NotUtf8));
    }

    #[test]
    fn an_email_address_has_one_domain_and_no_space() {
        for address in [
            "dana.o'neil+x@corp.example",
            "zoé@bücher.example",
            "root@localhost",
        ] {
            assert_eq!(pass_email(address.as_bytes()), Ok(()), "{address}");
        }
        for text in [
            "dana",
            "@corp",
            "dana@",
            "a b@corp",
            "a\u{3000}b@corp",
            "a@b@c",
            "a@b/c",
            "a\u{202e}@b",
        ] {
            assert_eq!(
                pass_email(text.as_bytes()),
                Err(Fault::NotAnEmail),
                "{text}"
            );
        }
    }
}
