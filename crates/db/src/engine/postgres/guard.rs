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
    "pg_control_*", "pg_get_backend_memory_contexts", "pg_show_replication_origin_status", "pg_get_aios",
    "pg_get_shmem_allocations_numa", "pg_get_loaded_modules", "pg_buffercache_summary", "pg_buffercache_usage_counts",
    "pgstattuple", "pgstattuple_approx", "pgstatindex", "pgstatginindex", "pgstathashindex", "pg_relpages",
];

/// Functions that run SQL which is given to them as text, although they are marked STABLE.
const RUNS_SQL: &str = "^(crosstab[234]?|connectby|xpath_table|(table|schema|database)_to_xml(_and_xmlschema)?)$";

/// These are marked STABLE too, but use up a transaction ID.
const TAKES_TRANSACTION_ID: [&str; 2] = ["txid_current", "pg_current_xact_id"];

/// For each of the names in `$1`, the functions with effects that it can lead to, and how.
///
/// Making a value checks every domain inside it. `pg_depend` leads from a type to its base, element or subtype.
pub(super) const LOOKUP: &str = r"
    WITH RECURSIVE views (name, namespace, view) AS (
        SELECT relname, relnamespace, oid FROM pg_catalog.pg_class WHERE relname = ANY ($1::name[]) AND relkind = 'v'
        UNION
        SELECT name, namespace, c.oid
        FROM views
        JOIN pg_catalog.pg_rewrite r ON r.ev_class = view
        JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
        JOIN pg_catalog.pg_class c ON c.tableoid = d.refclassid AND c.oid = d.refobjid AND c.relkind = 'v'
    ), functions (name, namespace, way, function, arguments) AS (
        SELECT proname, pronamespace, CASE WHEN pronargs = 0 OR pronargs - pronargdefaults > 1 THEN 'call' ELSE 'unary' END,
               oid, proargtypes::oid[]
        FROM pg_catalog.pg_proc
        WHERE proname = ANY ($1::name[]) AND prokind <> 'p' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
          AND NOT 'internal'::regtype = ANY (proargtypes::oid[])
    ), types (name, namespace, way, type) AS (
        SELECT typname, typnamespace,
               CASE WHEN (SELECT relkind <> 'c' FROM pg_catalog.pg_class WHERE oid = typrelid) THEN 'row type' ELSE 'type' END, oid
        FROM pg_catalog.pg_type WHERE typname = ANY ($1::name[]) AND oid >= 16384
        UNION
        SELECT name, namespace, way, type FROM functions, pg_catalog.unnest(arguments) type WHERE type >= 16384
        UNION
        SELECT name, namespace, 'view', refobjid
        FROM views
        JOIN pg_catalog.pg_rewrite r ON r.ev_class = view
        JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = 'pg_catalog.pg_type'::regclass
        UNION
        SELECT name, namespace, way, part
        FROM types JOIN pg_catalog.pg_type t ON t.oid = type, LATERAL (
            SELECT refobjid FROM pg_catalog.pg_depend WHERE classid = t.tableoid AND objid = t.oid AND refclassid = t.tableoid
            UNION ALL
            SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid
            UNION ALL
            SELECT refobjid FROM pg_catalog.pg_constraint c
            JOIN pg_catalog.pg_depend ON classid = c.tableoid AND objid = c.oid AND refclassid = t.tableoid WHERE contypid = t.oid
        ) parts (part)
        WHERE part >= 16384
    ), trees (name, namespace, way, tree) AS (
        SELECT name, namespace, 'view', ev_action::text FROM views JOIN pg_catalog.pg_rewrite ON ev_class = view AND ev_type = '1'
        UNION ALL
        SELECT name, namespace, way, conbin::text FROM types JOIN pg_catalog.pg_constraint ON contypid = type
    ), reached (name, namespace, way, function) AS (
        SELECT name, namespace, way, function FROM functions
        UNION ALL
        SELECT oprname, oprnamespace, 'operator', oprcode FROM pg_catalog.pg_operator WHERE oid >= 16384
        UNION ALL
        SELECT name, namespace, way, castfunc FROM types JOIN pg_catalog.pg_cast ON casttarget = type WHERE way IN ('type', 'row type')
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
        [format!("{{{}}}", quoted.join(",")), format!("{RUNS_SQL}|^({})$", TAKES_TRANSACTION_ID.join("|"))]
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
            } else if TAKES_TRANSACTION_ID.contains(&&*hazard.function) {
                "uses up a transaction ID"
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
                // `x.f` calls `f(x)`, or casts to `f`, if `x` has no such column. Only the server can tell what `x` is.
                let may_be_attribute = owner.is_some() && hazard.is_on_path && !is_called;
                let is_named = match hazard.way.as_str() {
                    "view" => may_be_relation(before),
                    "type" => !is_label(before, after),
                    "row type" => !is_label(before, after) && !is_surely_relation(before, after),
                    _ => is_called,
                };
                if is_in_reach && is_named {
                    let through = match hazard.way.as_str() {
                        "call" | "unary" if hazard.function == name_of(token) => String::new(),
                        "call" | "unary" => format!("the function {}", token.text),
                        way => format!("the {way} {}", token.text),
                    };
                    return refuse(hazard, through, token);
                } else if may_be_attribute && matches!(hazard.way.as_str(), "unary" | "type") {
                    let through = format!(
                        "attribute notation (if {0} is a column, leave out what is before the dot, or rename it in a \
                         subquery: SELECT {0} AS other_name FROM …)",
                        token.text
                    );
                    return refuse(hazard, through, token);
                }
            }
        }
        Ok(())
    }
}

/// Whether the name that comes after `before` stands where a table can.
fn may_be_relation(before: &[Token]) -> bool {
    before.last().is_some_and(|last| last.is_any(&["from", "join", "only", "table", "update", "using", ",", "(", "."]))
}

/// Whether the name between these is the label of a result column. In a cast, neither `,` nor `FROM` can follow.
fn is_label(before: &[Token], after: &[Token]) -> bool {
    before.last().is_some_and(|last| last.is("as")) && after.first().is_none_or(|next| next.is_any(&[",", "from"]))
}

/// Whether the name between these means a table, and not the type of its rows.
fn is_surely_relation(mut before: &[Token], after: &[Token]) -> bool {
    while let [rest @ .., _, dot] = before
        && dot.is(".")
    {
        before = rest;
    }
    match after {
        [next, ..] if next.is(".") => true,
        // `name 'text'`, `name U&'text'` and `name('text')` are casts.
        [next, ..] if next.kind == Kind::Literal || next.is("(") => false,
        [_, next, ..] if next.is("&") => false,
        _ => before.last().is_some_and(|last| last.is_any(&["from", "join", "only", "table", ",", "("])),
    }
}
