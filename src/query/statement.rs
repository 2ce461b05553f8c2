//! Parses SQL, binds its parameters, and explains what is wrong with it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::common::{Diagnostic, Span, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, SelectItem, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use super::unsupported::{fault_in, fault_in_brackets};

/// A value, and the SQL type that it is cast to. With no type, it takes that of what it is compared with.
#[derive(Clone)]
pub struct Parameter {
    pub value: Option<String>,
    pub arrow_type: Option<&'static str>,
}

pub type Parameters = BTreeMap<String, Parameter>;

impl Parameter {
    /// A node of the syntax tree, so no value is ever read as SQL.
    fn node(&self) -> Result<Expr> {
        let value = Expr::value(
            self.value
                .clone()
                .map_or(Value::Null, Value::SingleQuotedString),
        );
        let Some(arrow_type) = self.arrow_type else {
            return Ok(value);
        };
        let mut cast = Parser::new(&GenericDialect)
            .try_with_sql(&format!("arrow_cast(null, '{arrow_type}')"))?
            .parse_expr()?;
        let _ = visit_expressions_mut(&mut cast, |node| {
            if matches!(node, Expr::Value(null) if null.value == Value::Null) {
                *node = value.clone();
            }
            ControlFlow::<()>::Continue(())
        });
        Ok(cast)
    }
}

/// Names a selected parameter's column after it, and not after its value.
struct NameParameters;

impl VisitorMut for NameParameters {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(
                expr @ Expr::Value(ast::ValueWithSpan {
                    value: Value::Placeholder(name),
                    ..
                }),
            ) = &*item
            {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: ast::Ident::with_quote('"', &name[1..]),
                };
            }
        }
        ControlFlow::Continue(())
    }
}

/// `aggregates` says whether a function of that name is one.
pub fn parse(
    sql: &str,
    parameters: &Parameters,
    aggregates: &dyn Fn(&str) -> bool,
) -> Result<Statement> {
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    if let Some(fault) = fault_in_brackets(&tokens) {
        return plan_err!("{fault}");
    }
    let mut statements = Parser::new(&GenericDialect)
        .with_tokens_with_locations(tokens)
        .parse_statements()?;
    let (Some(mut statement), None) = (statements.pop(), statements.pop()) else {
        return plan_err!("give exactly one SQL statement");
    };
    if !matches!(
        statement,
        ast::Statement::Query(_)
            | ast::Statement::Explain { .. }
            | ast::Statement::ExplainTable { .. }
    ) {
        return plan_err!(
            "only SELECT, EXPLAIN and DESCRIBE can run; with no SQL, `query` lists the tables"
        );
    }
    if let Some(fault) = fault_in(&statement, aggregates) {
        // It may be too deep to drop.
        std::mem::forget(statement);
        return plan_err!("{fault}");
    }
    let _ = statement.visit(&mut NameParameters);
    let bound = visit_expressions_mut(&mut statement, |node| {
        let Expr::Value(ast::ValueWithSpan {
            value: Value::Placeholder(name),
            ..
        }) = node
        else {
            return ControlFlow::Continue(());
        };
        match parameters.get(&name[1..]).map_or_else(
            || plan_err!("the parameter {name} has no value"),
            Parameter::node,
        ) {
            Ok(value) => *node = value,
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    });
    bound
        .break_value()
        .map_or_else(|| Ok(Statement::Statement(Box::new(statement))), Err)
}

/// Marks where the statement names a table.
pub fn at_table(error: DataFusionError, statement: &Statement, name: &str) -> DataFusionError {
    let Statement::Statement(statement) = statement else {
        return error;
    };
    let is_it = |table: &ast::ObjectName| {
        if table.to_string().replace('"', "") == name {
            ControlFlow::Break(ast::Spanned::span(table))
        } else {
            ControlFlow::Continue(())
        }
    };
    let span = ast::visit_relations(&**statement, is_it)
        .break_value()
        .and_then(Span::try_from_sqlparser_span);
    error.with_diagnostic(Diagnostic::new_error("", span))
}

/// The error, and under it the line of `sql` with the place marked.
pub fn explain(error: &DataFusionError, sql: &str) -> String {
    let error = error.iter().next().unwrap_or(error);
    let (diagnostic, root) = (error.diagnostic(), error.find_root());
    let message = match root {
        DataFusionError::SQL(cause, _) => cause.to_string(),
        other => other.message().into_owned(),
    };
    // Listing every column of a wide table would bury the suggestion.
    let end = ["Valid fields are", "You can use double quotes"]
        .iter()
        .filter_map(|rest| message.find(rest))
        .min();
    let message = message[..end.unwrap_or(message.len())]
        .trim_end()
        .to_owned();
    let in_text = || {
        let (line, column) = message
            .rsplit_once("at Line: ")?
            .1
            .split_once(", Column: ")?;
        Some((
            line.parse().ok()?,
            column
                .trim_end_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .ok()?,
        ))
    };
    let place = diagnostic
        .and_then(|diagnostic| diagnostic.span)
        .map(|span| (span.start.line as usize, span.start.column as usize))
        .or_else(in_text);
    let pointer = place.and_then(|(line, column): (usize, usize)| {
        let text =
            crate::display::printable(&sql.lines().nth(line.checked_sub(1)?)?.replace('\t', " "));
        Some(format!("\n{line:>4} | {text}\n     | {:>column$}", "^"))
    });
    message + &pointer.unwrap_or_default()
}
