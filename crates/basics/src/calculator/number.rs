//! Numbers, and what can be done with them.

use std::f64::consts::{E, LN_2, PI};

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, Pow, Signed, ToPrimitive, Zero};

use self::Number::{Approximate, Exact, TimesPi};
use super::{
    Outcome,
    estimate::{Estimate, OUT_OF_RANGE},
};

/// 10,000 digits, above and below the line of a fraction.
const MAX_BITS: u64 = 33_220;
/// The last factorial within [`MAX_BITS`].
const MAX_FACTORIAL: u32 = 3248;
/// Past this error an angle or a rounding is a guess.
const MAX_ERROR: f64 = 1e-3;
const IMPRECISE: &str =
    "An approximate number is too large to round or to use as an angle; use a smaller or exact one.";
const BY_ZERO: &str = "That divides by zero, or by something too close to zero to tell.";

#[derive(Clone)]
pub enum Number {
    Exact(BigRational),
    /// Kept apart so that `sin(pi)` is 0.
    TimesPi(BigRational),
    Approximate(Estimate),
}

pub type Function = fn(Number) -> Outcome<Number>;

pub const FUNCTIONS: &[(&str, Function)] = &[
    ("sqrt", Number::sqrt),
    ("cbrt", |x| x.power(Exact(fraction(1, 3)))),
    ("abs", |x| Ok(if x.is_negative() { x.negated() } else { x })),
    ("round", |x| x.to_whole(BigRational::round)),
    ("floor", |x| x.to_whole(BigRational::floor)),
    ("ceil", |x| x.to_whole(BigRational::ceil)),
    ("exp", |x| x.through(f64::exp)),
    ("ln", Number::ln),
    ("log10", |x| x.log(10)),
    ("log2", |x| x.log(2)),
    ("sin", Number::sin),
    ("cos", Number::cos),
    ("tan", |x| x.clone().sin()?.over(x.cos()?)),
    ("asin", |x| x.through(f64::asin)),
    ("acos", |x| x.through(f64::acos)),
    ("atan", |x| x.through(f64::atan)),
    ("sinh", |x| x.through(f64::sinh)),
    ("cosh", |x| x.through(f64::cosh)),
    ("tanh", |x| x.through(f64::tanh)),
];

pub fn fraction(above: i64, below: i64) -> BigRational {
    BigRational::new(above.into(), below.into())
}

fn bits(ratio: &BigRational) -> u64 {
    ratio.numer().bits().max(ratio.denom().bits())
}

/// `None` if the power is irrational or plainly too long. `base` is not negative.
fn exact_power(base: &BigRational, exponent: &BigRational) -> Option<BigRational> {
    if base.is_zero() || base.is_one() {
        return Some(if exponent.is_zero() { BigRational::one() } else { base.clone() });
    }
    let degree = exponent.denom().to_u32().filter(|degree| u64::from(*degree) <= bits(base))?;
    let root = |whole: &BigInt| Some(whole.nth_root(degree)).filter(|root| Pow::pow(root, degree) == *whole);
    let (root, times) = (BigRational::new_raw(root(base.numer())?, root(base.denom())?), exponent.numer().to_i32()?);
    ((bits(&root) - 1) * u64::from(times.unsigned_abs()) <= MAX_BITS).then(|| Pow::pow(root, times))
}

impl Number {
    pub fn whole(value: impl Into<BigInt>) -> Self {
        Exact(BigRational::from_integer(value.into()))
    }

    pub fn constant(name: &str) -> Option<Self> {
        match name {
            "pi" | "π" => Some(TimesPi(BigRational::one())),
            "e" => Some(Approximate(Estimate::rounded(E))),
            _ => None,
        }
    }

    pub fn estimate(&self) -> Outcome<Estimate> {
        match self {
            Approximate(estimate) => Ok(*estimate),
            TimesPi(ratio) => Exact(ratio.clone()).estimate()?.combine(Estimate::rounded(PI), |x, pi| x * pi),
            Exact(ratio) => {
                let value = ratio.to_f64().filter(|value| value.is_finite()).ok_or(OUT_OF_RANGE)?;
                let is_exact = BigRational::from_float(value).as_ref() == Some(ratio);
                Ok(if is_exact { Estimate { value, error: 0.0 } } else { Estimate::rounded(value) })
            }
        }
    }

    /// Gives up exactness where it has grown too long.
    fn bounded(self) -> Outcome<Self> {
        match &self {
            TimesPi(ratio) if ratio.is_zero() => Ok(Self::whole(0)),
            Exact(ratio) | TimesPi(ratio) if bits(ratio) > MAX_BITS => self.estimate().map(Approximate),
            _ => Ok(self),
        }
    }

    fn through(self, function: fn(f64) -> f64) -> Outcome<Self> {
        self.estimate()?.map(function).map(Approximate)
    }

    fn combine(&self, other: &Self, function: fn(f64, f64) -> f64) -> Outcome<Self> {
        self.estimate()?.combine(other.estimate()?, function).map(Approximate)
    }

    fn is_negative(&self) -> bool {
        match self {
            Exact(ratio) | TimesPi(ratio) => ratio.is_negative(),
            Approximate(estimate) => estimate.value < 0.0,
        }
    }

    fn may_be_zero(&self) -> bool {
        match self {
            Exact(ratio) | TimesPi(ratio) => ratio.is_zero(),
            Approximate(estimate) => estimate.may_be_zero(),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Exact(ratio) => Exact(-ratio),
            TimesPi(ratio) => TimesPi(-ratio),
            Approximate(estimate) => Approximate(Estimate { value: -estimate.value, ..estimate }),
        }
    }

