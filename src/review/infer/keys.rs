//! Collects the keys of a sample's records, through objects, lists and encoded strings.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::hints;
use super::line_format::{PairsTrials, TextKind};
use super::values::{CandidateTypes, SeenValues, is_random_key};
use crate::admit::sample::{FormatTrial, SampleKind, SampleMember, SampleValue, has_credential};
use crate::policy::FieldType;

pub(super) const MAX_KEYS: usize = 256;
/// How many keys and lists a path may go through.
const MAX_DEPTH: usize = 7;
/// No field could have a longer key's name in its own.
const LONGEST_KEY: usize = 256;
/// No schema may parse more strings than this inside one another.
const MAX_ENCODED_DEPTH: usize = 4;

/// What the records held at one place.
#[derive(Default)]
pub(super) struct SeenKey {
    /// How many times it had a value other than null.
    pub count: usize,
    /// Its strings, numbers and booleans.
    pub values: SeenValues,
    /// The keys of its objects, in the order in which they were met.
    pub children: IndexMap<String, SeenKey>,
    /// What its strings held, by the format that they had.
    pub formats: IndexMap<TextKind, SeenKey>,
    /// What its lists held, if it had any.
    pub items: Option<Box<SeenKey>>,
    pub longest_list: usize,
    /// Whether it had an object or a list that was not looked into.
    pub has_unread_parts: bool,
}

/// Where the collector is in a record.
#[derive(Clone, Copy)]
struct KeyPlace<'a> {
    /// The nearest key above.
    name: &'a str,
    depth: usize,
    /// How many more strings may be decoded. Inside a list it is none.
    decodings_left: usize,
}

/// Adds records to trees of [`SeenKey`].
pub(super) struct KeyCollector {
    types: CandidateTypes,
    pairs: PairsTrials,
    url: FormatTrial,
    /// Whether a key was left out because it looks like a secret.
    pub has_secret_key: bool,
}

impl KeyCollector {
    pub fn new(named_types: Vec<(String, FieldType)>) -> Self {
        Self {
            types: CandidateTypes::new(named_types),
            pairs: PairsTrials::new(),
            url: TextKind::Url.trial(),
            has_secret_key: false,
        }
    }

    pub fn types(&self) -> &CandidateTypes {
        &self.types
    }

    /// `keys` counts the keys under `root`, so that they stay within [`MAX_KEYS`].
    pub fn add_record(
        &mut self,
        root: &mut SeenKey,
        members: &[SampleMember<'_>],
        keys: &mut usize,
    ) {
        let top = KeyPlace {
            name: "",
            depth: 0,
            decodings_left: MAX_ENCODED_DEPTH,
        };
        self.add_members(root, members, top, keys);
    }

    fn add_members(
        &mut self,
        holder: &mut SeenKey,
        members: &[SampleMember<'_>],
        place: KeyPlace<'_>,
        keys: &mut usize,
    ) {
        let mut names = HashSet::new();
        for (name, value) in members {
            // A key can be a token, and an approved draft is stored for good.
            if has_credential(name.as_bytes()) || is_random_key(name) {
                self.has_secret_key = true;
                continue;
            }
            let is_repeat = !names.insert(name);
            if is_repeat {
                continue;
            }

            if !holder.children.contains_key(name) && *keys < MAX_KEYS && name.len() <= LONGEST_KEY
            {
                holder.children.insert(name.clone(), SeenKey::default());
                *keys += 1;
            }
            if let Some(seen) = holder.children.get_mut(name) {
                let depth = place.depth + 1;
                self.add_value(
                    seen,
                    *value,
                    KeyPlace {
                        name,
                        depth,
                        ..place
                    },
                    keys,
                );
            }
        }
    }

    fn add_value(
        &mut self,
        seen: &mut SeenKey,
        value: SampleValue<'_>,
        place: KeyPlace<'_>,
        keys: &mut usize,
    ) {
        let has_room = place.depth < MAX_DEPTH;
        match value.kind() {
            SampleKind::Null => return,
            SampleKind::Object if has_room && hints::may_look_inside(place.name) => {
                self.add_members(seen, &value.members().unwrap_or_default(), place, keys);
            }
            SampleKind::List(items) if has_room => {
                let inside = KeyPlace {
                    depth: place.depth + 1,
                    decodings_left: 0,
                    ..place
                };
                let seen_items = seen.items.get_or_insert_default();
                for (index, item) in items.enumerate() {
                    seen.longest_list = seen.longest_list.max(index + 1);
                    self.add_value(seen_items, item, inside, keys);
                }
            }
            SampleKind::Object | SampleKind::List(_) => seen.has_unread_parts = true,
            SampleKind::Literal(text) => seen.values.add(value, text, &self.types),
            SampleKind::String(text) | SampleKind::Text(text) => {
                seen.values.add(value, &text, &self.types);
                if has_room && place.decodings_left > 0 {
                    self.add_encoded(seen, &text, place, keys);
                }
            }
        }
        seen.count += 1;
    }

    /// Adds the keys inside a string, if it has a format.
    fn add_encoded(
        &mut self,
        seen: &mut SeenKey,
        text: &[u8],
        place: KeyPlace<'_>,
        keys: &mut usize,
    ) {
        let Some((format, members)) = self.recognise(text) else {
            return;
        };
        if hints::may_look_inside(place.name) {
            let inside = seen.formats.entry(format).or_default();
            inside.count += 1;
            let decodings_left = place.decodings_left - 1;
            self.add_members(
                inside,
                &members,
                KeyPlace {
                    decodings_left,
                    ..place
                },
                keys,
            );
        }
    }

    fn recognise<'a>(&mut self, text: &'a [u8]) -> Option<(TextKind, Vec<SampleMember<'a>>)> {
        if text.starts_with(b"{") {
            return Some((TextKind::Json, SampleValue::of_json(text)?.members()?));
        }
        if !text.contains(&b' ') {
            return Some((TextKind::Url, self.url.members(text)?));
        }
        self.pairs.recognise(text)
    }
}
