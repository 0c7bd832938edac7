//! The tokens of C.

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// With whether it is of an unsigned type.
    Number(u64, bool),
    Text(Vec<u8>),
    Name(&'a str),
    Sign(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub fn split(mut source: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = {
        source = source.trim_start();
        source.chars().next()
    } {
        let word_end = source
            .find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .unwrap_or(source.len());
        let (token, length) = match first {
            '"' => literal(source).map(|(text, length)| (Token::Text(text), length))?,
            '\'' => literal(source)
                .and_then(|(text, length)| Some((Token::Number((*text.first()?).into(), false), length)))?,
            '0'..='9' => (number(&source[..word_end])?, word_end),
            _ if word_end > 0 => (Token::Name(&source[..word_end]), word_end),
            _ => {
                let length =
                    if PAIRS.iter().any(|pair| source.starts_with(pair)) { 2 } else { first.len_utf8() };
                (Token::Sign(&source[..length]), length)
            }
        };
        match (tokens.last_mut(), token) {
            (Some(Token::Text(before)), Token::Text(more)) => before.extend(more),
            (_, token) => tokens.push(token),
        }
        source = &source[length..];
    }
    Some(tokens)
}

fn number(word: &str) -> Option<Token<'static>> {
    let word = word.to_ascii_lowercase();
    let digits = word.trim_end_matches(['u', 'l']);
    let (digits, radix) = match digits.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix)
        .ok()
        .map(|value| Token::Number(value, word.contains('u') || value > i64::MAX as u64))
}

/// The bytes between the quote at the start of `source` and its match, and the length with both.
pub fn literal(source: &str) -> Option<(Vec<u8>, usize)> {
    let (mut bytes, mut text) = (source.bytes(), Vec::new());
    let quote = bytes.next()?;
    loop {
        text.push(match bytes.next()? {
            byte if byte == quote => return Some((text, source.len() - bytes.len())),
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'r' => b'\r',
                b'0' => 0,
                other => other,
            },
            byte => byte,
        });
    }
}
