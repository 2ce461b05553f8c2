//! Notes where the value of each known key is in a line.
//!
//! A key is known if it is in the gate's [`KeyTree`]. Unknown keys are only counted, and their
//! values are passed over. The index holds offsets. It copies only the strings that a schema parses
//! further, and nothing but a field can take a value out of those.
//!
//! | File | Job |
//! |-|-|
//! | This one | Holds what was found |
//! | `read_text` | Tries each format on the line, and then on the strings in it |
//! | `read_json` | Reads one JSON object |
//! | `read_fragment` | Looks for a record's keys in a line that has no format |
//! | `indexed_line` | Answers questions about the result |

mod indexed_line;
mod read_fragment;
mod read_json;
mod read_text;

pub(super) use self::indexed_line::IndexedLine;
use self::read_text::ParsedText;
use super::fast::key_prediction::KeyPredictions;
use super::json;
use super::key_tree::{KeyId, KeyTree, ROOT};
use super::raw_value::ValueSpan;
use crate::policy::Schema;

/// A pod chooses how often a key is repeated, so only this many of its other values are noted.
const MAX_RIVAL_VALUES: u8 = 8;

/// Where the known keys are in the line that was parsed last.
pub(super) struct KeyIndex {
    /// The line, and then each string that is parsed. None comes before one that holds it.
    texts: Vec<ParsedText>,
    found: FoundKeys,
    fit: Fit,
}

/// How a line or a string turned out, once its formats were tried.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fit {
    /// No format was tried.
    #[default]
    NotParsed,
    /// All of it has one of its formats.
    Whole,
    /// It starts with pairs, and goes on with something else.
    CutShort,
    /// It is not one JSON object, although it starts as one at this offset.
    TornJson(u32),
    /// It has no format, although it contains what every record of one does.
    Broken,
    /// It has no format.
    Unfit,
}

/// What the readers have found so far.
struct FoundKeys {
    tree: KeyTree,
    max_depth: usize,
    predictions: KeyPredictions,
    /// Counts from 1, once for each pass. It saves clearing `entries` for every line.
    line_number: u64,
    /// The index in `texts` of what is being read.
    current_text: u8,
    /// Indexed by [`KeyId`].
    entries: Vec<IndexedKey>,
    /// The known keys that the line has, each once, in the order in which they were met.
    present: Vec<KeyId>,
    /// The later values of repeated keys, where they differ from the first.
    rivals: Vec<RivalValue>,
    /// Whether a JSON line nests deeper than `max_depth` under an unknown outermost key.
    is_too_deep: bool,
    /// Each unknown key's object and name. The names are content, so this is `None` unless an
    /// operator asked a dry run for them.
    unknown_names: Option<Vec<(KeyId, String)>>,
}

/// The first occurrence of a known key.
#[derive(Clone, Copy, Default)]
struct IndexedKey {
    /// The last line that had the key. The other fields are stale unless it is the current one.
    line_number: u64,
    /// This is an empty null until the whole value has been read.
    value: ValueSpan,
    /// The index in `texts` of what `value` lies in.
    text: u8,
    /// How many of `rivals` are this key's.
    rival_count: u8,
    /// If the value holds keys, how many unknown ones are directly inside it.
    unknown_keys: u32,
    /// If the value is a string, what parsing it came to.
    fit: Fit,
}

struct RivalValue {
    key: KeyId,
    value: ValueSpan,
    text: u8,
    /// Whether the key is one of a JSON line, so that the record has no one meaning. A string in it
    /// may be a user's, and must not cost the record.
    is_in_json_line: bool,
}

impl KeyIndex {
    /// An index for the keys of `tree`, with no line parsed yet. It parses what `schema` does,
    /// whose keys must be in the tree.
    pub fn new(tree: KeyTree, schema: &Schema, max_depth: usize) -> Self {
        Self {
            texts: ParsedText::all_of(schema, &tree),
            found: FoundKeys {
                predictions: KeyPredictions::new(tree.key_count()),
                entries: vec![IndexedKey::default(); tree.key_count()],
                tree,
                max_depth,
                line_number: 0,
                current_text: 0,
                present: Vec::new(),
                rivals: Vec::new(),
                is_too_deep: false,
                unknown_names: None,
            },
            fit: Fit::NotParsed,
        }
    }

    /// Makes the index keep the names of unknown keys, which are content.
    pub fn keep_unknown_names(&mut self) {
        self.found.unknown_names = Some(Vec::new());
    }

    /// Indexes a line. If it is torn JSON, the keys before the fault are still noted.
    #[inline]
    pub fn parse(&mut self, line: &[u8]) {
        self.found.start_line();
        self.fit = self.texts[0].read(line, &mut self.found);
        self.found.entries[ROOT].fit = self.fit;
        self.parse_strings(line);
    }

    /// Gives back the memory that the strings of a long line took. Nothing may be looked up in that
    /// line afterwards.
    pub fn release_strings(&mut self) {
        for text in &mut self.texts {
            text.decoded = Vec::new();
        }
    }

    /// Joins the index to `line`, which must be what it last parsed.
    #[inline]
    pub fn over<'a>(&'a self, line: &'a [u8]) -> IndexedLine<'a> {
        IndexedLine::new(self, line)
    }
}

impl FoundKeys {
    #[inline]
    fn start_line(&mut self) {
        self.line_number += 1;
        self.current_text = 0;
        self.present.clear();
        self.rivals.clear();
        self.is_too_deep = false;
        self.entries[ROOT].unknown_keys = 0;
        if let Some(names) = &mut self.unknown_names {
            names.clear();
        }
    }

