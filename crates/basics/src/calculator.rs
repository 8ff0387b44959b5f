//! Arithmetic, by fend.

use std::time::{Duration, Instant};

use mcp_ferrule::prelude::*;

const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_EXPRESSION_CHARS: usize = 2000;
const MAX_RESULT_BYTES: usize = 10_000;
/// fend recurses once or more for each character of the worst expressions.
const STACK_BYTES: usize = 128 << 20;

struct Deadline(Instant);

impl fend_core::Interrupt for Deadline {
    fn should_interrupt(&self) -> bool {
        Instant::now() > self.0
    }
}

/// Work out arithmetic exactly: + - * / ^ mod !, sqrt, abs, round, floor, ceil, exp, ln, log10, log2, sin, cos,
/// tan (radians), pi, e. Use it instead of calculating in your head. It cannot run code or solve equations.
#[tool(read_only, closed_world, timeout_secs = 3)]
pub fn calculator(
    /// For example `(2 + 3) * sqrt(16)` or `sin(pi/2)`
    expression: String,
) -> ToolResult<String> {
    check(&expression)?;
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || calculate(&expression))?;
    Ok(worker.join().map_err(|_| "The expression could not be worked out; simplify it.")??)
}

/// Keeps out the parts of fend that are a programming language, and what it would silently misread.
fn check(expression: &str) -> Result<(), String> {
    if expression.trim().is_empty() || expression.chars().count() > MAX_EXPRESSION_CHARS {
        return Err(format!("Give an expression of 1 to {MAX_EXPRESSION_CHARS} characters, such as 2 * (3 + 4)."));
    }
    if expression.contains(',') {
        return Err("Leave commas out: write 1000.5 for numbers, and give each function one argument, as in \
                    2^10, ln(8)/ln(2) or round(x*100)/100."
            .into());
    }
    if expression.contains("//") {
        return Err("For whole-number division write floor(a / b).".into());
    }
    match expression
        .chars()
        .find(|c| !(c.is_ascii_alphanumeric() || c.is_whitespace() || "+-*/^%!().×÷−π√°²³".contains(*c)))
    {
        Some(c) => Err(format!("{c:?} is not arithmetic. Use numbers, + - * / ^ ( ) and functions such as sqrt(2).")),
        None => Ok(()),
    }
}

fn calculate(expression: &str) -> Result<String, String> {
    let deadline = Deadline(Instant::now() + TIME_LIMIT);
    let evaluate =
        |input: &str| match fend_core::evaluate_with_interrupt(input, &mut fend_core::Context::new(), &deadline) {
            Ok(result) => Ok(result.get_main_result().to_owned()),
            Err(_) if Instant::now() > deadline.0 => {
                Err(format!("That takes more than {TIME_LIMIT:?} to work out; use smaller numbers."))
            }
            Err(why) => Err(format!("Cannot work that out: {why}.")),
        };
    let mut result = evaluate(expression)?;
    // fend rounds to ten decimal places, which makes 0 of a small result.
    if result.starts_with("approx. 0.0") || result.starts_with("approx. -0.0") || result == "approx. 0" {
        result = evaluate(&format!("({expression}) to 10 sf")).unwrap_or(result);
    }
    if result.len() > MAX_RESULT_BYTES {
        return Err(format!("The result has {} digits, which is too many to show; take its log10.", result.len()));
    }
    Ok(result)
}
