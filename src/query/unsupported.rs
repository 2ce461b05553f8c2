//! Refuses SQL that the parser accepts and the planner would pass over, and SQL too large to plan safely.
//!
//! The parser knows many dialects. The planner fails on most of what it lacks, but ignores the clauses named here, and
//! an answer without one of them would look right.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, Query, Select,
    SelectItem, Statement, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Planning recurses through expressions, and through the tables and selects that are joined or united.
const MAX_DEPTH: usize = 1000;
const MAX_RELATIONS: usize = 1000;
/// Parsing recurses through brackets, and those of a type are not counted by the parser's own limit.
const MAX_NESTING: usize = 100;

/// To be asked before parsing.
pub(super) fn fault_in_brackets(tokens: &[TokenWithSpan]) -> Option<String> {
    let mut depth: usize = 0;
    let mut angle_brackets: usize = 0;
    let mut tokens = tokens
        .iter()
        .map(|spanned| &spanned.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .peekable();
    // Each pair in `int[][]` nests the type once more.
    let mut square_pairs = 0;

    while let Some(token) = tokens.next() {
        match (token, tokens.peek()) {
            (Token::RBracket, Some(Token::LBracket)) => {
                depth = depth.saturating_sub(1);
                square_pairs += 1;
            }
            (Token::RBracket, _) => {
                depth = depth.saturating_sub(1);
                square_pairs = 0;
            }
            (Token::LParen | Token::LBracket, _) => depth += 1,
            (Token::RParen, _) => depth = depth.saturating_sub(1),
            (Token::Word(word), Some(Token::Lt))
                if matches!(
                    word.keyword,
                    Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP
                ) =>
            {
                angle_brackets += 1;
            }
            (Token::Gt, _) => angle_brackets = angle_brackets.saturating_sub(1),
            (Token::ShiftRight, _) => angle_brackets = angle_brackets.saturating_sub(2),
            _ => {}
        }
        if depth + angle_brackets + square_pairs > MAX_NESTING {
            return Some(format!(
                "brackets are nested over {MAX_NESTING} deep; name the inner parts with WITH"
            ));
        }
    }
    None
}

/// What is wrong with the statement, if anything. `aggregates` says whether a function of that name is one.
pub(super) fn fault_in(statement: &Statement, aggregates: &dyn Fn(&str) -> bool) -> Option<String> {
    statement
        .visit(&mut Checker {
            depth: 0,
            relations: 0,
            aggregates,
        })
        .break_value()
}

struct Checker<'a> {
    depth: usize,
    relations: usize,
    aggregates: &'a dyn Fn(&str) -> bool,
}

/// Stops at the first clause that is present.
fn refuse<const N: usize>(clauses: [(&str, bool); N]) -> ControlFlow<String> {
    match clauses.into_iter().find(|(_, is_present)| *is_present) {
        Some((name, _)) => ControlFlow::Break(format!(
            "{name} is not supported; write the query without it"
        )),
        None => ControlFlow::Continue(()),
    }
}

