//! What a read-only transaction does not stop: statements that are no queries, `SELECT INTO`, and functions with
//! effects outside the transaction.
//!
//! The catalog says which functions may have effects. Each name in the statement is looked up there, as a
//! function, a view, a type and an operator.

use std::collections::{HashMap, HashSet};

use crate::{
    engine::Failure,
    lexer::{Kind, Token, single_statement},
    schema::fields,
};

/// Built-in and extension functions that are VOLATILE only because their result varies. `*` stands for any ending.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "random", "random_normal", "array_sample", "array_shuffle", "normal_rand", "gen_random_*", "uuidv4", "uuidv7",
    "uuid_generate_*", "clock_timestamp", "timeofday", "pg_sleep*", "current_query",
    "pg_relation_size", "pg_total_relation_size", "pg_table_size", "pg_indexes_size", "pg_database_size",
    "pg_tablespace_size", "pg_partition_tree", "pg_partition_ancestors", "pg_sequence_last_value", "pg_get_sequence_data",
    "pg_lock_status", "pg_blocking_pids", "pg_safe_snapshot_blocking_pids", "pg_prepared_xact", "pg_stat_get_*",
    "pg_stat_statements", "pg_stat_statements_info", "pg_buffercache_pages", "pg_is_in_recovery", "pg_is_wal_replay_paused",
    "pg_current_wal_*", "pg_last_wal_*", "pg_last_xact_replay_timestamp", "pg_last_committed_xact", "pg_xact_status",
    "pg_xact_commit_timestamp*", "txid_status", "pg_get_replication_slots", "pg_get_wal_replay_pause_state",
    "pg_get_shmem_allocations", "pg_get_wait_events", "pg_get_multixact_members", "pg_notification_queue_usage",
    "pg_jit_available", "pg_collation_actual_version", "pg_database_collation_actual_version", "lo_get",
];

/// Functions that run SQL which is given to them as text, although they are marked STABLE.
const RUNS_SQL: &str = "^(crosstab[234]?|connectby|xpath_table|(table|schema|database)_to_xml(_and_xmlschema)?)$";

/// For each of the names in `$1`, the functions with effects that it can lead to, and how.
pub(super) const LOOKUP: &str = r"
    WITH RECURSIVE views (name, namespace, view) AS (
        SELECT relname, relnamespace, oid FROM pg_catalog.pg_class WHERE relname = ANY ($1::name[]) AND relkind = 'v'
        UNION
        SELECT name, namespace, c.oid
        FROM views
        JOIN pg_catalog.pg_rewrite r ON r.ev_class = view
        JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
        JOIN pg_catalog.pg_class c ON c.tableoid = d.refclassid AND c.oid = d.refobjid AND c.relkind = 'v'
    ), types AS (
        SELECT typname, typnamespace, oid FROM pg_catalog.pg_type WHERE typname = ANY ($1::name[]) AND oid >= 16384
    ), trees (name, namespace, way, tree) AS (
        SELECT name, namespace, 'view', ev_action::text FROM views JOIN pg_catalog.pg_rewrite ON ev_class = view AND ev_type = '1'
        UNION ALL
        SELECT typname, typnamespace, 'type', conbin::text FROM types t JOIN pg_catalog.pg_constraint ON contypid = t.oid
    ), reached (name, namespace, way, function) AS (
        SELECT proname, pronamespace, CASE
                WHEN pronargs = 0 OR pronargs - pronargdefaults > 1 THEN 'call'
                WHEN (SELECT typtype IN ('c', 'd', 'p') FROM pg_catalog.pg_type WHERE oid = proargtypes[0]) THEN 'row'
                ELSE 'scalar' END, oid
        FROM pg_catalog.pg_proc
        WHERE proname = ANY ($1::name[]) AND prokind <> 'p' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
          AND NOT 'internal'::regtype = ANY (proargtypes::oid[])
        UNION ALL
        SELECT oprname, oprnamespace, 'operator', oprcode FROM pg_catalog.pg_operator WHERE oid >= 16384
        UNION ALL
        SELECT typname, typnamespace, 'type', castfunc FROM types t JOIN pg_catalog.pg_cast ON casttarget = t.oid
        UNION ALL
        SELECT name, namespace, way, m[1]::oid
        FROM trees, pg_catalog.regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') m
    )
    SELECT DISTINCT r.name, r.way, n.nspname, (n.nspname = ANY (pg_catalog.current_schemas(true)))::int, p.proname, f.nspname,
           (f.nspname = 'pg_catalog' OR p.prolang = (SELECT oid FROM pg_catalog.pg_language WHERE lanname = 'c'))::int, p.provolatile
    FROM reached r
    LEFT JOIN pg_catalog.pg_aggregate a ON a.aggfnoid = r.function
    JOIN pg_catalog.pg_proc p ON p.oid = ANY (ARRAY[r.function, a.aggtransfn, a.aggfinalfn, a.aggmtransfn, a.aggminvtransfn, a.aggmfinalfn]::oid[])
    JOIN pg_catalog.pg_namespace n ON n.oid = r.namespace
    JOIN pg_catalog.pg_namespace f ON f.oid = p.pronamespace
    WHERE p.provolatile = 'v' OR p.proname ~ $2";

