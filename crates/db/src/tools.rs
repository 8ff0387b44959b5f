//! The tools, as a model sees them.

use mcp_ferrule::{ToolDef, prelude::*};

use crate::{Database, advice, rows::Table, schema};

/// The longest statement that is accepted.
const MAX_SQL_BYTES: usize = 1 << 20;

/// Adds the tools for `database` to `server`.
pub fn mount(server: Server, database: Database) -> Server {
    let description = format!(
        "Run one read-only {} statement. Returns CSV with a header, up to {} rows; NULL is bare, and the text \"NULL\" \
         is quoted. Aggregate in SQL instead of fetching many rows. Not for writes, which are refused. If you do not \
         know the schema, call list_tables first.",
        database.dialect(),
        database.settings.max_rows,
    );
    let tools: [ToolDef; 3] = [list_tables(), describe_table(), query().description(description)];
    tools.into_iter().fold(server.state(database), |server, tool| server.tool(tool.read_only().closed_world()))
}

/// List tables and views with their columns, types, primary keys (PK) and foreign keys (->). Call this first.
/// A large database gives names only: narrow it with `pattern`.
#[tool]
async fn list_tables(
    database: State<Database>,
    schema: Option<String>,
    /// Part of a table name; % is a wildcard
    pattern: Option<String>,
    /// From the previous page
    cursor: Option<String>,
) -> ToolResult<String> {
    let [schema, pattern, cursor] =
        [&schema, &pattern, &cursor].map(|text| text.as_deref().filter(|text| !text.is_empty()));
    Ok(schema::list_tables(&database, schema, pattern, cursor).await?)
}

/// Show one table in full: columns, defaults, keys, indexes and size. Not needed if list_tables has shown enough.
#[tool]
async fn describe_table(database: State<Database>, table: String, schema: Option<String>) -> ToolResult<String> {
    Ok(schema::describe_table(&database, schema.as_deref().filter(|schema| !schema.is_empty()), &table).await?)
}

#[tool]
async fn query(database: State<Database>, sql: String) -> ToolResult<String> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(format!("The statement is over the limit of {MAX_SQL_BYTES} bytes; shorten it.").into());
    }
    // An engine would take it for the end, and run only what comes before.
    if sql.contains('\0') {
        return Err("The statement has a NUL character; remove it.".into());
    }
    match database.engine.query(&sql, Table::new(database.dialect(), &database.settings)).await {
        Ok(table) => Ok(table.finish()),
        Err(failure) => Err(Box::pin(advice::explain(&database, &sql, failure)).await.into()),
    }
}