    /// The key's entry, if the current line has the key.
    #[inline(always)]
    fn entry(&self, key: KeyId) -> Option<&IndexedKey> {
        let entry = &self.entries[key];
        (entry.line_number == self.line_number).then_some(entry)
    }

    #[inline]
    fn note_present(&mut self, key: KeyId) {
        self.entries[key] = IndexedKey {
            line_number: self.line_number,
            text: self.current_text,
            ..IndexedKey::default()
        };
        self.present.push(key);
    }

    /// Notes a value that a text format has found in `text`.
    #[inline]
    fn note_text_value(&mut self, key: KeyId, value: ValueSpan, text: &[u8]) {
        if self.entry(key).is_some() {
            self.note_repeat(key, value, text, false);
        } else {
            self.note_present(key);
            self.entries[key].value = value;
        }
    }

    /// Notes a later value of a key, unless it means the same as the first.
    #[cold]
    fn note_repeat(&mut self, key: KeyId, value: ValueSpan, text: &[u8], is_in_json: bool) {
        let first = &mut self.entries[key];
        if first.rival_count == MAX_RIVAL_VALUES {
            return;
        }
        let is_in_same_text = first.text == self.current_text;
        if is_in_same_text && json::is_same_value(first.value.within(text), value.within(text)) {
            return;
        }

        first.rival_count += 1;
        self.rivals.push(RivalValue {
            key,
            value,
            text: self.current_text,
            is_in_json_line: is_in_json && self.current_text == 0,
        });
    }

    #[inline]
    fn count_unknown_key(&mut self, object: KeyId, name: &[u8]) {
        self.entries[object].unknown_keys += 1;
        if let Some(names) = &mut self.unknown_names {
            names.push((object, String::from_utf8_lossy(name).into_owned()));
        }
    }

    /// Forgets every key that was found in the string that is being read, which is at `holder`.
    #[cold]
    fn forget_current_text(&mut self, holder: KeyId) {
        self.entries[holder].unknown_keys = 0;
        while let Some(&key) = self.present.last()
            && self.entries[key].text == self.current_text
        {
            self.entries[key].line_number = 0;
            self.present.pop();
        }
        self.rivals.retain(|rival| rival.text != self.current_text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::raw_value::ValueKind;
    use crate::admit::testing::{path, schema};

    const A: KeyId = 1;
    const B: KeyId = 2;
    const B_C: KeyId = 3;

    fn index() -> KeyIndex {
        let mut tree = KeyTree::new();
        assert_eq!(tree.declare(&path("a")), A);
        assert_eq!(tree.declare(&path("b.c")), B_C);
        KeyIndex::new(tree, &schema(), 3)
    }

    /// Everything that the index says about a line.
    fn summary(index: &mut KeyIndex, line: &str) -> String {
        index.parse(line.as_bytes());
        let line = index.over(line.as_bytes());
        let mut text = format!(
            "{} {}",
            line.fit() == Fit::Whole,
            line.unknown_keys_in(ROOT)
        );
        for key in [A, B, B_C] {
            line.has_value(key, |value| {
                text += &format!(" {key}={}", String::from_utf8_lossy(value.raw));
                false
            });
        }
        text
    }

    fn field(line: &str, key: KeyId) -> Option<String> {
        let mut index = index();
        index.parse(line.as_bytes());
        let value = index.over(line.as_bytes()).field_value(key)?;
        match value.kind {
            ValueKind::Unreadable(fault) => Some(format!("{fault:?}")),
            _ => Some(String::from_utf8_lossy(value.raw).into_owned()),
        }
    }

    #[test]
    fn earlier_lines_change_nothing_about_a_later_one() {
        let lines = [
            r#"{"a":1,"b":{"c":"a string of more than sixteen bytes"}}"#,
            r#"{"a": 1, "b": {"x":0,"c":2}}"#,
            r#"{"a":  1,"x":2,"b":3,"a":4}"#,
            r#"{"x":1{"a":2}"#,
            r#"{"b":{"c":1,"b":2},"ab":3}"#,
            r#"{"\u0061":1,"b":"#,
            r#","b":1}"#,
            "{}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut used = index();
        for _ in 0..2000 {
            let line = lines[random.usize(..lines.len())];
            assert_eq!(summary(&mut used, line), summary(&mut index(), line));
        }
    }

    #[test]
    fn a_key_is_found_by_its_decoded_name_and_its_place() {
        assert_eq!(field(r#"{"\u0061":1}"#, A).unwrap(), "1");
        assert_eq!(field(r#"{"x":{"a":1}}"#, A), None);
        assert_eq!(field(r#"{"b.c":1}"#, B_C), None);
    }

    #[test]
    fn a_field_under_a_string_has_the_wrong_type_but_under_null_is_absent() {
        assert_eq!(field(r#"{"b":"text"}"#, B_C).unwrap(), "NotAnObject");
        assert_eq!(field(r#"{"b":null}"#, B_C), None);
    }

    #[test]
    fn depth_counts_brackets_outside_strings_under_unknown_outermost_keys() {
        let is_too_deep = |line: &str| {
            let mut index = index();
            index.parse(line.as_bytes());
            index.over(line.as_bytes()).is_too_deep()
        };
        assert!(!is_too_deep(r#"{"x":[["[[["],[]]}"#));
        assert!(is_too_deep(r#"{"x":[[[]]]}"#));
        assert!(!is_too_deep(r#"{"b":{"x":[[]]}}"#));
        assert!(!is_too_deep(r#"{"b":{"c":[[]]}}"#));
    }
}
