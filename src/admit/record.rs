//! One pass over a line that notes where each key known to the policy is, and counts the others.

use hashbrown::HashTable;
use jiter::{Jiter, Peek};

use super::json::{self, Json, Type, same};
use crate::policy::KeyPath;

/// A key that some schema of a source names, at its place in the nesting.
pub(super) type KeyId = usize;
pub(super) const ROOT: KeyId = 0;

#[derive(Default)]
struct Key {
    name: Box<[u8]>,
    parent: KeyId,
    children: HashTable<KeyId>,
}

/// What led to the next value last time, such as `,"time":`. Emitters repeat their key order, and the same bytes need
/// no parsing again.
#[derive(Default)]
struct Step {
    text: Vec<u8>,
    /// [`ROOT`] while there has been no last time.
    key: KeyId,
}

const LONGEST_STEP: usize = 256;

#[derive(Clone, Copy, Default)]
struct Found {
    /// The other fields belong to the line with this number, and are stale otherwise.
    line: u64,
    value: Span,
    /// For an object: how many keys in it no schema names.
    strangers: u32,
}

#[derive(Clone, Copy, Default)]
struct Span {
    kind: Type,
    start: u32,
    end: u32,
}

/// The known keys of the last line parsed.
pub(super) struct Record {
    keys: Vec<Key>,
    /// By key.
    found: Vec<Found>,
    /// Two for each key: into its object, and on from its value.
    steps: Vec<Step>,
    line: u64,
    /// In the order met, each once.
    pub present: Vec<KeyId>,
    /// Each later occurrence of a key.
    repeats: Vec<(KeyId, Span)>,
    pub too_deep: bool,
    /// Only when an operator asks a dry run for them: each stranger's object and name.
    pub stranger_names: Option<Vec<(KeyId, String)>>,
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    line: &'a [u8],
    max_depth: usize,
}

impl Record {
    pub fn new() -> Self {
        let keys = vec![Key::default()];
        Self {
            keys,
            found: vec![Found::default()],
            steps: vec![Step::default(), Step::default()],
            line: 0,
            present: Vec::new(),
            repeats: Vec::new(),
            too_deep: false,
            stranger_names: None,
        }
    }

    /// Makes a key known, with the objects above it.
    pub fn declare(&mut self, path: &KeyPath) -> KeyId {
        path.0.iter().fold(ROOT, |parent, name| {
            self.child(parent, name.as_bytes()).unwrap_or_else(|| {
                let (id, mut children) = (
                    self.keys.len(),
                    std::mem::take(&mut self.keys[parent].children),
                );
                self.keys.push(Key {
                    name: name.as_bytes().into(),
                    parent,
                    ..Key::default()
                });
                self.found.push(Found::default());
                self.steps.resize_with(2 * self.keys.len(), Step::default);
                children.insert_unique(json::hash(name.as_bytes()), id, |id| {
                    json::hash(&self.keys[*id].name)
                });
                self.keys[parent].children = children;
                id
            })
        })
    }

    #[inline]
    fn child(&self, parent: KeyId, name: &[u8]) -> Option<KeyId> {
        self.keys[parent]
            .children
            .iter_hash(json::hash(name))
            .copied()
            .find(|id| same(&self.keys[*id].name, name))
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
        self.found[ROOT].strangers = 0;
        self.stranger_names.iter_mut().for_each(Vec::clear);
        self.object(Pass { line, max_depth }, 0, ROOT, 1)
            .is_some_and(|end| Jiter::new(&line[end..]).finish().is_ok())
    }

    /// Returns where the object that starts at `at` ends.
    fn object(
        &mut self,
        pass: Pass<'_>,
        mut at: usize,
        parent: KeyId,
        depth: usize,
    ) -> Option<usize> {
        self.too_deep |= depth > pass.max_depth;
        let (line, start) = (pass.line, at);
        let mut step = Some(2 * parent);
        loop {
            let guess = step.map(|step| &self.steps[step]).filter(|step| {
                step.key != ROOT
                    && line[at..]
                        .get(..step.text.len())
                        .is_some_and(|text| same(text, &step.text))
            });
            let key;
            (key, at) = match guess {
                Some(step) => (Some(step.key), at + step.text.len()),
                None => match self.key(line, at, at == start, parent, step)? {
                    (Some(key), at) => (key, at),
                    (None, end) => return Some(end),
                },
            };
            step = key
                .map(|key| 2 * key + 1)
                .or(step.filter(|step| step % 2 == 1));
            let is_repeat = key.is_some_and(|key| !self.open(key));
            let span = match json::end_of_plain(line, at) {
                Some(end) => Span {
                    kind: Type::Plain,
                    start: at as u32,
                    end: end as u32,
                },
                None => self.value(pass, at, key, depth)?,
            };
            match key {
                Some(key) if is_repeat => self.repeats.push((key, span)),
                Some(key) => self.found[key].value = span,
                None => {}
            }
            at = span.end as usize;
        }
    }

