//! Describes an error of the query engine to the person who wrote the SQL.
//!
//! The message is that of the error's root cause. Where the error has a place in the SQL, the line
//! follows, with a mark under that place.

use std::ops::ControlFlow;

use datafusion::common::{Diagnostic, Span};
use datafusion::error::DataFusionError;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Spanned};

use crate::display::printable;

/// A message is cut where one of these starts. Listing every column of a wide table would bury the
/// suggestion that comes before.
const UNHELPFUL_ENDINGS: [&str; 2] = ["Valid fields are", "You can use double quotes"];

/// A place in SQL text. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
struct SqlPosition {
    line: usize,
    column: usize,
}

/// The error's message, and under it the line of `sql` with the place marked.
pub fn explain(error: &DataFusionError, sql: &str) -> String {
    // The planner can collect several errors in one.
    let error = error.iter().next().unwrap_or(error);
    let mut message = short_message(error);

    let position = position_in_diagnostic(error).or_else(|| position_in_message(&message));
    if let Some(position) = position
        && let Some(marked) = marked_line(sql, position)
    {
        message.push('\n');
        message.push_str(&marked);
    }
    message
}

/// Gives the error the place where the statement first names this table.
pub(super) fn point_at_table(
    error: DataFusionError,
    statement: &Statement,
    name: &str,
) -> DataFusionError {
    let Statement::Statement(statement) = statement else {
        return error;
    };

    let search = ast::visit_relations(statement.as_ref(), |table| {
        if table.to_string().replace('"', "") == name {
            ControlFlow::Break(table.span())
        } else {
            ControlFlow::Continue(())
        }
    });
    let span = search.break_value().and_then(Span::try_from_sqlparser_span);
    error.with_diagnostic(Diagnostic::new_error("", span))
}

fn short_message(error: &DataFusionError) -> String {
    let mut message = match error.find_root() {
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.message().into_owned(),
    };
    for ending in UNHELPFUL_ENDINGS {
        if let Some(start) = message.find(ending) {
            message.truncate(start);
        }
    }
    message.trim_end().to_owned()
}

fn position_in_diagnostic(error: &DataFusionError) -> Option<SqlPosition> {
    let start = error.diagnostic()?.span?.start;
    Some(SqlPosition {
        line: start.line as usize,
        column: start.column as usize,
    })
}

/// The parser gives a place only in its message, as in "... at Line: 1, Column: 8".
fn position_in_message(message: &str) -> Option<SqlPosition> {
    let (_, position) = message.rsplit_once("at Line: ")?;
    let (line, column) = position.split_once(", Column: ")?;
    let column = column.trim_end_matches(|character: char| !character.is_ascii_digit());
    Some(SqlPosition {
        line: line.parse().ok()?,
        column: column.parse().ok()?,
    })
}

/// The line of the SQL, and a line with a `^` under the column. It is `None` for no such line.
fn marked_line(sql: &str, position: SqlPosition) -> Option<String> {
    let SqlPosition { line, column } = position;
    let text = sql.lines().nth(line.checked_sub(1)?)?;
    // The parser counts a tab as one column.
    let text = printable(&text.replace('\t', " "));
    Some(format!("{line:>4} | {text}\n     | {:>column$}", "^"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain_message(message: &str, sql: &str) -> String {
        explain(&DataFusionError::Plan(message.to_owned()), sql)
    }

    #[test]
    fn the_place_that_a_message_names_is_marked() {
        let explained = explain_message("oops at Line: 2, Column: 3\")", "select\n\t(,");
        let marked: Vec<_> = explained.lines().skip(1).collect();
        assert_eq!(marked, ["   2 |  (,", "     |   ^"]);
    }

    #[test]
    fn a_place_outside_the_sql_is_not_marked() {
        for message in ["at Line: 0, Column: 0", "at Line: 9, Column: 1"] {
            assert_eq!(explain_message(message, "select"), message);
        }
    }

    #[test]
    fn the_list_of_columns_is_cut() {
        let explained = explain_message("Did you mean 'a'? Valid fields are a, b.", "");
        assert_eq!(explained, "Did you mean 'a'?");
    }
}
