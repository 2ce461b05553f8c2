//! Refuses SQL that the parser accepts and the planner would pass over, and SQL that is too large
//! to plan safely.
//!
//! The parser knows many dialects. The planner fails on most of what it lacks, but ignores the
//! clauses named here, and an answer without one of them would look right. Both of them recurse, so
//! the limits here keep them from overflowing the stack.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, Query, Select,
    SelectItem, Statement, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Planning recurses through expressions.
const MAX_EXPRESSION_DEPTH: usize = 1000;
/// Planning also recurses through the tables and selects that are joined or united.
const MAX_RELATIONS: usize = 1000;
/// Parsing recurses through brackets, and the parser's own limit doesn't count those of a type.
const MAX_NESTING: usize = 100;

/// Says so if the brackets are nested too deep to parse. It must be asked before parsing.
pub(super) fn fault_in_brackets(tokens: &[TokenWithSpan]) -> Option<String> {
    let mut tokens = tokens
        .iter()
        .map(|spanned| &spanned.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .peekable();

    let mut nesting = BracketNesting::default();
    while let Some(token) = tokens.next() {
        nesting.advance(token, tokens.peek().copied());
        if nesting.depth() > MAX_NESTING {
            return Some(format!(
                "brackets are nested over {MAX_NESTING} deep; name the inner parts with WITH"
            ));
        }
    }
    None
}

/// How deep the parser would be at some token.
#[derive(Default)]
struct BracketNesting {
    /// The round and square brackets that are open.
    brackets: usize,
    /// The angle brackets of types such as `array<int>` that are open.
    angle_brackets: usize,
    /// The pairs just before this one in `int[][]`. Each of them nests the type once more.
    square_pairs: usize,
}

impl BracketNesting {
    fn depth(&self) -> usize {
        self.brackets + self.angle_brackets + self.square_pairs
    }

    fn advance(&mut self, token: &Token, next: Option<&Token>) {
        match token {
            Token::LParen | Token::LBracket => self.brackets += 1,
            Token::RParen => self.brackets = self.brackets.saturating_sub(1),
            Token::RBracket => {
                self.brackets = self.brackets.saturating_sub(1);
                if next == Some(&Token::LBracket) {
                    self.square_pairs += 1;
                } else {
                    self.square_pairs = 0;
                }
            }
            Token::Word(word) if next == Some(&Token::Lt) => {
                if let Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP = word.keyword {
                    self.angle_brackets += 1;
                }
            }
            Token::Gt => self.angle_brackets = self.angle_brackets.saturating_sub(1),
            Token::ShiftRight => self.angle_brackets = self.angle_brackets.saturating_sub(2),
            _ => {}
        }
    }
}

/// The first thing that is wrong with the statement, if anything is. `is_aggregate` says whether
/// the function of some name is an aggregate.
pub(super) fn fault_in_statement(
    statement: &Statement,
    is_aggregate: &dyn Fn(&str) -> bool,
) -> Option<String> {
    let mut checker = StatementChecker {
        expression_depth: 0,
        relations: 0,
        is_aggregate,
    };
    statement.visit(&mut checker).break_value()
}

/// Walks a statement, and breaks with a message at the first fault.
struct StatementChecker<'a> {
    /// How many expressions enclose the node that is being visited.
    expression_depth: usize,
    /// How many queries, selects, tables and pipe operators have been visited.
    relations: usize,
    is_aggregate: &'a dyn Fn(&str) -> bool,
}

fn refuse_if(is_present: bool, clause: &str) -> ControlFlow<String> {
    if is_present {
        return ControlFlow::Break(format!(
            "{clause} is not supported; write the query without it"
        ));
    }
    ControlFlow::Continue(())
}

impl StatementChecker<'_> {
    fn count_relation(&mut self) -> ControlFlow<String> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            return ControlFlow::Break(format!(
                "the query has over {MAX_RELATIONS} selects and tables; \
                 use IN or VALUES for a list of values"
            ));
        }
        ControlFlow::Continue(())
    }

    fn check_function(&self, function: &Function) -> ControlFlow<String> {
        let name = function.name.to_string().replace('"', "").to_lowercase();
        let list = match &function.args {
            FunctionArguments::List(list) => Some(list),
            _ => None,
        };

        // These take a type as text, which has a recursive parser of its own.
        if matches!(name.as_str(), "arrow_cast" | "arrow_try_cast")
            && let Some(type_name) = list.and_then(|list| list.args.last())
        {
            let parts = type_name.to_string().matches('(').count();
            refuse_if(parts > MAX_NESTING, "A type with so many parts")?;
        }

        let has_two_lists = function.parameters != FunctionArguments::None;
        refuse_if(has_two_lists, "A second list of arguments")?;
        let takes_subquery = matches!(function.args, FunctionArguments::Subquery(_));
        refuse_if(takes_subquery, "A subquery as a function's arguments")?;

        let is_aggregate = (self.is_aggregate)(&name);
        let is_windowed = function.over.is_some();
        if !is_aggregate {
            let is_distinct = list.is_some_and(|list| list.duplicate_treatment.is_some());
            refuse_if(is_distinct, "DISTINCT outside an aggregate")?;
            refuse_if(function.filter.is_some(), "FILTER outside an aggregate")?;
        }
        if !is_aggregate || is_windowed {
            refuse_if(!function.within_group.is_empty(), "WITHIN GROUP here")?;
        }
        if !is_aggregate && !is_windowed {
            let clauses = list.map_or(&[][..], |list| &list.clauses);
            let treats_nulls =
                function.null_treatment.is_some() || clauses.iter().any(is_null_treatment);
            refuse_if(treats_nulls, "IGNORE NULLS or RESPECT NULLS here")?;
            refuse_if(!clauses.is_empty(), "A clause inside a plain function")?;
        }
        ControlFlow::Continue(())
    }
}

