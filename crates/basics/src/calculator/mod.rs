//! Arithmetic: exact on fractions, and otherwise in floating point, showing only the digits that are sure.

mod estimate;
mod number;
mod parser;
mod print;

use mcp_ferrule::prelude::*;

/// A value, or what to write instead.
type Outcome<T> = Result<T, String>;

const MAX_EXPRESSION_CHARS: usize = 2000;

/// Work out arithmetic exactly: + - * / ^ mod !, sqrt, abs, round, floor, ceil, exp, ln, log10, log2, sin, cos,
/// tan (radians), pi, e. Use it instead of calculating in your head. It cannot run code or solve equations.
#[tool(read_only, closed_world, timeout_secs = 3)]
pub fn calculator(
    /// For example `(2 + 3) * sqrt(16)` or `sin(pi/2)`
    expression: String,
) -> ToolResult<String> {
    if expression.trim().is_empty() || expression.chars().count() > MAX_EXPRESSION_CHARS {
        return Err(
            format!("Give an expression of 1 to {MAX_EXPRESSION_CHARS} characters, such as 2 * (3 + 4).").into()
        );
    }
    Ok(print::number(&parser::evaluate(&expression)?)?)
}
