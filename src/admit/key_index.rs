//! One pass over a line, which notes where the value of each known key is.
//!
//! A key is known if it is in the gate's [`KeyTree`]. Unknown keys are only counted, and their
//! values are checked as JSON and passed over. The index holds offsets, and copies no value.
//! [`KeyIndex`] does the parsing, and [`IndexedLine`] answers questions about the result.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use super::fast::bytes::{end_of_plain_key, end_of_plain_string};
use super::fast::key_prediction::{KeyPredictions, PredictionSlot};
use super::json::{self, Json, JsonKind, NotJson};
use super::key_tree::{KeyId, KeyTree, ROOT};

/// This stands for a key's name that can't be decoded. It is not UTF-8, so no known key has it.
const UNDECODABLE_NAME: &[u8] = b"\xff";

/// Where the known keys are in the line that was parsed last.
pub(super) struct KeyIndex {
    tree: KeyTree,
    max_depth: usize,
    predictions: KeyPredictions,
    /// Counts from 1, once for each pass. It saves clearing `entries` for every line.
    line_number: u64,
    /// Indexed by [`KeyId`].
    entries: Vec<IndexedKey>,
    /// The known keys that the line has, each once, in the order in which they were met.
    present: Vec<KeyId>,
    /// Each occurrence of a key after its first.
    repeats: Vec<(KeyId, ValueSpan)>,
    is_well_formed: bool,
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
    /// If the value is an object, how many unknown keys are directly inside it.
    unknown_keys: u32,
}

/// Where a value is in its line.
#[derive(Clone, Copy, Default)]
struct ValueSpan {
    kind: JsonKind,
    start: u32,
    end: u32,
}

/// What follows an object's opening brace, or one of its values.
enum NextKey {
    Member(ObjectMember),
    EndOfObject { end: usize },
}

/// A key that has been read, and whose value has not.
struct ObjectMember {
    /// `None` for an unknown key.
    key: Option<KeyId>,
    value_at: usize,
}

/// Where the parser is among the keys of one object.
#[derive(Clone, Copy)]
struct ObjectCursor {
    object: KeyId,
    /// The offset just after the last value, or of the object itself before its first key.
    at: usize,
    is_at_start: bool,
    /// Where the text that leads to the next value is remembered, if it is.
    slot: Option<PredictionSlot>,
}

impl KeyIndex {
    /// An index for the keys of `tree`, with no line parsed yet.
    pub fn new(tree: KeyTree, max_depth: usize) -> Self {
        Self {
            predictions: KeyPredictions::new(tree.key_count()),
            entries: vec![IndexedKey::default(); tree.key_count()],
            tree,
            max_depth,
            line_number: 0,
            present: Vec::new(),
            repeats: Vec::new(),
            is_well_formed: false,
            is_too_deep: false,
            unknown_names: None,
        }
    }

    /// Makes the index keep the names of unknown keys, which are content.
    pub fn keep_unknown_names(&mut self) {
        self.unknown_names = Some(Vec::new());
    }