const QUERIES: &[&str] = &["select", "with", "values", "table"];
/// Names are cut to this many bytes.
const NAME_BYTES: usize = 63;
const MAX_NAMES_KEPT: usize = 20_000;

/// The statement in `tokens`, if it is of a kind that only reads.
pub(super) fn check_statement<'t, 'a>(tokens: &'t [Token<'a>]) -> Result<&'t [Token<'a>], Failure> {
    let statement = single_statement(tokens)?;
    let mut query = statement;
    match statement {
        [first, ..] if first.is("show") => return Ok(&[]),
        [first, rest @ ..] if first.is("explain") => query = after_explain_options(rest),
        _ => {}
    }
    match query.iter().find(|token| !token.is("(")) {
        Some(first) if !first.is_any(QUERIES) => {
            return Err(Failure::refused(mcp_ferrule::excerpt(&first.text.to_uppercase())));
        }
        _ => {}
    }
    // The transaction refuses the others too, but with `EXPLAIN` not always.
    for (index, token) in statement.iter().enumerate() {
        let next = statement.get(index + 1);
        if token.is("into") {
            return Err(Failure::refused("INTO, which writes"));
        } else if token.is("for") && next.is_some_and(|next| next.is_any(&["update", "share", "no", "key"])) {
            return Err(Failure::refused("FOR UPDATE or FOR SHARE, which locks rows"));
        } else if token.is("delete")
            && next.is_some_and(|next| next.is("from"))
            && index > 0
            && statement[index - 1].is_any(&["(", ")"])
        {
            return Err(Failure::refused("DELETE"));
        }
    }
    Ok(statement)
}

fn after_explain_options<'t, 'a>(rest: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match rest {
        [open, first, ..] if open.is("(") && !first.is("(") && !first.is_any(QUERIES) => {
            rest.iter().position(|token| token.is(")")).map_or(rest, |close| &rest[close + 1..])
        }
        [word, rest @ ..] if word.is_any(&["analyze", "analyse", "verbose"]) => {
            &rest[usize::from(rest.first().is_some_and(|next| next.is("verbose")))..]
        }
        _ => rest,
    }
}

fn name_of<'t>(token: &'t Token) -> &'t str {
    &token.text[..token.text.floor_char_boundary(NAME_BYTES)]
}

/// A function with effects, and how a name leads to it.
struct Hazard {
    way: String,
    schema: String,
    is_on_path: bool,
    function: String,
    is_volatile: bool,
}

/// What the catalog has said of names. It holds for as long as no transaction on the server has ended.
#[derive(Default)]
pub(crate) struct Hazards {
    snapshot: String,
    by_name: HashMap<String, Vec<Hazard>>,
    operators: Vec<(String, Hazard)>,
}

impl Hazards {
    pub fn cover(&self, statement: &[Token], snapshot: &str) -> bool {
        self.snapshot == snapshot
            && statement.iter().all(|token| !token.is_identifier() || self.by_name.contains_key(name_of(token)))
    }

    /// The parameters of [`LOOKUP`].
    pub fn lookup_parameters(statement: &[Token]) -> [String; 2] {
        let names: HashSet<_> = statement.iter().filter(|token| token.is_identifier()).map(name_of).collect();
        let quoted: Vec<_> =
            names.iter().map(|name| format!("\"{}\"", name.replace('\\', r"\\").replace('"', "\\\""))).collect();
        [format!("{{{}}}", quoted.join(",")), RUNS_SQL.to_owned()]
    }