    pub fn plus(self, other: Self) -> Outcome<Self> {
        match (self, other) {
            (Exact(a), Exact(b)) => Exact(a + b).bounded(),
            (TimesPi(a), TimesPi(b)) => TimesPi(a + b).bounded(),
            (a, b) => a.combine(&b, |a, b| a + b),
        }
    }

    pub fn times(self, other: Self) -> Outcome<Self> {
        match (self, other) {
            (Exact(a), Exact(b)) => Exact(a * b).bounded(),
            (Exact(a), TimesPi(b)) | (TimesPi(a), Exact(b)) => TimesPi(a * b).bounded(),
            (a, b) => a.combine(&b, |a, b| a * b),
        }
    }

    pub fn over(self, other: Self) -> Outcome<Self> {
        match (self, other) {
            (_, divisor) if divisor.may_be_zero() => Err(BY_ZERO.into()),
            (Exact(a), Exact(b)) | (TimesPi(a), TimesPi(b)) => Exact(a / b).bounded(),
            (TimesPi(a), Exact(b)) => TimesPi(a / b).bounded(),
            (a, b) => a.combine(&b, |a, b| a / b),
        }
    }

    /// The remainder has the sign of the divisor.
    pub fn modulo(self, divisor: Self) -> Outcome<Self> {
        let quotient = self.clone().over(divisor.clone())?.to_whole(BigRational::floor)?;
        self.plus(quotient.times(divisor)?.negated())
    }

    pub fn power(self, exponent: Self) -> Outcome<Self> {
        if self.may_be_zero() && exponent.is_negative() {
            return Err(BY_ZERO.into());
        }
        let exact = match (&self, &exponent) {
            (base, Exact(ratio)) if base.is_negative() && ratio.denom().bit(0) => {
                let is_odd = ratio.numer().bit(0);
                return self.negated().power(exponent).map(|size| if is_odd { size.negated() } else { size });
            }
            (Exact(base), Exact(exponent)) if !base.is_negative() => exact_power(base, exponent),
            _ => None,
        };
        exact.map_or_else(|| self.combine(&exponent, f64::powf), |exact| Exact(exact).bounded())
    }

    pub fn sqrt(self) -> Outcome<Self> {
        self.power(Exact(fraction(1, 2)))
    }

    pub fn factorial(self) -> Outcome<Self> {
        let whole = if let Exact(ratio) = self { ratio.to_u32().filter(|_| ratio.is_integer()) } else { None };
        let last = whole.filter(|last| *last <= MAX_FACTORIAL);
        let last = last.ok_or_else(|| format!("! needs an exact whole number from 0 to {MAX_FACTORIAL}."))?;
        Ok(Self::whole((1..=last).product::<BigInt>()))
    }

    fn to_whole(&self, rounding: fn(&BigRational) -> BigRational) -> Outcome<Self> {
        if let Exact(ratio) = self {
            return Ok(Exact(rounding(ratio)));
        }
        let Estimate { value, error } = self.estimate()?;
        // What cannot be told from a step, such as ln(8)/ln(2), is taken to be on it.
        let step = (value * 2.0).round() / 2.0;
        let value = if (value - step).abs() <= error { step } else { value };
        let ratio = BigRational::from_float(value).filter(|_| error < MAX_ERROR).ok_or(IMPRECISE)?;
        Exact(rounding(&ratio)).estimate().map(Approximate)
    }

    fn ln(self) -> Outcome<Self> {
        if self.is_negative() || self.may_be_zero() {
            return Err("A logarithm needs a number above 0.".into());
        }
        let Exact(ratio) = &self else { return self.through(f64::ln) };
        // Taking out a power of two brings any exact number within the range of floating point.
        let twos = ratio.numer().bits() as i32 - ratio.denom().bits() as i32;
        if twos.abs() <= 1 {
            return Exact(ratio - BigRational::one()).through(f64::ln_1p);
        }
        let rest = Exact(ratio / Pow::pow(fraction(2, 1), twos)).through(f64::ln)?;
        Approximate(Estimate::rounded(f64::from(twos) * LN_2)).plus(rest)
    }

    fn log(self, base: i64) -> Outcome<Self> {
        let log = self.clone().ln()?.over(Self::whole(base).ln()?)?;
        let nearest = log.estimate()?.value.round() as i32;
        let is_exact = matches!(self, Exact(ratio) if ratio == Pow::pow(fraction(base, 1), nearest));
        Ok(if is_exact { Self::whole(nearest) } else { log })
    }

    fn sin(self) -> Outcome<Self> {
        self.wave(0, f64::sin)
    }

    fn cos(self) -> Outcome<Self> {
        self.wave(3, f64::cos)
    }

    /// `function` is the sine, `lead` twelfths of a turn ahead.
    fn wave(self, lead: usize, function: fn(f64) -> f64) -> Outcome<Self> {
        let angle = match self {
            Exact(ratio) if ratio.is_zero() => TimesPi(ratio),
            TimesPi(ratio) => TimesPi(&ratio - (&ratio / fraction(2, 1)).floor() * fraction(2, 1)),
            other => other,
        };
        if let TimesPi(ratio) = &angle
            && let Some(twelfths) = Some(ratio * fraction(6, 1)).filter(BigRational::is_integer)
            && let Some(twelfths) = twelfths.to_usize().map(|twelfths| (twelfths + lead) % 12)
            && let Some(halves) = [Some(0), Some(1), None, Some(2), None, Some(1)][twelfths % 6]
        {
            return Ok(Exact(fraction(if twelfths < 6 { halves } else { -halves }, 2)));
        }
        if angle.estimate()?.error < MAX_ERROR { angle.through(function) } else { Err(IMPRECISE.into()) }
    }
}