    /// Indexes a line. It returns the bytes that the index now describes: the line itself, or a
    /// copy in which lone surrogates were replaced.
    ///
    /// If the line is not one JSON object, the keys before the fault are still noted.
    #[inline]
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Cow<'a, [u8]> {
        self.read_line(line);
        if !self.is_well_formed
            && let Some(repaired) = json::without_lone_surrogates(line)
        {
            self.read_line(&repaired);
            return Cow::Owned(repaired);
        }
        Cow::Borrowed(line)
    }

    /// Joins the index to `bytes`, which must be what [`Self::parse`] last returned.
    #[inline]
    pub fn over<'a>(&'a self, bytes: &'a [u8]) -> IndexedLine<'a> {
        IndexedLine { index: self, bytes }
    }

    fn read_line(&mut self, line: &[u8]) {
        self.line_number += 1;
        self.present.clear();
        self.repeats.clear();
        self.is_too_deep = false;
        self.entries[ROOT].unknown_keys = 0;
        if let Some(names) = &mut self.unknown_names {
            names.clear();
        }

        self.is_well_formed = match self.read_object(line, 0, ROOT, 1) {
            Ok(end) => Jiter::new(&line[end..]).finish().is_ok(),
            Err(NotJson) => false,
        };
    }

    /// Reads the object that begins at `start`, and returns where it ends.
    fn read_object(
        &mut self,
        line: &[u8],
        start: usize,
        object: KeyId,
        depth: usize,
    ) -> Result<usize, NotJson> {
        self.is_too_deep |= depth > self.max_depth;

        let mut cursor = ObjectCursor {
            object,
            at: start,
            is_at_start: true,
            slot: Some(PredictionSlot::start_of(object)),
        };
        loop {
            let member = match self.next_key(line, cursor)? {
                NextKey::Member(member) => member,
                NextKey::EndOfObject { end } => return Ok(end),
            };
            cursor.slot = PredictionSlot::following(cursor.slot, member.key);
            cursor.is_at_start = false;
            cursor.at = self.read_member(line, member, depth)?;
        }
    }

    /// Reads up to the object's next value, by prediction if it can and by parsing if not.
    #[inline(always)]
    fn next_key(&mut self, line: &[u8], cursor: ObjectCursor) -> Result<NextKey, NotJson> {
        if let Some(slot) = cursor.slot
            && let Some(prediction) = self.predictions.matching(slot, &line[cursor.at..])
        {
            return Ok(NextKey::Member(ObjectMember {
                key: Some(prediction.key()),
                value_at: cursor.at + prediction.text_len(),
            }));
        }
        self.parse_key(
            line,
            cursor.at,
            cursor.is_at_start,
            cursor.object,
            cursor.slot,
        )
    }

    /// This is kept out of line, so that the loop over predicted keys stays small. It takes the
    /// cursor's fields one by one, so that the loop can keep them in registers.
    #[inline(never)]
    fn parse_key(
        &mut self,
        line: &[u8],
        at: usize,
        is_first: bool,
        object: KeyId,
        slot: Option<PredictionSlot>,
    ) -> Result<NextKey, NotJson> {
        let (name, end) = match scan_key(line, at, is_first)? {
            ScannedKey::Named { name, end } => (name, end),
            ScannedKey::EndOfObject { end } => return Ok(NextKey::EndOfObject { end }),
        };
        let spaces = line[end..].iter().take_while(|byte| **byte == b' ').count();
        let value_at = end + spaces;

        let key = self.tree.child(object, &name);
        if key.is_none() {
            self.count_unknown_key(object, &name);
        }
        if let Some(key) = key
            && let Some(slot) = slot
        {
            let text = &line[at..value_at];
            self.predictions.learn(slot, key, text, self.line_number);
        }
        Ok(NextKey::Member(ObjectMember { key, value_at }))
    }

    #[inline]
    fn count_unknown_key(&mut self, object: KeyId, name: &[u8]) {
        self.entries[object].unknown_keys += 1;
        if let Some(names) = &mut self.unknown_names {
            names.push((object, String::from_utf8_lossy(name).into_owned()));
        }
    }

    /// Reads a member's value, notes it if the key is known, and returns where it ends.
    #[inline(always)]
    fn read_member(
        &mut self,
        line: &[u8],
        ObjectMember { key, value_at }: ObjectMember,
        depth: usize,
    ) -> Result<usize, NotJson> {
        // The key is noted before its value is read. The keys inside the value count into its
        // entry, and a line that is torn inside the value still has the key.
        let mut is_repeat = false;
        if let Some(key) = key {
            is_repeat = self.entry(key).is_some();
            if !is_repeat {
                self.note_present(key);
            }
        }

        let value = match end_of_plain_string(line, value_at) {
            Some(end) => ValueSpan::new(JsonKind::PlainString, value_at, end),
            None => self.parse_value(line, value_at, key, depth)?,
        };

        match key {
            Some(key) if is_repeat => self.repeats.push((key, value)),
            Some(key) => self.entries[key].value = value,
            None => {}
        }
        Ok(value.end as usize)
    }

    #[inline]
    fn note_present(&mut self, key: KeyId) {
        self.entries[key] = IndexedKey {
            line_number: self.line_number,
            ..IndexedKey::default()
        };
        self.present.push(key);
    }

    /// Passes over a value. It goes into an object only if a schema names a key inside it, so the
    /// policy bounds the recursion and the line does not.
    #[inline]
    fn parse_value(
        &mut self,
        line: &[u8],
        at: usize,
        key: Option<KeyId>,
        depth: usize,
    ) -> Result<ValueSpan, NotJson> {
        let mut parser = Jiter::new(&line[at..]);
        let peek = parser.peek()?;
        let start = at + parser.current_index();

        if peek == Peek::Object
            && let Some(key) = key
            && self.tree.has_children(key)
        {
            let end = self.read_object(line, start, key, depth + 1)?;
            return Ok(ValueSpan::new(JsonKind::Object, start, end));
        }

        let kind = json::skip_value(&mut parser, peek)?;
        let end = at + parser.current_index();
        if matches!(kind, JsonKind::Array | JsonKind::Object) {
            let levels_left = self.max_depth.saturating_sub(depth);
            self.is_too_deep |= is_deeper_than(&line[start..end], levels_left);
        }
        Ok(ValueSpan::new(kind, start, end))
    }

    /// The key's entry, if the current line has the key.
    #[inline(always)]
    fn entry(&self, key: KeyId) -> Option<&IndexedKey> {
        let entry = &self.entries[key];
        (entry.line_number == self.line_number).then_some(entry)
    }
}

