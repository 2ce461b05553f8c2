//! One pass over a line that notes where each key known to the policy is, and counts the others.

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};

use super::json::{self, Json, Type};
use crate::policy::KeyPath;

/// A key that some schema of a source names, at its place in the nesting.
pub(super) type KeyId = usize;
pub(super) const ROOT: KeyId = 0;

#[derive(Default)]
struct Key {
    name: Box<[u8]>,
    parent: KeyId,
    children: HashMap<Box<[u8]>, KeyId>,
    /// Emitters repeat their key order, so the keys that came first and next last time are tried before the map.
    first: KeyId,
    next: KeyId,
    /// The fields below belong to the line with this number, and are stale otherwise.
    line: u64,
    value: Span,
    /// For an object: how many keys in it no schema names.
    strangers: u32,
}

#[derive(Clone, Copy, Default)]
struct Span {
    kind: Type,
    start: usize,
    end: usize,
}

/// The known keys of the last line parsed.
pub(super) struct Record {
    keys: Vec<Key>,
    line: u64,
    /// In the order met, each once.
    pub present: Vec<KeyId>,
    /// Each later occurrence of a key.
    repeats: Vec<(KeyId, Span)>,
    pub too_deep: bool,
    /// Only when an operator asks a dry run for them: each stranger's object and name.
    pub stranger_names: Option<Vec<(KeyId, String)>>,
}

struct Pass<'a> {
    parser: Jiter<'a>,
    line: &'a [u8],
    has_escapes: bool,
    max_depth: usize,
}

impl Record {
    pub fn new() -> Self {
        let keys = vec![Key::default()];
        Self { keys, line: 0, present: Vec::new(), repeats: Vec::new(), too_deep: false, stranger_names: None }
    }

    /// Makes a key known, with the objects above it.
    pub fn declare(&mut self, path: &KeyPath) -> KeyId {
        path.0.iter().fold(ROOT, |parent, name| {
            let fresh = self.keys.len();
            let id = *self.keys[parent].children.entry(name.as_bytes().into()).or_insert(fresh);
            if id == fresh {
                self.keys.push(Key { name: name.as_bytes().into(), parent, ..Key::default() });
            }
            id
        })
    }

    /// Every known key's path, by its ID.
    pub fn paths(&self) -> Vec<KeyPath> {
        let mut paths = vec![KeyPath::default()];
        for key in &self.keys[1..] {
            let name = String::from_utf8_lossy(&key.name).into_owned();
            paths.push(KeyPath([&paths[key.parent].0[..], &[name]].concat()));
        }
        paths
    }

    /// False if the line is not one JSON object. The keys met before the fault are still noted.
    pub fn parse(&mut self, line: &[u8], max_depth: usize) -> bool {
        self.line += 1;
        self.present.clear();
        self.repeats.clear();
        self.too_deep = false;
        self.keys[ROOT].strangers = 0;
        self.stranger_names.iter_mut().for_each(Vec::clear);
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        let mut pass = Pass { parser: Jiter::new(line), line, has_escapes, max_depth };
        self.object(&mut pass, ROOT, 1).and_then(|()| pass.parser.finish()).is_ok()
    }

    fn object(&mut self, pass: &mut Pass<'_>, parent: KeyId, depth: usize) -> Result<(), JiterError> {
        self.too_deep |= depth > pass.max_depth;
        let mut previous = None;
        let mut name = pass.parser.next_object_bytes()?;
        while let Some(written) = name {
            let key = if pass.has_escapes && written.contains(&b'\\') {
                let decoded = json::unescape(&[b"\"", written, b"\""].concat());
                self.find(parent, previous, decoded.as_deref().unwrap_or(b"\xff"))
            } else {
                self.find(parent, previous, written)
            };
            previous = key.or(previous);
            let is_repeat = key.is_some_and(|key| !self.open(key));
            let peek = pass.parser.peek()?;
            let start = pass.parser.current_index();
            let kind = match key.filter(|key| peek == Peek::Object && !self.keys[*key].children.is_empty()) {
                Some(key) => self.object(pass, key, depth + 1).map(|()| Type::Object)?,
                None => json::skip(&mut pass.parser, peek, pass.has_escapes)?,
            };
            let span = Span { kind, start, end: pass.parser.current_index() };
            let room = pass.max_depth.saturating_sub(depth);
            if matches!(kind, Type::Array | Type::Object) && span.end - start > 2 * room {
                self.too_deep |= json::outline(&pass.line[start..span.end], |_| {}) > room;
            }
            match key {
                Some(key) if is_repeat => self.repeats.push((key, span)),
                Some(key) => self.keys[key].value = span,
                None => {}
            }
            name = pass.parser.next_key_bytes()?;
        }
        Ok(())
    }

    #[inline]
    fn find(&mut self, parent: KeyId, previous: Option<KeyId>, name: &[u8]) -> Option<KeyId> {
        let guess = previous.map_or(self.keys[parent].first, |previous| self.keys[previous].next);
        if guess != ROOT && *self.keys[guess].name == *name {
            return Some(guess);
        }
        let found = self.keys[parent].children.get(name).copied();
        match (found, previous) {
            (Some(key), Some(previous)) => self.keys[previous].next = key,
            (Some(key), None) => self.keys[parent].first = key,
            (None, _) => {
                self.keys[parent].strangers += 1;
                if let Some(names) = &mut self.stranger_names {
                    names.push((parent, String::from_utf8_lossy(name).into_owned()));
                }
            }
        }
        found
    }

    /// False if the key was already met in this line.
    #[inline]
    fn open(&mut self, id: KeyId) -> bool {
        let key = &mut self.keys[id];
        let is_first = key.line != self.line;
        if is_first {
            (key.line, key.value, key.strangers) = (self.line, Span::default(), 0);
            self.present.push(id);
        }
        is_first
    }

    /// `line` must be the one that was parsed.
    #[inline]
    pub fn get<'a>(&self, id: KeyId, line: &'a [u8]) -> Option<Json<'a>> {
        let key = &self.keys[id];
        (key.line == self.line).then(|| key.value.of(line))
    }

    /// Every value that the key has, for judgements that must not depend on the order of a repeated key.
    pub fn all<'a>(&self, id: KeyId, line: &'a [u8]) -> impl Iterator<Item = Json<'a>> {
        let later = self.repeats.iter().filter(move |(key, _)| *key == id).map(|(_, span)| span.of(line));
        self.get(id, line).into_iter().chain(later)
    }

    pub fn repeated(&self) -> impl Iterator<Item = KeyId> {
        self.repeats.iter().map(|(key, _)| *key)
    }

    pub fn strangers(&self, id: KeyId) -> u32 {
        self.keys[id].strangers
    }

    /// The value of a field's key. If the key is absent because something other than an object stands above it,
    /// that counts as a value of the wrong type.
    #[inline]
    pub fn field<'a>(&self, id: KeyId, line: &'a [u8]) -> Option<Json<'a>> {
        let mut key = &self.keys[id];
        if key.line == self.line {
            return (key.value.kind != Type::Null).then(|| key.value.of(line));
        }
        while key.line != self.line && key.parent != ROOT {
            key = &self.keys[key.parent];
        }
        let is_blocked = key.line == self.line && !matches!(key.value.kind, Type::Null | Type::Object);
        is_blocked.then_some(Json { kind: Type::Object, raw: b"{}" })
    }
}

impl Span {
    #[inline]
    fn of(self, line: &[u8]) -> Json<'_> {
        Json { kind: self.kind, raw: &line[self.start..self.end] }
    }
}