    #[inline]
    fn value(
        &mut self,
        pass: Pass<'_>,
        at: usize,
        key: Option<KeyId>,
        depth: usize,
    ) -> Option<Span> {
        let mut parser = Jiter::new(&pass.line[at..]);
        let peek = parser.peek().ok()?;
        let start = at + parser.current_index();
        if let Some(key) =
            key.filter(|key| peek == Peek::Object && !self.keys[*key].children.is_empty())
        {
            return Some(Span {
                kind: Type::Object,
                start: start as u32,
                end: self.object(pass, start, key, depth + 1)? as u32,
            });
        }
        let (kind, end) = (
            json::skip(&mut parser, peek).ok()?,
            at + parser.current_index(),
        );
        let (text, room) = (&pass.line[start..end], pass.max_depth.saturating_sub(depth));
        if matches!(kind, Type::Array | Type::Object)
            && memchr::memchr2_iter(b'[', b'{', text).nth(room).is_some()
        {
            self.too_deep |= json::outline(text, |_| {}) > room;
        }
        Some(Span {
            kind,
            start: start as u32,
            end: end as u32,
        })
    }

    /// Parses up to an object's next value, and remembers the way there as `step`. Returns the key, or `None` at the
    /// object's end, and where it stopped. The key is itself `None` if no schema names it.
    #[inline(never)]
    fn key(
        &mut self,
        line: &[u8],
        at: usize,
        is_first: bool,
        parent: KeyId,
        step: Option<usize>,
    ) -> Option<(Option<Option<KeyId>>, usize)> {
        let (mut parser, mut decoded) = (Jiter::new(&line[at..]), None);
        let plain = json::end_of_plain(line, at + 1)
            .filter(|end| !is_first && line[at] == b',' && line.get(*end) == Some(&b':'));
        let (written, end) = match plain {
            Some(end) => (&line[at + 2..end - 1], end + 1),
            None => {
                let length = if is_first {
                    parser.next_object_bytes()
                } else {
                    parser.next_key_bytes()
                }
                .ok()?
                .map(<[u8]>::len);
                let Some(length) = length else {
                    return Some((None, at + parser.current_index()));
                };
                let written =
                    &line[at + 1 + line[at..].iter().position(|byte| *byte == b'"')?..][..length];
                decoded = written.contains(&b'\\').then(|| {
                    json::unescape(&[b"\"", written, b"\""].concat()).unwrap_or(vec![0xff])
                });
                (written, at + parser.current_index())
            }
        };
        let name = decoded.as_deref().unwrap_or(written);
        let key = self.child(parent, name);
        if key.is_none() {
            self.found[parent].strangers += 1;
            self.stranger_names
                .iter_mut()
                .for_each(|names| names.push((parent, String::from_utf8_lossy(name).into_owned())));
        }
        let end = end + line[end..].iter().take_while(|byte| **byte == b' ').count();
        // Where the order never repeats, learning it on every line would be a waste.
        let is_worth_learning = |step: &usize| {
            end - at <= LONGEST_STEP
                && (self.line.is_multiple_of(8) || self.steps[*step].key == ROOT)
        };
        if let Some((key, step)) = key.zip(step.filter(is_worth_learning)) {
            let step = &mut self.steps[step];
            step.key = key;
            line[at..end].clone_into(&mut step.text);
        }
        Some((Some(key), end))
    }

    /// False if the key was already met in this line.
    #[inline]
    fn open(&mut self, id: KeyId) -> bool {
        let key = &mut self.found[id];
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
        let key = &self.found[id];
        (key.line == self.line).then(|| key.value.of(line))
    }

    /// Every value that the key has, for judgements that must not depend on the order of a repeated key.
    pub fn all<'a>(&self, id: KeyId, line: &'a [u8]) -> impl Iterator<Item = Json<'a>> {
        let later = self
            .repeats
            .iter()
            .filter(move |(key, _)| *key == id)
            .map(|(_, span)| span.of(line));
        self.get(id, line).into_iter().chain(later)
    }

    pub fn repeated(&self) -> impl Iterator<Item = KeyId> {
        self.repeats.iter().map(|(key, _)| *key)
    }

    pub fn strangers(&self, id: KeyId) -> u32 {
        self.found[id].strangers
    }

    /// The value of a field's key. If the key is absent because something other than an object stands above it,
    /// that counts as a value of the wrong type.
    #[inline(always)]
    pub fn field<'a>(&self, id: KeyId, line: &'a [u8]) -> Option<Json<'a>> {
        match self.get(id, line) {
            Some(value) => (value.kind != Type::Null).then_some(value),
            None => self.is_blocked(id).then_some(Json {
                kind: Type::Object,
                raw: b"{}",
            }),
        }
    }

    fn is_blocked(&self, id: KeyId) -> bool {
        let parents = std::iter::successors(Some(id), |id| {
            Some(self.keys[*id].parent).filter(|parent| *parent != ROOT)
        });
        parents
            .map(|id| &self.found[id])
            .find(|key| key.line == self.line)
            .is_some_and(|key| !matches!(key.value.kind, Type::Null | Type::Object))
    }
}

impl Span {
    #[inline]
    fn of(self, line: &[u8]) -> Json<'_> {
        Json {
            kind: self.kind,
            raw: &line[self.start as usize..self.end as usize],
        }
    }
}
