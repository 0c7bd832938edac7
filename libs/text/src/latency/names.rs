//! The names of functions as people type and read them.

use std::borrow::Cow;

use wildmatch::WildMatch;

/// A longer name is shown without its brackets.
const LONGEST: usize = 60;

/// A name of C++ or Rust without its template arguments, and if not `with_parameters` also without those.
fn plain(name: &str, with_parameters: bool) -> String {
    let (mut text, mut closers) = (String::new(), Vec::new());
    for letter in name.chars() {
        let is_operator = text.trim_end_matches(['<', '>', '-', '=', '(']).ends_with("operator");
        // No name starts with its arguments: this is `<T as Trait>` or `(anonymous namespace)`.
        let is_name = text.is_empty() || text.ends_with("::") || is_operator;
        match letter {
            '<' if !(closers.is_empty() && is_name) => closers.push('>'),
            '(' if !closers.is_empty() || !(is_name || with_parameters) => closers.push(')'),
            _ if closers.last() == Some(&letter) => _ = closers.pop(),
            _ => text.extend(closers.is_empty().then_some(letter)),
        }
    }
    text.trim().trim_end_matches(" const").to_owned()
}

pub fn abridged(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.len() > LONGEST { plain(&name, false).into() } else { name }
}

/// Those of `names` that `pattern` stands for: the ones that it spells or globs, or else those that it does
/// without their parameters, their template arguments, their scopes or the compiler's suffixes.
pub fn matching(pattern: &str, names: &[Cow<'_, str>]) -> Vec<usize> {
    let all = |is_meant: &dyn Fn(&str) -> bool| {
        Some((0..names.len()).filter(|&index| is_meant(&names[index])).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
    };
    let (glob, short) = (WildMatch::new(pattern), plain(pattern, false));
    let ends_in = |name: &str, wanted: &str| {
        let (name, wanted) = (name.replace(' ', ""), wanted.replace(' ', ""));
        let stem = name.split_once("[clone").or(name.split_once('.')).map_or(&*name, |(stem, _)| stem);
        [&*name, stem]
            .iter()
            .any(|it| it.strip_suffix(&wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with("::")))
    };
    all(&|name| name == pattern)
        .or_else(|| all(&|name| glob.matches(name)))
        .or_else(|| all(&|name| ends_in(&plain(name, true), &plain(pattern, true))))
        .or_else(|| all(&|name| ends_in(&plain(name, false), &short)))
        .unwrap_or_default()
}

/// A few of `names` that are like `pattern`, the likest first.
pub fn suggestions(pattern: &str, names: &[Cow<'_, str>]) -> Vec<String> {
    let pattern = plain(pattern, false).to_lowercase();
    let likeness = |name: &str| {
        let (name, like) = (name.to_lowercase(), |it: &str| strsim::jaro_winkler(it, &pattern));
        like(&name).max(name.rsplit("::").next().map_or(0.0, like)).max(if name.contains(&pattern) {
            0.9
        } else {
            0.0
        })
    };
    let names = names.iter().map(|name| plain(name, false));
    let mut rated: Vec<_> = names.map(|name| (likeness(&name), name)).filter(|it| it.0 >= 0.8).collect();
    rated.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    rated.dedup();
    rated.into_iter().take(5).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 7] = [
        "Server::handle_request",
        "handle",
        "std::map<int, void (*)(int)>::at",
        "pow(int, int)",
        "pow(double, int)",
        "parse.isra.0",
        "Less::operator()",
    ];

    #[test]
    fn a_function_goes_by_any_of_its_spellings() {
        for (pattern, meant) in [
            ("Server::handle_request(Request const&)", &[0][..]),
            ("handle_request", &[0]),
            ("handle", &[1]),
            ("*handle*", &[0, 1]),
            ("map::at", &[2]),
            ("pow", &[3, 4]),
            ("pow(int,int)", &[3]),
            ("parse", &[5]),
            ("operator()", &[6]),
            ("request", &[]),
        ] {
            assert_eq!(matching(pattern, &NAMES.map(Cow::from)), meant, "{pattern}");
        }
        assert_eq!(suggestions("handel_request", &NAMES.map(Cow::from))[0], NAMES[0]);
    }
}
