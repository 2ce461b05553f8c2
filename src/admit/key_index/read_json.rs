//! One pass over a JSON object, which notes the value of each known key.

use std::borrow::Cow;

use super::FoundKeys;
use crate::admit::fast::bytes::{end_of_plain_key, end_of_plain_string};
use crate::admit::fast::key_prediction::PredictionSlot;
use crate::admit::json::{self, NotJson, ScannedKey};
use crate::admit::key_tree::{KeyId, ROOT};
use crate::admit::raw_value::{ValueKind, ValueSpan};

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

impl FoundKeys {
    /// Notes the keys of the object that begins at `start` as those of `object`. It returns whether
    /// the object is well formed, and all that is left of the text.
    #[inline]
    pub(super) fn read_json(&mut self, text: &[u8], start: usize, object: KeyId) -> bool {
        let end = self.read_object(text, start, object);
        end.is_ok_and(|end| json::skip_space(text, end) == text.len())
    }

    /// Reads the object that begins at `start`, and returns where it ends.
    fn read_object(&mut self, text: &[u8], start: usize, object: KeyId) -> Result<usize, NotJson> {
        let mut cursor = ObjectCursor {
            object,
            at: start,
            is_at_start: true,
            slot: Some(PredictionSlot::start_of(object)),
        };
        loop {
            let member = match self.next_key(text, cursor)? {
                NextKey::Member(member) => member,
                NextKey::EndOfObject { end } => return Ok(end),
            };
            cursor.slot = PredictionSlot::following(cursor.slot, member.key);
            cursor.is_at_start = false;
            cursor.at = self.read_member(text, member, object)?;
        }
    }

    /// Reads up to the object's next value, by prediction if it can and by parsing if not.
    #[inline(always)]
    fn next_key(&mut self, text: &[u8], cursor: ObjectCursor) -> Result<NextKey, NotJson> {
        if let Some(slot) = cursor.slot
            && let Some(prediction) = self.predictions.matching(slot, &text[cursor.at..])
        {
            return Ok(NextKey::Member(ObjectMember {
                key: Some(prediction.key()),
                value_at: cursor.at + prediction.text_len(),
            }));
        }
        self.parse_key(
            text,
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
        text: &[u8],
        at: usize,
        is_first: bool,
        object: KeyId,
        slot: Option<PredictionSlot>,
    ) -> Result<NextKey, NotJson> {
        let (name, value_at) = match scan_key(text, at, is_first)? {
            ScannedKey::Named { name, value_at } => (name, value_at),
            ScannedKey::EndOfObject { end } => return Ok(NextKey::EndOfObject { end }),
        };

        let key = self.tree.child(object, &name);
        if key.is_none() {
            self.count_unknown_key(object, &name);
        }
        if let Some(key) = key
            && let Some(slot) = slot
        {
            let written = &text[at..value_at];
            self.predictions.learn(slot, key, written, self.line_number);
        }
        Ok(NextKey::Member(ObjectMember { key, value_at }))
    }

    /// Reads a member's value, notes it if the key is known, and returns where it ends.
    #[inline(always)]
    fn read_member(
        &mut self,
        text: &[u8],
        ObjectMember { key, value_at }: ObjectMember,
        object: KeyId,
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

        let (value, end) = match end_of_plain_string(text, value_at) {
            Some(end) => (
                ValueSpan::new(ValueKind::String, value_at + 1..end - 1),
                end,
            ),
            None => {
                let value = self.parse_value(text, value_at, key, object)?;
                (value, value.end_in_json())
            }
        };

        match key {
            Some(key) if is_repeat => self.note_repeat(key, value, text, true),
            Some(key) => self.entries[key].value = value,
            None => {}
        }
        Ok(end)
    }

    /// Passes over a value. It goes into an object only if a schema names a key inside it, so the
    /// policy bounds the recursion and the line does not.
    #[inline]
    fn parse_value(
        &mut self,
        text: &[u8],
        at: usize,
        key: Option<KeyId>,
        object: KeyId,
    ) -> Result<ValueSpan, NotJson> {
        let start = json::skip_space(text, at);
        if text.get(start) == Some(&b'{')
            && let Some(key) = key
            && self.tree.has_children(key)
        {
            let end = self.read_object(text, start, key)?;
            return Ok(ValueSpan::new(ValueKind::Object, start..end));
        }

        // A known key may hold a request's body, in which the caller chose the keys and the depth.
        let value = json::read_value(text, start)?;
        let is_unknown_outermost_key = key.is_none() && object == ROOT;
        if is_unknown_outermost_key && matches!(value.kind, ValueKind::Array | ValueKind::Object) {
            self.is_too_deep |= json::is_deeper_than(value.within(text).raw, self.max_depth - 1);
        }
        Ok(value)
    }
}

/// As [`json::scan_key`], with a shortcut for the usual spelling.
#[inline(always)]
fn scan_key(text: &[u8], at: usize, is_first: bool) -> Result<ScannedKey<'_>, NotJson> {
    if !is_first && let Some(end) = end_of_plain_key(text, at) {
        // The name lies between `,"` and `":`.
        return Ok(ScannedKey::Named {
            name: Cow::Borrowed(&text[at + 2..end - 2]),
            value_at: json::skip_space(text, end),
        });
    }
    json::scan_key(text, at, is_first)
}
