//! An expression is worked out in bounded time, and what is printed reads back as the same number.
#![no_main]

#[path = "../../../crates/basics/src/calculator/estimate.rs"]
mod estimate;
#[path = "../../../crates/basics/src/calculator/number.rs"]
mod number;
#[path = "../../../crates/basics/src/calculator/parser.rs"]
mod parser;
#[path = "../../../crates/basics/src/calculator/print.rs"]
mod print;

use num_rational::BigRational;
use num_traits::Signed;

use crate::number::{Number, fraction};

type Outcome<T> = Result<T, String>;

const MAX_EXPRESSION_CHARS: usize = 2000;

libfuzzer_sys::fuzz_target!(|expression: &str| {
    if expression.chars().count() > MAX_EXPRESSION_CHARS {
        return;
    }
    let Ok(number) = parser::evaluate(expression) else { return };
    let Ok(printed) = print::number(&number) else { return };
    let digits = printed.strip_prefix("approx. ");
    // The longest and the smallest numbers cannot be read exactly.
    let Ok(Number::Exact(read)) = parser::evaluate(digits.unwrap_or(&printed)) else { return };
    match (number, digits) {
        (Number::Exact(exact), None) => assert_eq!(read, exact),
        (Number::Exact(exact), Some(_)) => assert!((read - &exact).abs() <= exact.abs() / fraction(1_000_000_000, 1)),
        (number, digits) => {
            // At least one digit is sure, and it is rounded.
            let value = BigRational::from_float(number.estimate().unwrap().value).unwrap();
            assert!(digits.is_some() && (read - &value).abs() <= value.abs() / fraction(2, 1), "{printed}");
        }
    }
});
