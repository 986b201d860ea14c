//! The integer expressions of C's preprocessor.

use std::{iter::Peekable, slice};

/// Past this depth an expression counts as unknown, so that none can exhaust the stack.
const MOST_NESTED: usize = 64;

/// The value of an expression whose macros have been expanded, unless it depends on a name or is malformed.
pub(super) fn evaluate(tokens: &[String]) -> Option<i64> {
    let mut parser = Parser { tokens: tokens.iter().peekable(), depth: 0 };
    parser.conditional().ok()?.filter(|_| parser.tokens.peek().is_none())
}

struct Malformed;

/// A value, or none if it is unknown.
type Parsed = Result<Option<i64>, Malformed>;

struct Parser<'a> {
    tokens: Peekable<slice::Iter<'a, String>>,
    depth: usize,
}

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl Parser<'_> {
    fn takes(&mut self, wanted: &str) -> bool {
        self.tokens.next_if(|token| *token == wanted).is_some()
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        let value = if self.depth > MOST_NESTED { Err(Malformed) } else { parse(self) };
        self.depth -= 1;
        value
    }

    fn conditional(&mut self) -> Parsed {
        let condition = self.binary(0)?;
        if !self.takes("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::conditional)?;
        let otherwise =
            if self.takes(":") { self.nested(Self::conditional)? } else { return Err(Malformed) };
        Ok(condition.and_then(|condition| if condition != 0 { then } else { otherwise }))
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.tokens.next_if(|token| operators.contains(&token.as_str())) {
            left = combine(operator, left, self.binary(level + 1)?);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        Ok(match self.tokens.next().ok_or(Malformed)?.as_str() {
            "!" => self.nested(Self::unary)?.map(|value| (value == 0).into()),
            "-" => self.nested(Self::unary)?.map(i64::wrapping_neg),
            "~" => self.nested(Self::unary)?.map(|value| !value),
            "+" => self.nested(Self::unary)?,
            "(" => {
                let value = self.nested(Self::conditional)?;
                if self.takes(")") { value } else { return Err(Malformed) }
            }
            word => number(word),
        })
    }
}

fn number(word: &str) -> Option<i64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16).ok(),
        None => i64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

fn combine(operator: &str, left: Option<i64>, right: Option<i64>) -> Option<i64> {
    // One known side may settle these.
    match operator {
        "&&" if [left, right].contains(&Some(0)) => return Some(0),
        "||" if [left, right].iter().flatten().any(|&side| side != 0) => return Some(1),
        _ => {}
    }
    let (a, b) = (left?, right?);
    Some(match operator {
        "&&" => 1,
        "||" => 0,
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "==" => (a == b).into(),
        "!=" => (a != b).into(),
        "<" => (a < b).into(),
        "<=" => (a <= b).into(),
        ">" => (a > b).into(),
        ">=" => (a >= b).into(),
        "<<" => a.checked_shl(b.try_into().ok()?)?,
        ">>" => a.checked_shr(b.try_into().ok()?)?,
        "+" => a.checked_add(b)?,
        "-" => a.checked_sub(b)?,
        "*" => a.checked_mul(b)?,
        "/" => a.checked_div(b)?,
        _ => a.checked_rem(b)?,
    })
}
