//! Parses the C expressions of a `print fmt`, which the kernel gives with its macros expanded.

use std::vec;

use rperf::perf_data::{Tracepoint, TracepointField};

use super::tokens::{self, Token};

/// Expressions are parsed, evaluated and dropped by recursion. The kernel's deepest are a quarter as deep.
const MOST_DEPTH: usize = 256;
/// From the weakest to the strongest.
const BINARY: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Debug)]
pub enum Expression {
    /// With whether it is unsigned.
    Number(u64, bool),
    Text(Vec<u8>),
    Field(TracepointField),
    /// Such as a constant of an enum, or a variable, whose value the recording lacks.
    Unknown,
    /// To an integer of so many bytes, which may be unsigned.
    Cast(usize, bool, Box<Self>),
    /// An operator or one of the kernel's functions. An index is `[`, a condition `?`, and a list in braces `{`.
    Apply(Box<str>, Vec<Self>),
}

/// The format, and then its arguments.
pub fn parse(tracepoint: &Tracepoint) -> Option<Vec<Expression>> {
    let mut tokens = tokens::split(tracepoint.print_format())?;
    tokens.push(Token::Sign(";"));
    Parser { tracepoint, tokens: tokens.into_iter() }.list(";", 0)
}

struct Parser<'a> {
    tracepoint: &'a Tracepoint,
    tokens: vec::IntoIter<Token<'a>>,
}

fn apply<const N: usize>(operator: &str, operands: [Expression; N]) -> Expression {
    Expression::Apply(operator.into(), operands.into())
}

impl Parser<'_> {
    fn skip(&mut self, sign: &str) -> bool {
        matches!(self.tokens.as_slice(), [Token::Sign(next), ..] if *next == sign)
            && self.tokens.next().is_some()
    }

    fn expect(&mut self, sign: &str) -> Option<()> {
        self.skip(sign).then_some(())
    }

    fn list(&mut self, end: &str, depth: usize) -> Option<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.skip(end) {
            items.push(self.conditional(depth + 1)?);
            self.skip(",");
        }
        Some(items)
    }

    fn conditional(&mut self, depth: usize) -> Option<Expression> {
        let condition = self.binary(0, depth)?;
        if !self.skip("?") {
            return Some(condition);
        }
        let then = self.conditional(depth + 1)?;
        self.expect(":")?;
        Some(apply("?", [condition, then, self.conditional(depth + 1)?]))
    }

    /// With the operators from `weakest` on.
    fn binary(&mut self, weakest: usize, mut depth: usize) -> Option<Expression> {
        let mut left = self.unary(depth)?;
        while let Some(&Token::Sign(sign)) = self.tokens.as_slice().first()
            && let Some(strength) =
                BINARY.iter().position(|signs| signs.contains(&sign)).filter(|&it| it >= weakest)
        {
            self.tokens.next();
            depth += 1;
            left = apply(sign, [left, self.binary(strength + 1, depth)?]);
        }
        Some(left)
    }

    fn unary(&mut self, mut depth: usize) -> Option<Expression> {
        let mut operand = match self.tokens.next().filter(|_| depth < MOST_DEPTH)? {
            Token::Number(value, is_unsigned) => Expression::Number(value, is_unsigned),
            Token::Text(text) => Expression::Text(text),
            Token::Sign(sign @ ("-" | "+" | "!" | "~" | "&" | "*")) => {
                return Some(apply(sign, [self.unary(depth + 1)?]));
            }
            Token::Sign("{") => Expression::Apply("{".into(), self.list("}", depth)?),
            Token::Sign("(") => match self.type_name() {
                Some((size, is_unsigned)) => {
                    return Some(Expression::Cast(size, is_unsigned, self.unary(depth + 1)?.into()));
                }
                None => self.conditional(depth + 1).filter(|_| self.skip(")"))?,
            },
            Token::Name("sizeof") => {
                Expression::Number(self.expect("(").and_then(|()| self.type_name())?.0 as u64, true)
            }
            Token::Name(name) if self.skip("(") => Expression::Apply(name.into(), self.list(")", depth)?),
            Token::Name(name @ ("true" | "false")) => Expression::Number((name == "true").into(), false),
            // A function such as `__get_str` takes a field by its bare name.
            Token::Name(name) => self.field(name),
            Token::Sign(_) => return None,
        };
        loop {
            depth += 1;
            operand = if self.skip("->") {
                let Token::Name(name) = self.tokens.next()? else { return None };
                self.field(name)
            } else if self.skip("[") {
                apply("[", [operand, self.conditional(depth).filter(|_| self.skip("]"))?])
            } else {
                return Some(operand);
            };
        }
    }

    fn field(&self, name: &str) -> Expression {
        self.tracepoint.field(name).map_or(Expression::Unknown, Expression::Field)
    }

    /// Reads a type and its closing bracket, if they come next, and tells its size and whether it is unsigned.
    fn type_name(&mut self) -> Option<(usize, bool)> {
        // A long look ahead would make parsing quadratic.
        let ahead: Vec<_> = self
            .tokens
            .as_slice()
            .iter()
            .take(8)
            .map_while(|token| match token {
                Token::Name(word) | Token::Sign(word @ "*") => Some(*word),
                _ => None,
            })
            .collect();
        let (long, after) = (self.tracepoint.long_size(), self.tokens.as_slice().get(ahead.len()..)?);
        let has = |word| ahead.contains(&word);
        let last = ahead.last().filter(|_| after.first() == Some(&Token::Sign(")")))?.trim_start_matches('_');
        let bits = last
            .trim_end_matches("_t")
            .trim_start_matches(['u', 's'])
            .trim_start_matches("int")
            .parse::<usize>()
            .ok();
        let found = match bits.filter(|bits| matches!(bits, 8 | 16 | 32 | 64)) {
            _ if last == "*" => (long, true),
            Some(bits) => (bits / 8, last.starts_with('u')),
            None if has("char") || has("bool") => (1, has("unsigned")),
            None if has("short") => (2, has("unsigned")),
            None if has("long") => (
                if ahead.iter().filter(|&&word| word == "long").count() > 1 { 8 } else { long },
                has("unsigned"),
            ),
            None if has("int") || has("unsigned") || has("enum") => (4, has("unsigned")),
            // Any other name is a type if an operand follows it. Its size is not known, so it changes no bits.
            None if last.ends_with("_t")
                || matches!(after.get(1)?, Token::Name(_) | Token::Number(..) | Token::Sign("(")) =>
            {
                (8, false)
            }
            None => return None,
        };
        self.tokens.nth(ahead.len());
        Some(found)
    }
}
