//! The keys that the schemas of one source name, as a tree that follows their nesting.
//!
//! Each key gets a small number, so that the rest of admission can use arrays in place of names.
//! The tree is built from the policy alone, and no line ever adds to it.

use hashbrown::HashTable;

use super::fast::bytes::{equal, hash};
use crate::policy::KeyPath;

/// A key at its place in the nesting. IDs count up from [`ROOT`], and a parent's is the lower.
pub(super) type KeyId = usize;

/// The line's outermost object, which has no name.
pub(super) const ROOT: KeyId = 0;

/// The known keys of one gate.
pub(super) struct KeyTree {
    /// Indexed by [`KeyId`].
    keys: Vec<KnownKey>,
}

struct KnownKey {
    name: Box<[u8]>,
    parent: KeyId,
    /// The keys directly inside this one, hashed by their names.
    children: HashTable<KeyId>,
}

impl KnownKey {
    fn new(name: &[u8], parent: KeyId) -> Self {
        Self {
            name: name.into(),
            parent,
            children: HashTable::new(),
        }
    }
}

impl KeyTree {
    /// A tree with only [`ROOT`] in it.
    pub fn new() -> Self {
        Self {
            keys: vec![KnownKey::new(b"", ROOT)],
        }
    }

    /// Makes a key known, with the objects above it. The same path always gets the same ID.
    pub fn declare(&mut self, path: &KeyPath) -> KeyId {
        let mut key = ROOT;
        for name in &path.0 {
            key = match self.child(key, name.as_bytes()) {
                Some(child) => child,
                None => self.add_child(key, name.as_bytes()),
            };
        }
        key
    }

    /// The key at this path, if a schema names it.
    pub fn find(&self, path: &KeyPath) -> Option<KeyId> {
        let mut names = path.0.iter();
        names.try_fold(ROOT, |key, name| self.child(key, name.as_bytes()))
    }

    fn add_child(&mut self, parent: KeyId, name: &[u8]) -> KeyId {
        let child = self.keys.len();
        self.keys.push(KnownKey::new(name, parent));

        // The table is taken out while it grows, because rehashing reads the other keys' names.
        let mut children = std::mem::take(&mut self.keys[parent].children);
        children.insert_unique(hash(name), child, |key| hash(&self.keys[*key].name));
        self.keys[parent].children = children;
        child
    }

    /// The key with this decoded name directly inside `parent`, if a schema names it.
    #[inline]
    pub fn child(&self, parent: KeyId, name: &[u8]) -> Option<KeyId> {
        let candidates = self.keys[parent].children.iter_hash(hash(name));
        candidates
            .copied()
            .find(|key| equal(&self.keys[*key].name, name))
    }

    /// The last name of the key's path.
    pub fn name(&self, key: KeyId) -> &[u8] {
        &self.keys[key].name
    }

    /// The object that holds `key`.
    #[inline]
    pub fn parent(&self, key: KeyId) -> KeyId {
        self.keys[key].parent
    }

    /// Whether a schema names any key inside this one.
    #[inline]
    pub fn has_children(&self, key: KeyId) -> bool {
        !self.keys[key].children.is_empty()
    }

    /// How many keys there are, [`ROOT`] included.
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Every key's path, indexed by [`KeyId`].
    pub fn paths(&self) -> Vec<KeyPath> {
        let mut paths = vec![KeyPath::default()];
        for key in &self.keys[1..] {
            let mut path = paths[key.parent].clone();
            path.0.push(String::from_utf8_lossy(&key.name).into_owned());
            paths.push(path);
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::path;

    #[test]
    fn a_name_is_known_only_at_its_own_place() {
        let mut tree = KeyTree::new();
        let id = tree.declare(&path("actor.id"));
        let actor = tree.parent(id);

        assert_eq!(tree.declare(&path("actor")), actor);
        assert_eq!(tree.child(actor, b"id"), Some(id));
        assert_eq!(tree.child(ROOT, b"id"), None);
        assert_eq!(tree.paths()[id], path("actor.id"));
    }
}
