//! The smallest parts of a scenario: statements, words, options and numbers.

use std::collections::HashMap;

use rperf_flow::Address;

/// Why a statement is wrong. The caller adds the place.
pub type Cause = String;

/// The address of every label. A local label is listed as `function.label`.
pub type Labels = HashMap<String, Address>;

/// Far more than a readable scenario needs, and little enough to build at once.
const MAX_REPEATS: u64 = 1 << 20;

/// The words of one statement that nothing has used yet.
#[derive(Clone, Debug)]
pub struct Words<'text>(Vec<&'text str>);

impl<'text> Words<'text> {
    pub fn new(statement: &'text str) -> Self {
        Self(statement.split_whitespace().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next word, if `convert` accepts it.
    pub fn next_if<T>(&mut self, convert: impl FnOnce(&'text str) -> Option<T>) -> Option<T> {
        let converted = convert(self.0.first()?)?;
        self.0.remove(0);
        Some(converted)
    }

    pub fn word(&mut self, what: &str) -> Result<&'text str, Cause> {
        self.next_if(Some).ok_or_else(|| format!("{what} is missing"))
    }

    pub fn keyword(&mut self, what: &str) -> Result<String, Cause> {
        self.word(what).map(str::to_ascii_lowercase)
    }

    pub fn number<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T, Cause> {
        number(self.word(what)?)
    }

    pub fn number_or<T: TryFrom<u64>>(&mut self, default: T) -> Result<T, Cause> {
        self.next_if(Some).map_or(Ok(default), number)
    }

    /// The next word, as a number of at most `bits` bits.
    pub fn field(&mut self, what: &str, bits: u32) -> Result<u64, Cause> {
        let value: u64 = self.number(what)?;
        if value.unbounded_shr(bits) != 0 {
            return Err(format!("{what} {value:#x} does not fit in {bits} bits"));
        }
        Ok(value)
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T, Cause> {
        choice(self.word("a value")?, choices)
    }

    /// `yes` or `no`; no word at all means yes.
    pub fn switch(&mut self) -> Result<bool, Cause> {
        self.next_if(Some).map_or(Ok(true), |word| choice(word, &[("yes", true), ("no", false)]))
    }

    /// Whether `name` is among the words, wherever it stands.
    pub fn flag(&mut self, name: &str) -> bool {
        let found = self.0.iter().position(|word| word.eq_ignore_ascii_case(name));
        found.map(|index| self.0.remove(index)).is_some()
    }

    /// The value of `name=value`, wherever it stands.
    pub fn option(&mut self, name: &str) -> Option<&'text str> {
        let (index, value) = self.0.iter().enumerate().find_map(|(index, word)| {
            let (key, value) = word.split_once('=')?;
            key.eq_ignore_ascii_case(name).then_some((index, value))
        })?;
        self.0.remove(index);
        Some(value)
    }

    pub fn number_option<T: TryFrom<u64>>(&mut self, name: &str) -> Result<Option<T>, Cause> {
        self.option(name).map(number).transpose()
    }

    /// All remaining words, each converted.
    pub fn rest<T>(&mut self, convert: impl FnMut(&'text str) -> Result<T, Cause>) -> Result<Vec<T>, Cause> {
        self.0.drain(..).map(convert).collect()
    }

    /// All remaining words, as hexadecimal bytes.
    pub fn bytes(&mut self) -> Result<Vec<u8>, Cause> {
        Ok(self.rest(hex_bytes)?.concat())
    }

    /// Refuses words that nothing used, so that a typing mistake cannot pass unseen.
    pub fn finish(self) -> Result<(), Cause> {
        self.0.first().map_or(Ok(()), |word| Err(format!("unexpected {word:?}")))
    }
}

/// Runs each statement of a line. `;` separates them, and `times N` repeats the whole line.
pub fn each_statement<'text>(
    line: &'text str,
    mut run: impl FnMut(&mut Words<'text>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut statements: Vec<_> = line.split(';').map(Words::new).collect();
    let first = &mut statements[0];
    let is_repeated = first.next_if(|word| word.eq_ignore_ascii_case("times").then_some(())).is_some();
    let repeats = if is_repeated { first.number("a count")? } else { 1 };
    if repeats > MAX_REPEATS {
        return Err(format!("more than {MAX_REPEATS} repeats"));
    }
    statements.retain(|words| !words.is_empty());
    for _ in 0..repeats {
        for mut words in statements.iter().cloned() {
            run(&mut words)?;
            words.finish()?;
        }
    }
    Ok(())
}

pub fn number<T: TryFrom<u64>>(word: &str) -> Result<T, Cause> {
    let digits = word.to_ascii_lowercase().replace('_', "");
    let parsed = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    let value = parsed.map_err(|_| format!("{word:?} is not a number"))?;
    T::try_from(value).map_err(|_| format!("{word} is too large"))
}

pub fn choice<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, Cause> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("{word:?} is not one of {}", names.join(", "))
    })
}

pub fn hex_bytes(word: &str) -> Result<Vec<u8>, Cause> {
    let byte = |at| u8::from_str_radix(word.get(at..at + 2)?, 16).ok();
    let bytes: Option<_> = (0..word.len()).step_by(2).map(byte).collect();
    bytes.ok_or_else(|| format!("{word:?} is not pairs of hexadecimal digits"))
}

/// A number, a label, or a sum of them such as `main+1`.
pub fn address(word: &str, labels: &Labels) -> Result<Address, Cause> {
    word.split('+').try_fold(Address::NONE, |sum, term| {
        if term.starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(sum.plus(number(term)?));
        }
        labels.get(term).map(|label| sum.plus(label.0)).ok_or_else(|| format!("unknown label {term:?}"))
    })
}
