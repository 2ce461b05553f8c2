//! Tries a schema's formats on the line, and then on each string that the schema parses.
//!
//! A string is decoded into a buffer of its own first, so every format reads plain bytes however
//! deeply it is nested. Its values are noted as the keys of an object at the string's path.

use super::{Fit, FoundKeys, KeyIndex};
use crate::admit::formats::{CompiledFormat, NextPair, PairsFormat, Parser};
use crate::admit::json;
use crate::admit::key_tree::{KeyId, KeyTree, ROOT};
use crate::admit::raw_value::{RawValue, ValueSpan};
use crate::policy::{KeyPath, Parsing, Schema, TextFormat};

/// The line, or one string that is parsed.
pub(super) struct ParsedText {
    pub key: KeyId,
    /// The first one that fits is used.
    readers: Vec<FormatReader>,
    /// Whether this is the line, and it has a format other than JSON. An indented line is then
    /// never JSON, since it may go on with a text in which a user has written that.
    may_be_text_line: bool,
    /// The string in the current line. The line itself is not copied.
    pub decoded: Vec<u8>,
}

struct FormatReader {
    parser: Parser,
    /// For each value that the format names, its key if a schema has a use for it.
    keys: Vec<Option<KeyId>>,
    /// Room for those values.
    values: Vec<Option<ValueSpan>>,
}

impl KeyIndex {
    /// Parses each string that the line has, once what holds it has been read.
    #[inline]
    pub(super) fn parse_strings(&mut self, line: &[u8]) {
        for index in 1..self.texts.len() {
            let (outer_texts, rest) = self.texts.split_at_mut(index);
            let text = &mut rest[0];
            let Some(entry) = self.found.entry(text.key) else {
                continue;
            };
            let holder = match entry.text {
                0 => line,
                outer => &outer_texts[usize::from(outer)].decoded,
            };

            let string = entry.value.within(holder);
            self.found.current_text = index as u8;
            self.found.entries[text.key].fit = text.read_string(string, &mut self.found);
        }
    }
}

impl ParsedText {
    /// The line, and then the strings that `schema` parses. `tree` must have their keys.
    pub fn all_of(schema: &Schema, tree: &KeyTree) -> Vec<Self> {
        let mut paths = vec![KeyPath::default()];
        paths.extend(schema.parse.iter().map(|parsing| parsing.key.clone()));
        // A path sorts before those inside it.
        paths.sort();
        paths.dedup();

        let mut texts = Vec::new();
        for path in paths {
            let key = tree.find(&path).expect("the schema's keys are declared");
            let parsings = schema.parsings_of(&path);
            let has_text_format = parsings
                .iter()
                .any(|parsing| parsing.format != TextFormat::Json);
            texts.push(Self {
                key,
                may_be_text_line: key == ROOT && has_text_format,
                readers: parsings
                    .iter()
                    .map(|parsing| FormatReader::new(parsing, key, tree))
                    .collect(),
                decoded: Vec::new(),
            });
        }
        texts
    }

    fn read_string(&mut self, string: RawValue<'_>, found: &mut FoundKeys) -> Fit {
        let mut decoded = std::mem::take(&mut self.decoded);
        decoded.clear();
        match (string.encoding(), string.plain_text()) {
            (Some(encoding), _) => encoding.decode_into(string.raw, &mut decoded),
            (None, Some(text)) => decoded.extend_from_slice(text),
            (None, None) => return Fit::NotParsed,
        }

        // An empty string has no values, whatever its format.
        if decoded.is_empty() {
            self.decoded = decoded;
            return Fit::Whole;
        }

        let fit = match self.read(&decoded, found) {
            Fit::TornJson(_) => {
                found.forget_current_text(self.key);
                Fit::Broken
            }
            fit => fit,
        };
        self.decoded = decoded;
        fit
    }

    /// Notes the values of the first format that the text has.
    #[inline]
    pub fn read(&mut self, text: &[u8], found: &mut FoundKeys) -> Fit {
        let text = match text {
            [line @ .., b'\r'] if self.key == ROOT => line,
            _ => text,
        };

        let may_be_json =
            !self.may_be_text_line || !text.first().is_some_and(u8::is_ascii_whitespace);

        let mut fit = Fit::Unfit;
        for reader in &mut self.readers {
            let lacks_its_text = reader.parser.finds_its_text_in(text) == Some(false);
            if lacks_its_text || (!may_be_json && reader.parser.is_bare_json()) {
                continue;
            }
            if let Some(found_fit) = reader.read(text, self.key, found) {
                fit = found_fit;
                break;
            }
        }

        let has_no_format =
            fit == Fit::Unfit || (self.key == ROOT && matches!(fit, Fit::TornJson(_)));
        if has_no_format && self.has_text_of_a_format(text) {
            return Fit::Broken;
        }
        fit
    }

    fn has_text_of_a_format(&self, text: &[u8]) -> bool {
        let mut parsers = self.readers.iter().map(|reader| &reader.parser);
        parsers.any(|parser| parser.finds_its_text_in(text) == Some(true))
    }
}

impl FormatReader {
    fn new(parsing: &Parsing, holder: KeyId, tree: &KeyTree) -> Self {
        let names = parsing.format.value_names().unwrap_or_default();
        let keys = names.iter().map(|name| tree.child(holder, name.as_bytes()));
        Self {
            parser: Parser::new(parsing),
            keys: keys.collect(),
            values: vec![None; names.len()],
        }
    }

    /// Notes the text's values as the keys of `holder`. It notes nothing, and returns `None`, if
    /// the text has another format.
    #[inline]
    fn read(&mut self, text: &[u8], holder: KeyId, found: &mut FoundKeys) -> Option<Fit> {
        let start = self.parser.after_prefix(text)?;
        match &mut self.parser.format {
            CompiledFormat::Json => found.read_if_json(text, start, holder),
            CompiledFormat::Pairs(format) => found.read_pairs(format, text, start, holder),
            CompiledFormat::Positional(format) => {
                if !format.cut(text, start, &mut self.values) {
                    return None;
                }
                for (key, value) in self.keys.iter().zip(&self.values) {
                    if let (Some(key), Some(value)) = (key, value) {
                        found.note_text_value(*key, *value, text);
                    }
                }
                Some(Fit::Whole)
            }
        }
    }
}

impl FoundKeys {
    /// A text that starts as an object is JSON, whether or not it is well formed.
    #[inline]
    fn read_if_json(&mut self, text: &[u8], start: usize, holder: KeyId) -> Option<Fit> {
        if text.get(json::skip_space(text, start)) != Some(&b'{') {
            return None;
        }
        if self.read_json(text, start, holder) {
            Some(Fit::Whole)
        } else {
            Some(Fit::TornJson(start as u32))
        }
    }

    /// A text that starts with a pair is pairs. What can't be read after that counts as one unknown
    /// key.
    fn read_pairs(
        &mut self,
        format: &PairsFormat,
        text: &[u8],
        start: usize,
        holder: KeyId,
    ) -> Option<Fit> {
        let mut at = start;
        loop {
            match format.next_pair(text, at) {
                NextPair::Pair { key, value, end } => {
                    match self.tree.child(holder, &key) {
                        Some(key) => self.note_text_value(key, value, text),
                        None => self.count_unknown_key(holder, &key),
                    }
                    at = end;
                }
                _ if at == start => return None,
                NextPair::End => return Some(Fit::Whole),
                NextPair::Broken => {
                    self.entries[holder].unknown_keys += 1;
                    return Some(Fit::CutShort);
                }
            }
        }
    }
}
