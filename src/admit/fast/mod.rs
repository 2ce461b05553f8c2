//! Shortcuts that make admission fast, and admit nothing that the plain path would not.
//!
//! Each file's header says why that holds for it.
//!
//! | Files | What they save |
//! |-|-|
//! | `prefilter`, `needles`, `scan` | Parsing lines that are surely noise |
//! | `key_prediction` | Parsing keys that come in the same order as before |
//! | `pattern_steps`, `pattern_search` | Following a pattern's groups one byte at a time |
//! | `bytes` | Calls and byte-by-byte loops for short texts |
//! | `match_starts` | Searching each string for credentials |
//! | `strings` | Checking and storing the same string again |
//! | `nulls` | Writing a validity bit for each value |

pub(super) mod bytes;
pub(super) mod key_prediction;
pub(super) mod match_starts;
pub(super) mod needles;
pub(super) mod nulls;
pub(super) mod pattern_search;
mod pattern_steps;
pub(super) mod prefilter;
pub(super) mod scan;
pub(super) mod strings;
