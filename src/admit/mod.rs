//! Turns lines into rows. This is the only way from what a pod printed to anything that is stored
//! or shown, so this folder keeps the promise that no content leaves the node. It relies on four
//! things outside it: `policy::PatternDfa` matches whole strings, the approved patterns are narrow,
//! `time_text` and `framing` hand back only times and offsets, and callers put no content in a
//! line's `Place` or the node's name.
//!
//! # What to read
//!
//! A line enters as a [`RawLine`], which no code outside this folder can read or print. Nothing
//! here does I/O or logs. To believe that no content gets out, follow a line through these files:
//!
//! 1. `admitter.rs` takes the line and hands it to the other parts. It shows what comes back.
//! 2. `judge.rs` decides whether the line is noise, a rejection or a record of one schema. Noise
//!    and rejections go no further.
//! 3. `row_buffer.rs` makes the record's row. It goes through the fields that the schema declares,
//!    and never through the keys that the line has.
//! 4. `column.rs` appends each field's value if it passes, and a null if it doesn't.
//!    Only `ColumnBuilder::push` and `push_if_usual` store a value from a line.
//! 5. `field_check.rs` applies a field to a value: its type, its list bounds and its pseudonym.
//! 6. `text_check.rs` says which strings pass. One must match the approved pattern from end to end,
//!    or be a name, which `name.rs` defines.
//! 7. `number_check.rs` says what passes the other types. A number or a time is stored as its
//!    value, so only its bounds keep a card number out.
//!
//! # What comes out
//!
//! - [`AdmittedRows`] hold values that passed, names from the policy, and where each line was read.
//!   Two offsets show how long the lines between them were.
//! - An import adds a digest of its rows. Its errors hold line numbers and names from the policy.
//! - A [`LineVerdict`] holds only numbers and enums.
//! - [`Violations`] hold only counts. The one exception is a dry run whose operator asks for the
//!   names of unknown keys, through [`Admitter::reveal_unknown_keys`].
//! - [`sample`] shows `schema infer` what the parsers find in text that the caller already has. It
//!   takes no [`RawLine`].
//!
//! # The other files
//!
//! These choose which value is offered to which field, or add what auditsink itself knows. None of
//! them stores a value from a line that has not passed its field's type. The compiler does not
//! enforce that, so check each caller of `push_own_*` and `StringColumn::push`. One of them,
//! `fast/strings`, holds the bytes of a string column, and calls the check that `column.rs` gives
//! it.
//!
//! | Job | Files |
//! |-|-|
//! | Cut a line into values | `json`, `formats/`, `escapes`, `raw_value` |
//! | Find the declared keys among them | `key_tree`, `key_index/`, `lookup`, `item_path` |
//! | Choose the schema | `gate`, `schema_group`, `rule`, `condition`, `trace`, `schema` |
//! | Help the checks | `number`, `address`, `credential`, `pseudonym`, `byte_regex` |
//! | Add what auditsink itself knows | `day_rows`, `own_rows` |
//! | Say what happened | `verdict`, `violations` |
//! | Admit an import's records, which travel as lines do | `import` |
//! | Check rows again in an archiver | `recheck` |
//! | Reach the same result sooner. Each file says why it admits nothing more | `fast/` |

mod address;
mod admitter;
mod byte_regex;
mod column;
mod condition;
mod credential;
mod day_rows;
mod escapes;
mod fast;
mod field_check;
mod formats;
mod gate;
pub mod import;
mod item_path;
mod json;
mod judge;
mod key_index;
mod key_tree;
mod lookup;
mod name;
mod number;
mod number_check;
mod own_rows;
mod pseudonym;
mod raw_line;
mod raw_value;
mod recheck;
mod row_buffer;
mod rule;
pub mod sample;
mod schema;
mod schema_group;
#[cfg(test)]
mod testing;
mod text_check;
mod trace;
mod verdict;
mod violations;

pub use self::admitter::Admitter;
pub use self::day_rows::AdmittedRows;
pub use self::fast::scan::Scan;
pub use self::gate::GateId;
pub use self::pseudonym::{PseudonymKey, ShortKey};
pub use self::raw_line::RawLine;
pub use self::recheck::{Recheck, columns_of};
pub use self::schema::{NeedsPseudonymKey, RejectionNames};
pub use self::verdict::{Fault, LineVerdict, Rejection, RejectionReason};
pub use self::violations::{Violations, Withholding};
