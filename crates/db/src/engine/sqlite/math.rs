//! SQLite's standard math functions. The bundled build leaves them out, and `cargo install` offers no way to turn
//! them on, but models write `floor`, `sqrt` and `pow` all the time.

use rusqlite::{
    Connection, Result,
    functions::{Context, FunctionFlags},
    types::{Value, ValueRef},
};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const LOGARITHMS: [(&str, Unary); 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];

#[rustfmt::skip]
const UNARY: [(&str, Unary); 16] = [
    ("sqrt", f64::sqrt), ("exp", f64::exp), ("degrees", f64::to_degrees), ("radians", f64::to_radians),
    ("sin", f64::sin), ("cos", f64::cos), ("tan", f64::tan), ("asin", f64::asin), ("acos", f64::acos), ("atan", f64::atan),
    ("sinh", f64::sinh), ("cosh", f64::cosh), ("tanh", f64::tanh),
    ("asinh", f64::asinh), ("acosh", f64::acosh), ("atanh", f64::atanh),
];

const BINARY: [(&str, Binary); 5] = [
    ("pow", f64::powf),
    ("power", f64::powf),
    ("atan2", f64::atan2),
    ("mod", |a, b| a % b),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
];

/// NaN, which SQLite turns into NULL, for an argument that is no number.
fn number(call: &Context, index: usize) -> f64 {
    match call.get_raw(index) {
        ValueRef::Integer(integer) => integer as f64,
        ValueRef::Real(real) => real,
        value => value
            .as_str()
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .filter(|real: &f64| real.is_finite())
            .unwrap_or(f64::NAN),
    }
}

pub(super) fn register(connection: &mut Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        connection.create_scalar_function(name, 1, flags, move |call| {
            let integer = call.get_raw(0).as_i64().ok().or_else(|| call.get_raw(0).as_str().ok()?.trim().parse().ok());
            Ok(integer.map_or_else(|| Value::Real(round(number(call, 0))), Value::Integer))
        })?;
    }
    for (name, log) in LOGARITHMS {
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(Some(number(call, 0)).filter(|x| *x > 0.0).map(log))
        })?;
    }
    for (name, function) in UNARY {
        connection.create_scalar_function(name, 1, flags, move |call| Ok(function(number(call, 0))))?;
    }
    for (name, function) in BINARY {
        connection.create_scalar_function(name, 2, flags, move |call| {
            let (a, b) = (number(call, 0), number(call, 1));
            Ok((!a.is_nan() && !b.is_nan()).then(|| function(a, b)))
        })?;
    }
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}