    /// Takes in the rows of [`LOOKUP`].
    pub fn learn(&mut self, statement: &[Token], snapshot: String, rows: Vec<Vec<String>>, allowed: &[String]) {
        if self.snapshot != snapshot || self.by_name.len() > MAX_NAMES_KEPT {
            *self = Hazards { snapshot, ..Hazards::default() };
        }
        self.operators.clear();
        self.by_name.extend(
            statement.iter().filter(|token| token.is_identifier()).map(|token| (name_of(token).to_owned(), Vec::new())),
        );
        for [name, way, schema, is_on_path, function, function_schema, is_built_in, volatility] in fields(rows) {
            let is_like = |pattern: &&str| {
                pattern.strip_suffix('*').map_or(function == *pattern, |start| function.starts_with(start))
            };
            let is_allowed = |name: &String| *name == function || *name == format!("{function_schema}.{function}");
            if (is_built_in == "1" && HARMLESS.iter().any(is_like)) || allowed.iter().any(is_allowed) {
                continue;
            }
            let hazard =
                Hazard { way, schema, is_on_path: is_on_path == "1", function, is_volatile: volatility == "v" };
            match hazard.way.as_str() {
                "operator" => self.operators.push((name, hazard)),
                _ => self.by_name.entry(name).or_default().push(hazard),
            }
        }
    }

    /// `statement` must be covered.
    pub fn check(&self, statement: &[Token]) -> Result<(), Failure> {
        let refuse = |hazard: &Hazard, through: String, token: &Token| {
            let why = if hazard.is_volatile {
                "is VOLATILE, so it may have effects"
            } else {
                "runs SQL that cannot be checked"
            };
            Err(Failure {
                position: Some(token.span.start),
                ..Failure::refused_function(&hazard.function, &through, why)
            })
        };
        for (index, token) in statement.iter().enumerate() {
            let (before, after) = (&statement[..index], &statement[index + 1..]);
            if token.kind == Kind::Symbol {
                let starts_here = |operator: &str| {
                    operator
                        .chars()
                        .enumerate()
                        .all(|(at, c)| statement.get(index + at).is_some_and(|it| it.is(c.encode_utf8(&mut [0; 4]))))
                };
                if let Some((operator, hazard)) = self.operators.iter().find(|(operator, _)| starts_here(operator)) {
                    return refuse(hazard, format!("the operator {operator}"), token);
                }
            }
            let hazards = self.by_name.get(name_of(token)).filter(|_| token.is_identifier());
            let owner = if let [.., owner, dot] = before { dot.is(".").then_some(owner) } else { None };
            let is_called = after.first().is_some_and(|next| next.is("("));
            for hazard in hazards.into_iter().flatten() {
                let is_in_reach = owner.map_or(hazard.is_on_path, |owner| name_of(owner) == hazard.schema);
                // `x.f` calls `f(x)` if `x` has no such column.
                let as_attribute = owner.filter(|_| hazard.is_on_path && !is_called);
                match hazard.way.as_str() {
                    "view" | "type" if is_in_reach => {
                        return refuse(hazard, format!("the {} {}", hazard.way, token.text), token);
                    }
                    "call" | "row" | "scalar" if is_in_reach && is_called => {
                        return refuse(hazard, String::new(), token);
                    }
                    "row" | "scalar"
                        if as_attribute.is_some_and(|owner| hazard.way == "row" || may_be_scalar(owner, statement)) =>
                    {
                        return refuse(
                            hazard,
                            "attribute notation (if this is a column, leave out what is before the dot)".into(),
                            token,
                        );
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Whether `owner` may stand for a single value and not a row: an expression, or a function in FROM or its alias.
fn may_be_scalar(owner: &Token, statement: &[Token]) -> bool {
    const BARE_FUNCTIONS: &[&str] =
        &["user", "current_user", "session_user", "system_user", "current_role", "current_schema", "current_catalog"];
    let ends_function = |token: &Token| token.is(")") || token.is_any(BARE_FUNCTIONS);
    let mut places =
        statement.iter().enumerate().filter(|(_, token)| token.is_identifier() && name_of(token) == name_of(owner));
    !owner.is_identifier()
        || places.any(|(index, token)| {
            let is_alias = match &statement[..index] {
                [.., function, word] if word.is("as") => ends_function(function),
                [.., function] => ends_function(function),
                [] => false,
            };
            is_alias
                || BARE_FUNCTIONS.contains(&&*token.text)
                || statement.get(index + 1).is_some_and(|next| next.is("("))
        })
}
