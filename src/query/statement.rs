//! Turns SQL text into one read-only statement, with its parameters bound.
//!
//! A parameter's value is put into the syntax tree as a literal, after the text has been parsed. So
//! no value is ever read as SQL.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, SelectItem, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use super::quote::quote_string;
use super::unsupported::{fault_in_brackets, fault_in_statement};

/// The value of a `$name` in the SQL.
#[derive(Clone)]
pub struct Parameter {
    /// `None` stands for null.
    pub value: Option<String>,
    /// The type that the value is cast to, as `arrow_cast` spells it. With none, the value takes
    /// the type of what it is compared with.
    pub arrow_type: Option<&'static str>,
}

/// Parameters by their names, which don't include the `$`.
pub type Parameters = BTreeMap<String, Parameter>;

impl Parameter {
    /// A parameter that takes the type of what it is compared with.
    pub fn untyped(value: String) -> Self {
        Self {
            value: Some(value),
            arrow_type: None,
        }
    }

    fn to_expression(&self) -> Result<Expr> {
        let literal = match &self.value {
            Some(text) => Expr::value(Value::SingleQuotedString(text.clone())),
            None => Expr::value(Value::Null),
        };
        let Some(arrow_type) = self.arrow_type else {
            return Ok(literal);
        };

        // The cast is parsed with a null, whose place the literal then takes.
        let sql = format!("arrow_cast(null, {})", quote_string(arrow_type));
        let mut cast = Parser::new(&GenericDialect)
            .try_with_sql(&sql)?
            .parse_expr()?;
        rewrite_expressions(&mut cast, |node| {
            if matches!(node, Expr::Value(null) if null.value == Value::Null) {
                *node = literal.clone();
            }
            Ok(())
        })?;
        Ok(cast)
    }
}

/// Parses and checks the SQL, and binds its parameters. `is_aggregate` says whether the function of
/// some name is an aggregate.
pub(super) fn parse(
    sql: &str,
    parameters: &Parameters,
    is_aggregate: &dyn Fn(&str) -> bool,
) -> Result<Statement> {
    let mut statement = parse_one(sql)?;

    let is_read_only = matches!(
        statement,
        ast::Statement::Query(_)
            | ast::Statement::Explain { .. }
            | ast::Statement::ExplainTable { .. }
    );
    if !is_read_only {
        return plan_err!(
            "only SELECT, EXPLAIN and DESCRIBE can run; with no SQL, `query` lists the tables"
        );
    }
    if let Some(fault) = fault_in_statement(&statement, is_aggregate) {
        // Dropping the tree recurses, and it may be too deep for that.
        std::mem::forget(statement);
        return plan_err!("{fault}");
    }

    let ControlFlow::Continue(()) = statement.visit(&mut NameSelectedParameters);
    bind(&mut statement, parameters)?;
    Ok(Statement::Statement(Box::new(statement)))
}

fn parse_one(sql: &str) -> Result<ast::Statement> {
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    if let Some(fault) = fault_in_brackets(&tokens) {
        return plan_err!("{fault}");
    }

    let mut statements = Parser::new(&GenericDialect)
        .with_tokens_with_locations(tokens)
        .parse_statements()?;
    if statements.len() != 1 {
        return plan_err!("give exactly one SQL statement");
    }
    Ok(statements.remove(0))
}

fn bind(statement: &mut ast::Statement, parameters: &Parameters) -> Result<()> {
    rewrite_expressions(statement, |node| {
        let Some(placeholder) = as_placeholder(node) else {
            return Ok(());
        };
        let Some(parameter) = parameters.get(parameter_name(placeholder)) else {
            return plan_err!("the parameter {placeholder} has no value");
        };
        *node = parameter.to_expression()?;
        Ok(())
    })
}

/// The text of the expression, such as `$since`, if it is a placeholder.
fn as_placeholder(expression: &Expr) -> Option<&str> {
    if let Expr::Value(literal) = expression
        && let Value::Placeholder(placeholder) = &literal.value
    {
        return Some(placeholder);
    }
    None
}

/// A placeholder starts with one ASCII sign, which is no part of the name.
fn parameter_name(placeholder: &str) -> &str {
    &placeholder[1..]
}

/// Calls `rewrite` on each expression of a syntax tree, until it fails.
fn rewrite_expressions(
    tree: &mut impl VisitMut,
    mut rewrite: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    let visited = visit_expressions_mut(tree, |node| match rewrite(node) {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error),
    });
    match visited {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

/// Names the column of a selected parameter after the parameter, and not after its value.
struct NameSelectedParameters;

impl VisitorMut for NameSelectedParameters {
    type Break = std::convert::Infallible;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Self::Break> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expression) = &*item
                && let Some(placeholder) = as_placeholder(expression)
            {
                *item = SelectItem::ExprWithAlias {
                    expr: expression.clone(),
                    alias: ast::Ident::with_quote('"', parameter_name(placeholder)),
                };
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with_id(sql: &str, id: Parameter) -> Result<String> {
        let parameters = Parameters::from([("id".to_owned(), id)]);
        let statement = parse(sql, &parameters, &|_| false)?;
        Ok(statement.to_string())
    }

    #[test]
    fn a_value_stays_one_literal_and_its_column_is_named_after_the_parameter() {
        let id = Parameter::untyped("x' or $id".into());
        let bound = parse_with_id("select $id", id).unwrap();
        assert_eq!(bound, r#"SELECT 'x'' or $id' AS "id""#);
    }

    #[test]
    fn a_typed_value_is_cast() {
        let id = Parameter {
            value: Some("7".into()),
            arrow_type: Some("Int64"),
        };
        let bound = parse_with_id("select 1 + $id", id).unwrap();
        assert_eq!(bound, "SELECT 1 + arrow_cast('7', 'Int64')");
    }

    #[test]
    fn only_one_bound_statement_that_reads_is_accepted() {
        for (sql, message) in [
            ("", "exactly one"),
            ("select 1; select 2", "exactly one"),
            ("drop table t", "only SELECT"),
            ("select $other", "$other has no value"),
            ("select * from t for update", "not supported"),
        ] {
            let error = parse_with_id(sql, Parameter::untyped("7".into())).unwrap_err();
            assert!(error.to_string().contains(message), "{sql}: {error}");
        }
    }
}
