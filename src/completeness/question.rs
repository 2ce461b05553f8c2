//! What an answer claims to be about, and so what there must be evidence for.

use jiff::SignedDuration;

use crate::clock::Window;

/// The longest silence that passes by default. A restart takes a few seconds.
pub const DEFAULT_TOLERANCE: SignedDuration = SignedDuration::from_secs(30);

/// Some rows that an answer rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    /// Their table. `None` stands for whichever tables the policies bound at each time, and for as
    /// long as the archive keeps manifests.
    pub table: Option<String>,
    /// Their times.
    pub window: Window,
}

/// All that an answer rests on, and how strictly it is judged.
#[derive(Clone)]
pub struct Question {
    /// The rows that it rests on. Scopes may overlap.
    pub scopes: Vec<Scope>,
    /// A silence up to this long is listed, and passes if nothing is known to have gone unread.
    pub tolerate: SignedDuration,
    /// The nodes that must have been watched.
    pub expected_nodes: Vec<String>,
}

impl Question {
    /// A question with the default tolerance, which expects no particular node.
    pub fn about(scopes: Vec<Scope>) -> Self {
        Self {
            scopes,
            tolerate: DEFAULT_TOLERANCE,
            expected_nodes: Vec::new(),
        }
    }
}
