//! Numbers as text. Whatever is not the whole truth starts with "approx.".

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Pow, Signed, Zero};

use super::{
    Outcome,
    estimate::{Estimate, OUT_OF_RANGE},
    number::{Number, fraction},
};

const MAX_EXACT_DECIMALS: u32 = 100;
const ROUNDED_DECIMALS: i32 = 10;
const MAX_SIGNIFICANT: i32 = 15;
const MAX_LEADING_ZEROS: i32 = 20;

pub fn number(number: &Number) -> Outcome<String> {
    if let Number::Exact(ratio) = number {
        return Ok(in_full(ratio).unwrap_or_else(|| rounded(ratio, MAX_SIGNIFICANT)));
    }
    let Estimate { value, error } = number.estimate()?;
    let sure_digits = (value.abs() / error).log10().min(MAX_SIGNIFICANT.into()) as i32;
    match BigRational::from_float(value).ok_or(OUT_OF_RANGE)? {
        ratio if ratio.is_zero() && error == 0.0 => Ok("approx. 0".into()),
        _ if sure_digits < 1 => Ok(format!("approx. 0 (give or take {:.0e})", value.abs() + error)),
        ratio => Ok(rounded(&ratio, sure_digits)),
    }
}

fn in_full(ratio: &BigRational) -> Option<String> {
    let scaled = ratio.numer() * Pow::pow(BigInt::from(10), MAX_EXACT_DECIMALS);
    (&scaled % ratio.denom()).is_zero().then(|| with_point(&(scaled / ratio.denom()), MAX_EXACT_DECIMALS as i32))
}

/// `ratio` is not zero.
fn rounded(ratio: &BigRational, sure_digits: i32) -> String {
    let ten_to = |exponent: i32| Pow::pow(fraction(10, 1), exponent);
    let length = |whole: &BigInt| whole.magnitude().to_string().len() as i32;
    let guess = length(ratio.numer()) - length(ratio.denom());
    let magnitude = guess - i32::from(ratio.abs() < ten_to(guess));
    let significant = (ROUNDED_DECIMALS + (magnitude + 1).max(0)).min(sure_digits);
    let decimals = significant - 1 - magnitude;
    let digits = (ratio * ten_to(decimals)).round().to_integer();
    if decimals >= 0 && magnitude >= -MAX_LEADING_ZEROS {
        return format!("approx. {}", with_point(&digits, decimals));
    }
    // Rounding up can add a digit.
    let after_first = length(&digits) - 1;
    format!("approx. {}e{}", with_point(&digits, after_first), after_first - decimals)
}

fn with_point(digits: &BigInt, decimals: i32) -> String {
    let (sign, decimals) = (if digits.is_negative() { "-" } else { "" }, decimals as usize);
    let padded = format!("{:0>1$}", digits.magnitude().to_string(), decimals + 1);
    let (whole, rest) = padded.split_at(padded.len() - decimals);
    match rest.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        rest => format!("{sign}{whole}.{rest}"),
    }
}
