//! Adds to an engine's error what a model needs to correct its SQL.

use mcp_ferrule::nearest;

use crate::{
    Database, Dialect,
    engine::{Failure, Missing},
    schema::TableName,
};

const MAX_TABLES_SEARCHED: usize = 20;
const MAX_NAMES_LISTED: usize = 40;

pub(crate) async fn explain(database: &Database, sql: &str, failure: Failure) -> String {
    let mut text = failure.message;
    if let Some((before, after)) = failure.position.and_then(|at| sql.split_at_checked(at)) {
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let place: String = after.chars().take_while(|c| *c != '\n').take(40).collect();
        text += &format!("\nAt line {line}, column {column}: {place}");
    }
    // Models write the SQL of other engines for it.
    if database.dialect() == Dialect::Sqlite && ["no such function", "syntax error"].iter().any(|it| text.contains(it))
    {
        text += "\nThis is SQLite: use LIMIT, strftime() for parts of dates, || to join text, and list_tables for the schema.";
    }
    // If the catalog cannot be read either, the engine's own message still stands.
    if let Some(missing) = failure.missing
        && let Ok(advice) = similar_names(database, sql, missing).await
    {
        text = format!("{text}\n{advice}");
    }
    text
}

/// The last part of a name such as `s."Name"`, without quotes.
fn bare(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name).trim_matches(['"', '`', '\'', '[', ']'])
}

pub(crate) fn similar_tables(wrong: &str, tables: &[TableName], dialect: Dialect) -> String {
    let close = nearest(bare(wrong), tables.iter().map(|table| table.name.as_str()));
    let named = |name: &&str| {
        tables.iter().filter(|table| table.name == *name).map(|table| table.written(dialect)).collect::<Vec<_>>()
    };
    match close.iter().flat_map(named).take(5).collect::<Vec<_>>() {
        names if !names.is_empty() => format!("Did you mean {}?", names.join(" or ")),
        _ if (1..=MAX_NAMES_LISTED).contains(&tables.len()) => {
            format!(
                "The tables are: {}.",
                tables.iter().map(|table| table.written(dialect)).collect::<Vec<_>>().join(", ")
            )
        }
        _ => "Call list_tables to see the names.".to_owned(),
    }
}

async fn similar_names(database: &Database, sql: &str, missing: Missing) -> Result<String, Failure> {
    let (tables, dialect) = (database.tables(None).await?, database.dialect());
    let wrong = match &missing {
        Missing::Table(name) => return Ok(similar_tables(name, &tables, dialect)),
        Missing::Column(name) => bare(name),
    };
    let sql = sql.to_lowercase();
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_mentioned = |table: &&TableName| {
        let stands_alone = |(at, name): (usize, &str)| {
            !sql[..at].ends_with(is_in_word) && !sql[at + name.len()..].starts_with(is_in_word)
        };
        sql.match_indices(&table.name.to_lowercase()).any(stands_alone)
    };
    let mentioned: Vec<_> = tables.iter().filter(is_mentioned).take(MAX_TABLES_SEARCHED).collect();
    let shapes = database.shapes(&mentioned).await?;
    let columns: Vec<_> = mentioned
        .iter()
        .flat_map(|table| shapes[&table.id].columns.iter().map(move |column| (*table, column.name.as_str())))
        .collect();
    let written = |(table, column): &(&TableName, &str)| match mentioned.len() {
        1 => dialect.quote(column).into_owned(),
        _ => format!("{}.{}", table.written(dialect), dialect.quote(column)),
    };
    let close = nearest(wrong, columns.iter().map(|(_, name)| *name));
    let close: Vec<_> =
        close.iter().flat_map(|name| columns.iter().filter(move |(_, column)| column == name)).map(written).collect();
    Ok(if !close.is_empty() {
        format!("Did you mean {}?", close.join(" or "))
    } else if (1..=MAX_NAMES_LISTED).contains(&columns.len()) {
        format!("The columns are: {}.", columns.iter().map(written).collect::<Vec<_>>().join(", "))
    } else {
        "Call describe_table to see the columns.".to_owned()
    })
}