fn is_null_treatment(clause: &FunctionArgumentClause) -> bool {
    matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_))
}

fn is_wildcard_with_ilike(item: &SelectItem) -> bool {
    match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            options.opt_ilike.is_some()
        }
        _ => false,
    }
}

impl Visitor for StatementChecker<'_> {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<String> {
        if let Statement::Explain {
            query_plan,
            estimate,
            options,
            ..
        } = statement
        {
            let has_option = *query_plan || *estimate || options.is_some();
            refuse_if(has_option, "This option of EXPLAIN")?;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.count_relation()?;

        refuse_if(!query.locks.is_empty(), "FOR UPDATE or FOR SHARE")?;
        refuse_if(query.for_clause.is_some(), "FOR JSON or FOR XML")?;
        refuse_if(query.settings.is_some(), "SETTINGS")?;
        refuse_if(query.format_clause.is_some(), "FORMAT")?;

        for _ in &query.pipe_operators {
            self.count_relation()?;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        self.count_relation()?;

        refuse_if(select.prewhere.is_some(), "PREWHERE")?;
        refuse_if(!select.connect_by.is_empty(), "CONNECT BY")?;

        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        refuse_if(
            !modifiers.is_empty(),
            "WITH ROLLUP, WITH CUBE, WITH TOTALS or a trailing GROUPING SETS",
        )?;

        let has_exclude = select.exclude.is_some();
        refuse_if(has_exclude, "EXCLUDE after the list of columns")?;
        let has_ilike = select.projection.iter().any(is_wildcard_with_ilike);
        refuse_if(has_ilike, "ILIKE after *")?;
        let has_value_mode = select.value_table_mode.is_some();
        refuse_if(has_value_mode, "SELECT AS STRUCT or AS VALUE")?;
        refuse_if(select.select_modifiers.is_some(), "A modifier of SELECT")
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        self.count_relation()?;

        match table {
            // Every field is named, so that one which the parser gains has to be judged here.
            TableFactor::Table {
                name: _,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                let has_hint = !with_hints.is_empty() || !index_hints.is_empty();
                let has_settings = args.as_ref().is_some_and(|args| args.settings.is_some());
                let has_at = alias.as_ref().is_some_and(|alias| alias.at.is_some());

                refuse_if(sample.is_some(), "TABLESAMPLE")?;
                refuse_if(version.is_some(), "A version of a table, such as AS OF,")?;
                refuse_if(*with_ordinality, "WITH ORDINALITY")?;
                refuse_if(!partitions.is_empty(), "PARTITION")?;
                refuse_if(has_hint, "A hint on a table")?;
                refuse_if(json_path.is_some(), "A path into a table")?;
                refuse_if(has_settings, "SETTINGS")?;
                refuse_if(has_at, "AT after an alias")
            }
            TableFactor::Derived { sample, .. } => refuse_if(sample.is_some(), "TABLESAMPLE"),
            TableFactor::Function {
                with_ordinality, ..
            } => refuse_if(*with_ordinality, "WITH ORDINALITY"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        self.expression_depth += 1;
        if self.expression_depth > MAX_EXPRESSION_DEPTH {
            return ControlFlow::Break(format!(
                "an expression has over {MAX_EXPRESSION_DEPTH} terms or levels; \
                 use IN for a list of values"
            ));
        }

        match expression {
            Expr::Function(function) => self.check_function(function),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.expression_depth -= 1;
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    use super::*;

    fn is_too_deep(sql: &str) -> bool {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        fault_in_brackets(&tokens.unwrap()).is_some()
    }

    #[test]
    fn every_kind_of_bracket_counts_towards_the_limit() {
        for opening in ["(", "[", "[]", "array <"] {
            assert!(!is_too_deep(&opening.repeat(MAX_NESTING)), "{opening}");
            assert!(is_too_deep(&opening.repeat(MAX_NESTING + 1)), "{opening}");
        }
    }

    #[test]
    fn brackets_side_by_side_are_not_nested() {
        for term in [
            "(1), ",
            "a[1][2], ",
            "array<array<int>>, ",
            "a < b, ",
            "'(', ",
        ] {
            assert!(!is_too_deep(&term.repeat(2 * MAX_NESTING)), "{term}");
        }
    }
}
