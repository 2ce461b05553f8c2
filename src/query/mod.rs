//! Read-only SQL over the objects that an archive's manifests name. DataFusion plans and runs it.
//!
//! A query passes through these modules, in this order:
//!
//! 1. `statement` parses the SQL and binds its parameters. `unsupported` refuses what the planner
//!    would silently ignore.
//! 2. `session` sets up each table that the SQL names. A table is a `scan` of its objects, less the
//!    rows that `repeated_lines` and `duplicates` find to be copies. `views` adds the tables that
//!    describe the archive, and `functions` adds SQL functions.
//! 3. `subqueries` and `overflow` rewrite the plan, and `memory` runs it within a limit.
//! 4. `objects` reads each file in the version that was signed.
//! 5. `print` writes the rows, or `explain` describes the error.
//!
//! The scans note what they were asked for and what they met in their `scan_context`. From that,
//! and from `conflicts`, the [`Session`] then says how far the answer can be trusted.

mod conflicts;
mod duplicates;
mod explain;
mod expressions;
mod functions;
mod memory;
mod objects;
mod overflow;
mod print;
mod quote;
mod repeated_lines;
mod scan;
mod scan_context;
mod session;
mod statement;
mod subqueries;
mod unsupported;
mod views;

pub use self::explain::explain;
pub(crate) use self::expressions::time_of;
pub use self::memory::execute;
pub use self::print::{RowFormat, print};
pub(crate) use self::quote::{quote_identifier, quote_string};
pub use self::session::{PlannedQuery, QueryOptions, Session};
pub use self::statement::{Parameter, Parameters};
pub use self::views::TABLES;