impl Checker<'_> {
    fn count_relation(&mut self) -> ControlFlow<String> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            let fix = "use IN or VALUES for a list of values";
            return ControlFlow::Break(format!(
                "the query has over {MAX_RELATIONS} selects and tables; {fix}"
            ));
        }
        ControlFlow::Continue(())
    }

    fn check_function(&self, function: &Function) -> ControlFlow<String> {
        let (is_distinct, clauses) = match &function.args {
            FunctionArguments::List(list) => {
                (list.duplicate_treatment.is_some(), list.clauses.as_slice())
            }
            _ => (false, &[][..]),
        };
        let is_windowed = function.over.is_some();
        let name = function.name.to_string().replace('"', "").to_lowercase();
        let is_aggregate = (self.aggregates)(&name);
        let is_scalar = !is_aggregate && !is_windowed;
        let has_null_treatment = function.null_treatment.is_some()
            || clauses
                .iter()
                .any(|clause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        // These take a type as text, which has a parser of its own.
        let names_a_type = matches!(name.as_str(), "arrow_cast" | "arrow_try_cast");
        let last_argument = match &function.args {
            FunctionArguments::List(list) if names_a_type => {
                list.args.last().map(ToString::to_string)
            }
            _ => None,
        };
        refuse([
            (
                "A type with so many parts",
                last_argument.is_some_and(|text| text.matches('(').count() > MAX_NESTING),
            ),
            (
                "A second list of arguments",
                function.parameters != FunctionArguments::None,
            ),
            (
                "A subquery as a function's arguments",
                matches!(function.args, FunctionArguments::Subquery(_)),
            ),
            (
                "DISTINCT outside an aggregate",
                is_distinct && !is_aggregate,
            ),
            (
                "FILTER outside an aggregate",
                function.filter.is_some() && !is_aggregate,
            ),
            (
                "WITHIN GROUP here",
                !function.within_group.is_empty() && (is_windowed || !is_aggregate),
            ),
            (
                "IGNORE NULLS or RESPECT NULLS here",
                has_null_treatment && is_scalar,
            ),
            (
                "A clause inside a plain function",
                !clauses.is_empty() && is_scalar,
            ),
        ])
    }
}

impl Visitor for Checker<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.count_relation()?;
        refuse([
            ("FOR UPDATE or FOR SHARE", !query.locks.is_empty()),
            ("FOR JSON or FOR XML", query.for_clause.is_some()),
            ("SETTINGS", query.settings.is_some()),
            ("FORMAT", query.format_clause.is_some()),
        ])?;
        for _ in &query.pipe_operators {
            self.count_relation()?;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        self.count_relation()?;
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let has_ilike = |item: &SelectItem| match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                options.opt_ilike.is_some()
            }
            _ => false,
        };
        refuse([
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            (
                "WITH ROLLUP, WITH CUBE, WITH TOTALS or a trailing GROUPING SETS",
                !modifiers.is_empty(),
            ),
            (
                "EXCLUDE after the list of columns",
                select.exclude.is_some(),
            ),
            ("ILIKE after *", select.projection.iter().any(has_ilike)),
            (
                "SELECT AS STRUCT or AS VALUE",
                select.value_table_mode.is_some(),
            ),
            ("A modifier of SELECT", select.select_modifiers.is_some()),
        ])
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        self.count_relation()?;
        match table {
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
            } => refuse([
                ("TABLESAMPLE", sample.is_some()),
                ("A version of a table, such as AS OF,", version.is_some()),
                ("WITH ORDINALITY", *with_ordinality),
                ("PARTITION", !partitions.is_empty()),
                (
                    "A hint on a table",
                    !with_hints.is_empty() || !index_hints.is_empty(),
                ),
                ("A path into a table", json_path.is_some()),
                (
                    "SETTINGS",
                    args.as_ref().is_some_and(|args| args.settings.is_some()),
                ),
                (
                    "AT after an alias",
                    alias.as_ref().is_some_and(|alias| alias.at.is_some()),
                ),
            ]),
            TableFactor::Derived { sample, .. } => refuse([("TABLESAMPLE", sample.is_some())]),
            TableFactor::Function {
                with_ordinality, ..
            } => refuse([("WITH ORDINALITY", *with_ordinality)]),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let fix = "use IN for a list of values";
            return ControlFlow::Break(format!(
                "an expression has over {MAX_DEPTH} terms or levels; {fix}"
            ));
        }
        match expression {
            Expr::Function(function) => self.check_function(function),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<String> {
        match statement {
            Statement::Explain {
                query_plan,
                estimate,
                options,
                ..
            } => refuse([(
                "This option of EXPLAIN",
                *query_plan || *estimate || options.is_some(),
            )]),
            _ => ControlFlow::Continue(()),
        }
    }
}
