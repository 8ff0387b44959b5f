//! Reads an expression and works it out in one pass. What people read in two ways is refused.

use std::time::{Duration, Instant};

use num_bigint::BigInt;

use super::{
    Outcome,
    number::{FUNCTIONS, Number, fraction},
};

const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_DEPTH: usize = 64;
const PERCENT: &str = "Write a remainder as a mod b, and a percentage as 15/100.";

pub fn evaluate(expression: &str) -> Outcome<Number> {
    if expression.contains(',') {
        return Err("Leave commas out: write 1000.5 for numbers, and give each function one argument, as in \
                    2^10, ln(8)/ln(2) or round(x*100)/100."
            .into());
    }
    if expression.contains("//") {
        return Err("For whole-number division write floor(a / b).".into());
    }
    let text = expression.to_lowercase().replace("**", "^").replace('×', "*").replace('÷', "/").replace('−', "-");
    let mut parser = Parser { rest: text.trim(), depth: 0, deadline: Instant::now() + TIME_LIMIT };
    let value = parser.sum()?;
    if parser.rest.is_empty() { Ok(value) } else { Err(parser.expected("an operator such as + or *")) }
}

struct Parser<'a> {
    /// Never starts with white space.
    rest: &'a str,
    depth: usize,
    deadline: Instant,
}

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Outcome<Number> {
        let mut value = self.product()?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.eat(sign)) {
            let term = self.product()?;
            value = value.plus(if sign == "-" { term.negated() } else { term })?;
        }
        Ok(value)
    }

    fn product(&mut self) -> Outcome<Number> {
        let (mut value, mut has_divided) = (self.signed()?, false);
        loop {
            (value, has_divided) = if self.eat("*") {
                (value.times(self.signed()?)?, false)
            } else if self.eat("/") {
                (value.over(self.signed()?)?, true)
            } else if self.eat("mod") {
                (value.modulo(self.signed()?)?, true)
            } else if self.eat("%") {
                if self.rest.is_empty() || self.rest.starts_with(['+', '-', '*', '/', ')']) || self.name() == "of" {
                    return Err(PERCENT.into());
                }
                (value.modulo(self.signed()?)?, true)
            } else if self.rest.starts_with(['(', '√']) || !self.name().is_empty() {
                let factor = self.signed()?;
                if has_divided {
                    return Err("a/b(c) can be read in two ways; write a/(b*c) or (a/b)*c.".into());
                }
                (value.times(factor)?, false)
            } else {
                return Ok(value);
            };
        }
    }

    /// A power with its signs: `-2^2` is -4, and `2^3^2` is 512.
    fn signed(&mut self) -> Outcome<Number> {
        self.nested(|parser| {
            if parser.eat("-") {
                return parser.signed().map(Number::negated);
            }
            if parser.eat("+") {
                return parser.signed();
            }
            let base = parser.suffixed()?;
            if parser.eat("^") { base.power(parser.signed()?) } else { Ok(base) }
        })
    }

    fn suffixed(&mut self) -> Outcome<Number> {
        let mut value = self.operand()?;
        loop {
            self.check_time()?;
            value = if self.rest.starts_with("!!") {
                return Err("There is no double factorial; multiply it out, or write (n!)! if you mean that.".into());
            } else if self.eat("!") {
                value.factorial()?
            } else if self.eat("°") {
                value.times(Number::TimesPi(fraction(1, 180)))?
            } else if let Some((_, exponent)) = [("²", 2), ("³", 3)].into_iter().find(|(sign, _)| self.eat(sign)) {
                if self.rest.starts_with(['²', '³']) {
                    return Err("Write longer exponents with ^, as in 2^23.".into());
                }
                value.power(Number::whole(exponent))?
            } else {
                return Ok(value);
            };
        }
    }

    fn operand(&mut self) -> Outcome<Number> {
        if self.eat("(") {
            let value = self.sum()?;
            return if self.eat(")") { Ok(value) } else { Err(self.expected("an operator or )")) };
        }
        if self.eat("√") {
            return self.nested(Self::operand)?.sqrt();
        }
        let name = self.name();
        if name.is_empty() {
            return self.literal();
        }
        self.eat(name);
        if let Some(constant) = Number::constant(name) {
            return Ok(constant);
        }
        match FUNCTIONS.iter().find(|(known, _)| *known == name) {
            Some((_, function)) if self.rest.starts_with('(') => function(self.operand()?),
            Some(_) => Err(format!("Put the argument in parentheses, as in {name}(2) or {name}(2)^2.")),
            None if name == "log" => Err("Say which logarithm: ln(x), log10(x) or log2(x).".into()),
            None => {
                let known = FUNCTIONS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
                Err(format!("{name:?} is unknown. There are no variables or units; use pi, e, {known}."))
            }
        }
    }

    fn literal(&mut self) -> Outcome<Number> {
        let (whole, rest) = self.rest.split_at(digits(self.rest));
        let (decimals, rest) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
        let mantissa: BigInt = format!("{whole}{decimals}").parse().map_err(|_| self.expected("a number"))?;
        let with_exponent = rest.strip_prefix('e').and_then(|rest| {
            let sign = usize::from(rest.starts_with(['+', '-']));
            let (exponent, rest) = rest.split_at(sign + digits(&rest[sign..]));
            Some((exponent.parse::<BigInt>().ok()?, rest))
        });
        let (exponent, rest) = with_exponent.unwrap_or((BigInt::ZERO, rest));
        self.rest = rest.trim_start();
        Number::whole(mantissa).times(Number::whole(10).power(Number::whole(exponent - decimals.len()))?)
    }

    /// The name that comes next, if one does.
    fn name(&self) -> &'a str {
        match self.rest.chars().next() {
            Some('π') => "π",
            Some('a'..='z') => &self.rest[..self.rest.bytes().take_while(u8::is_ascii_alphanumeric).count()],
            _ => "",
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Outcome<Number>) -> Outcome<Number> {
        if self.depth == MAX_DEPTH {
            return Err(format!("The expression nests more than {MAX_DEPTH} deep; work it out in parts."));
        }
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        self.check_time().map(|()| value)
    }

    /// Each step is bounded by the size of numbers, but there can be many.
    fn check_time(&self) -> Outcome<()> {
        if Instant::now() > self.deadline {
            return Err(format!("That takes more than {TIME_LIMIT:?} to work out; use smaller numbers."));
        }
        Ok(())
    }

    fn expected(&self, what: &str) -> String {
        let place = match self.rest {
            "" => "the end".to_owned(),
            rest => format!("{:?}", rest.chars().take(20).collect::<String>()),
        };
        format!("Expected {what} at {place}. Use numbers, + - * / ^ ( ) and functions such as sqrt(2).")
    }
}
