//! Floating point that keeps track of how wrong it may be.

use super::Outcome;

pub const OUT_OF_RANGE: &str = "A number is out of range: exact ones may have 10,000 digits, others must be below \
                                1e308. Work with logarithms, as in 20000*log10(2) for 2^20000.";
const NOT_REAL: &str = "That has no real value. Logarithms need a number above 0, even roots one of at least 0, and \
                        asin and acos one from -1 to 1.";

#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

impl Estimate {
    /// A value that has been rounded once, or has underflowed.
    pub fn rounded(value: f64) -> Self {
        Estimate { value, error: (value.abs() * f64::EPSILON).max(f64::MIN_POSITIVE) }
    }

    pub fn may_be_zero(self) -> bool {
        self.value.abs() <= self.error
    }

    pub fn map(self, function: impl Fn(f64) -> f64) -> Outcome<Self> {
        self.combine(self, |x, _| function(x))
    }

    /// Applies `function`, and tries it on the ends of both ranges to see how far the errors carry.
    pub fn combine(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Outcome<Self> {
        let mut result = Self::rounded(function(self.value, other.value));
        if result.value.is_nan() {
            return Err(NOT_REAL.into());
        }
        let corners = self.ends().into_iter().flat_map(|x| other.ends().map(|y| (x, y)));
        result.error += corners.map(|(x, y)| (function(x, y) - result.value).abs()).fold(0.0, f64::max);
        if result.error.is_finite() { Ok(result) } else { Err(OUT_OF_RANGE.into()) }
    }

    fn ends(self) -> [f64; 2] {
        [self.value - self.error, self.value + self.error]
    }
}