/// A key as the line has it, before it is looked up. `end` is just after the colon or the brace.
enum ScannedKey<'a> {
    /// The name's escapes have been decoded.
    Named {
        name: Cow<'a, [u8]>,
        end: usize,
    },
    EndOfObject {
        end: usize,
    },
}

/// Reads from `at` through the next key's colon, or through the object's closing brace.
#[inline(always)]
fn scan_key(line: &[u8], at: usize, is_first: bool) -> Result<ScannedKey<'_>, NotJson> {
    if !is_first && let Some(end) = end_of_plain_key(line, at) {
        // The name lies between `,"` and `":`.
        let name = Cow::Borrowed(&line[at + 2..end - 2]);
        return Ok(ScannedKey::Named { name, end });
    }

    let rest = &line[at..];
    let mut parser = Jiter::new(rest);
    let written = if is_first {
        parser.next_object_bytes()?
    } else {
        parser.next_key_bytes()?
    };
    let length = written.map(<[u8]>::len);
    let end = at + parser.current_index();
    let Some(length) = length else {
        return Ok(ScannedKey::EndOfObject { end });
    };

    // The parser's slice can't outlive the parser, so the name is found again in the line.
    let quote = rest.iter().position(|byte| *byte == b'"').ok_or(NotJson)?;
    let name = decode_name(&rest[quote..][..length + 2]);
    Ok(ScannedKey::Named { name, end })
}

#[inline]
fn decode_name(quoted: &[u8]) -> Cow<'_, [u8]> {
    let written = &quoted[1..quoted.len() - 1];
    if !written.contains(&b'\\') {
        return Cow::Borrowed(written);
    }
    match json::unescape(quoted) {
        Some(decoded) => Cow::Owned(decoded),
        None => Cow::Borrowed(UNDECODABLE_NAME),
    }
}

/// Whether an array or an object nests more than `levels` deep.
#[inline]
fn is_deeper_than(value: &[u8], levels: usize) -> bool {
    // Most values have too few opening brackets for that, and counting them is quick.
    let mut brackets = memchr::memchr2_iter(b'[', b'{', value);
    brackets.nth(levels).is_some() && json::outline(value, |_| {}) > levels
}

impl ValueSpan {
    #[inline(always)]
    fn new(kind: JsonKind, start: usize, end: usize) -> Self {
        Self {
            kind,
            start: start as u32,
            end: end as u32,
        }
    }

    #[inline]
    fn within(self, line: &[u8]) -> Json<'_> {
        Json {
            kind: self.kind,
            raw: &line[self.start as usize..self.end as usize],
        }
    }
}

/// A line together with its index. Only a known key's value can be looked up in it.
#[derive(Clone, Copy)]
pub(super) struct IndexedLine<'a> {
    index: &'a KeyIndex,
    bytes: &'a [u8],
}

impl<'a> IndexedLine<'a> {
    /// Whether the line is one valid JSON object.
    #[inline]
    pub fn is_well_formed(self) -> bool {
        self.index.is_well_formed
    }

    /// Whether a well-formed line nests deeper than `max_depth`.
    #[inline]
    pub fn is_too_deep(self) -> bool {
        self.index.is_too_deep
    }

    /// The whole line, for judging one that is malformed.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Whether the line has the key, with any value.
    #[inline]
    pub fn has(self, key: KeyId) -> bool {
        self.index.entry(key).is_some()
    }

