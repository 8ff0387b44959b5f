//! Between PostgreSQL's types and SQLite's values, which are the form that both engines share.

use bytes::BytesMut;
use rusqlite::types::Value;
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::explained;
use crate::engine::{Fallible, Refused};

#[derive(Debug)]
pub(super) struct Parameter<'a>(&'a Value);

pub(super) fn parameter(value: &Value) -> (Parameter<'_>, Type) {
    let kind = match value {
        Value::Integer(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Blob(_) => Type::BYTEA,
        Value::Text(_) | Value::Null => Type::TEXT,
    };
    (Parameter(value), kind)
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.0 {
            Value::Null => Ok(IsNull::Yes),
            Value::Integer(number) => number.to_sql(kind, out),
            Value::Real(number) => number.to_sql(kind, out),
            Value::Blob(bytes) => bytes.to_sql(kind, out),
            // PostgreSQL's text cannot hold NUL, and so gets the symbol for it.
            Value::Text(text) => text.replace('\0', "\u{2400}").to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) fn of_row(row: &Row) -> Fallible<Vec<Value>> {
    let mut values = Vec::with_capacity(row.len());
    for (place, column) in row.columns().iter().enumerate() {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(place).map(Value::from),
            Type::INT4 => row.try_get::<_, Option<i32>>(place).map(Value::from),
            Type::TEXT => row.try_get::<_, Option<String>>(place).map(Value::from),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(place).map(Value::from),
            ref other => {
                let name = column.name();
                return Err(
                    Refused(format!("the column {name} has the type {other}, which Ferrule never gave it")).into()
                );
            }
        };
        values.push(value.map_err(explained)?);
    }
    Ok(values)
}
