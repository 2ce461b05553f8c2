//! Refuses SQL that the parser accepts and the planner would pass over, and SQL too large to plan safely.
//!
//! The parser knows many dialects. The planner fails on most of what it lacks, but ignores the clauses named here, and
//! an answer without one of them would look right.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, Query, Select, SelectItem, Statement,
    TableFactor, Visit, Visitor,
};

/// Planning recurses through expressions, and through the tables and selects that are joined or united.
const MAX_DEPTH: usize = 1000;
const MAX_RELATIONS: usize = 1000;

/// What is wrong with the statement, if anything. `aggregates` says whether a function of that name is one.
pub(super) fn fault_in(statement: &Statement, aggregates: &dyn Fn(&str) -> bool) -> Option<String> {
    statement.visit(&mut Checker { depth: 0, relations: 0, aggregates }).break_value()
}

struct Checker<'a> {
    depth: usize,
    relations: usize,
    aggregates: &'a dyn Fn(&str) -> bool,
}

/// Stops at the first clause that is present.
fn refuse<const N: usize>(clauses: [(&str, bool); N]) -> ControlFlow<String> {
    match clauses.into_iter().find(|(_, is_present)| *is_present) {
        Some((name, _)) => ControlFlow::Break(format!("{name} is not supported; write the query without it")),
        None => ControlFlow::Continue(()),
    }
}

impl Checker<'_> {
    fn count_relation(&mut self) -> ControlFlow<String> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            let fix = "use IN or VALUES for a list of values";
            return ControlFlow::Break(format!("the query has over {MAX_RELATIONS} selects and tables; {fix}"));
        }
        ControlFlow::Continue(())
    }

    fn check_function(&self, function: &Function) -> ControlFlow<String> {
        let (is_distinct, clauses) = match &function.args {
            FunctionArguments::List(list) => (list.duplicate_treatment.is_some(), list.clauses.as_slice()),
            _ => (false, &[][..]),
        };
        let is_windowed = function.over.is_some();
        let is_aggregate = (self.aggregates)(&function.name.to_string().replace('"', "").to_lowercase());
        let is_scalar = !is_aggregate && !is_windowed;
        let has_null_treatment = function.null_treatment.is_some()
            || clauses.iter().any(|clause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        refuse([
            ("A second list of arguments", function.parameters != FunctionArguments::None),
            ("A subquery as a function's arguments", matches!(function.args, FunctionArguments::Subquery(_))),
            ("DISTINCT outside an aggregate", is_distinct && !is_aggregate),
            ("FILTER outside an aggregate", function.filter.is_some() && !is_aggregate),
            ("WITHIN GROUP here", !function.within_group.is_empty() && (is_windowed || !is_aggregate)),
            ("IGNORE NULLS or RESPECT NULLS here", has_null_treatment && is_scalar),
            ("A clause inside a plain function", !clauses.is_empty() && is_scalar),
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
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        let has_ilike = |item: &SelectItem| match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_ilike.is_some(),
            _ => false,
        };
        refuse([
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("WITH ROLLUP, WITH CUBE, WITH TOTALS or a trailing GROUPING SETS", !modifiers.is_empty()),
            ("EXCLUDE after the list of columns", select.exclude.is_some()),
            ("ILIKE after *", select.projection.iter().any(has_ilike)),
            ("SELECT AS STRUCT or AS VALUE", select.value_table_mode.is_some()),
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
                ("A hint on a table", !with_hints.is_empty() || !index_hints.is_empty()),
                ("A path into a table", json_path.is_some()),
                ("SETTINGS", args.as_ref().is_some_and(|args| args.settings.is_some())),
                ("AT after an alias", alias.as_ref().is_some_and(|alias| alias.at.is_some())),
            ]),
            TableFactor::Derived { sample, .. } => refuse([("TABLESAMPLE", sample.is_some())]),
            TableFactor::Function { with_ordinality, .. } => refuse([("WITH ORDINALITY", *with_ordinality)]),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let fix = "use IN for a list of values";
            return ControlFlow::Break(format!("an expression has over {MAX_DEPTH} terms or levels; {fix}"));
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
            Statement::Explain { query_plan, estimate, options, .. } => {
                refuse([("This option of EXPLAIN", *query_plan || *estimate || options.is_some())])
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
