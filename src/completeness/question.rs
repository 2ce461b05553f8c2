//! What an answer claims to be about, and so what there must be evidence for.

use jiff::SignedDuration;

use crate::clock::Window;

/// The longest silence that passes by default. A restart takes a few seconds.
const DEFAULT_LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// Which silences pass. One in which something is known to have gone unread never does.
#[derive(Clone, Copy, Debug, Default)]
pub enum Tolerance {
    /// A short one passes, but a restart only if the node shows that it hid no log.
    #[default]
    Default,
    /// The user accepts any silence up to this long, whatever it may have hidden.
    UpTo(SignedDuration),
}

impl Tolerance {
    /// The length of the longest silence that can pass.
    pub(super) fn longest(self) -> SignedDuration {
        match self {
            Self::Default => DEFAULT_LONGEST,
            Self::UpTo(longest) => longest,
        }
    }
}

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
    /// Which silences pass. Those are listed all the same.
    pub tolerate: Tolerance,
    /// The nodes that must have been watched.
    pub expected_nodes: Vec<String>,
}

impl Question {
    /// A question with the default tolerance, which expects no particular node.
    pub fn about(scopes: Vec<Scope>) -> Self {
        Self {
            scopes,
            tolerate: Tolerance::Default,
            expected_nodes: Vec::new(),
        }
    }
}