    /// The known keys that the line has, each once.
    #[inline]
    pub fn present_keys(self) -> &'a [KeyId] {
        &self.index.present
    }

    /// A known key for each time that it occurs after its first.
    #[inline]
    pub fn repeated_keys(self) -> impl Iterator<Item = KeyId> {
        self.index.repeats.iter().map(|(key, _)| *key)
    }

    /// How many unknown keys are directly inside `object`, which must be [`ROOT`] or present.
    #[inline]
    pub fn unknown_keys_in(self, object: KeyId) -> u32 {
        self.index.entries[object].unknown_keys
    }

    /// Each unknown key's object and name, if [`KeyIndex::keep_unknown_names`] was called.
    #[inline]
    pub fn unknown_names(self) -> Option<&'a [(KeyId, String)]> {
        self.index.unknown_names.as_deref()
    }

    /// The known keys, whether or not the line has them.
    pub fn tree(self) -> &'a KeyTree {
        &self.index.tree
    }

    /// Every value that the key has, for judgements that must not depend on the order of a
    /// repeated key.
    #[inline]
    pub fn values(self, key: KeyId) -> impl Iterator<Item = Json<'a>> {
        let repeats = self.index.repeats.iter();
        let later = repeats
            .filter(move |(repeated, _)| *repeated == key)
            .map(move |(_, value)| value.within(self.bytes));
        self.first_value(key).into_iter().chain(later)
    }

    /// The value of a field's key, or `None` if it is absent or null.
    ///
    /// If the key is absent because something other than an object stands above it, the field gets
    /// an empty object. No type admits that, so it is reported as a value of the wrong type.
    #[inline(always)]
    pub fn field_value(self, key: KeyId) -> Option<Json<'a>> {
        match self.first_value(key) {
            Some(value) if value.kind == JsonKind::Null => None,
            Some(value) => Some(value),
            None if self.is_under_a_non_object(key) => Some(Json {
                kind: JsonKind::Object,
                raw: b"{}",
            }),
            None => None,
        }
    }

    #[inline]
    fn first_value(self, key: KeyId) -> Option<Json<'a>> {
        let entry = self.index.entry(key)?;
        Some(entry.value.within(self.bytes))
    }

    /// Whether the nearest key that the line has above `key` is neither an object nor null.
    #[inline]
    fn is_under_a_non_object(self, key: KeyId) -> bool {
        let mut above = self.index.tree.parent(key);
        while above != ROOT {
            if let Some(entry) = self.index.entry(above) {
                return !matches!(entry.value.kind, JsonKind::Null | JsonKind::Object);
            }
            above = self.index.tree.parent(above);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::path;

    const A: KeyId = 1;
    const B: KeyId = 2;
    const B_C: KeyId = 3;

    fn index() -> KeyIndex {
        let mut tree = KeyTree::new();
        assert_eq!(tree.declare(&path("a")), A);
        assert_eq!(tree.declare(&path("b.c")), B_C);
        KeyIndex::new(tree, 3)
    }

    /// Everything that the index says about a line.
    fn summary(index: &mut KeyIndex, line: &str) -> String {
        let bytes = index.parse(line.as_bytes());
        let line = index.over(&bytes);
        let mut text = format!("{} {}", line.is_well_formed(), line.unknown_keys_in(ROOT));
        for key in [A, B, B_C] {
            for value in line.values(key) {
                text += &format!(" {key}={}", String::from_utf8_lossy(value.raw));
            }
        }
        text
    }

    fn field(line: &str, key: KeyId) -> Option<String> {
        let mut index = index();
        let bytes = index.parse(line.as_bytes());
        let value = index.over(&bytes).field_value(key)?;
        Some(String::from_utf8_lossy(value.raw).into_owned())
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
        assert_eq!(field(r#"{"b":"text"}"#, B_C).unwrap(), "{}");
        assert_eq!(field(r#"{"b":null}"#, B_C), None);
    }

    #[test]
    fn depth_counts_brackets_outside_strings() {
        let is_too_deep = |line: &str| {
            let mut index = index();
            let bytes = index.parse(line.as_bytes());
            index.over(&bytes).is_too_deep()
        };
        assert!(!is_too_deep(r#"{"x":[["[[["],[]]}"#));
        assert!(is_too_deep(r#"{"x":[[[]]]}"#));
        assert!(is_too_deep(r#"{"b":{"c":[[]]}}"#));
    }
}
