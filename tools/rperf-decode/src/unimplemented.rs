//! Tells an option of perf's that is not implemented from a mistyped one, and from an abbreviation of ours.

use clap::builder::UnknownArgumentValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command};

use crate::perf_options::{accepted, lacking, lacking_anywhere};

/// Adds the options that do nothing, and makes an error of each option of perf's that would pass for an abbreviation, as `--cpu` for `--cpu-model`.
pub fn guarded(program: Command) -> Command {
    let shared = long_names(&program);
    guard(program, "", &shared)
}

/// `words` name the command, as in `lock report`.
fn guard(mut command: Command, words: &str, shared: &[String]) -> Command {
    for (letter, name, has_value) in accepted(words) {
        let action = if has_value { ArgAction::Set } else { ArgAction::SetTrue };
        command = command.arg(Arg::new(name).short(letter).long(name).hide(true).action(action));
    }
    let mut ours = [&long_names(&command), shared].concat();
    for name in lacking_anywhere().filter_map(|option| option.strip_prefix("--")) {
        if ours.iter().any(|own| own.starts_with(name)) && ours.iter().all(|own| own != name) {
            let error = UnknownArgumentValueParser::suggest("");
            let trap = Arg::new(name).long(name).hide(true).action(ArgAction::Set).num_args(0);
            command = command.arg(trap.default_missing_value("").value_parser(error));
            ours.push(name.to_owned());
        }
    }
    command.mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        guard(inner, words.trim_start(), shared)
    })
}

pub fn long_names(command: &Command) -> Vec<String> {
    command.get_arguments().filter_map(Arg::get_long).map(str::to_owned).collect()
}

/// What to say in place of `error`, if that is about an option of perf's.
pub fn refusal(program: &Command, error: &clap::Error) -> Option<String> {
    let option = error.get(ContextKind::InvalidArg)?.to_string();
    let usage = error.get(ContextKind::Usage)?.to_string();
    let words = usage.split_whitespace().skip(2).skip_while(|&word| program.find_subcommand(word).is_none());
    let command = words.take_while(|word| word.starts_with(char::is_lowercase)).collect::<Vec<_>>().join(" ");
    let is_unknown = match error.kind() {
        ErrorKind::UnknownArgument => true,
        // A guard takes no value, as in `--cpu=0`.
        ErrorKind::TooManyValues => {
            let inner =
                command.split_whitespace().try_fold(program, |outer, name| outer.find_subcommand(name));
            inner?.get_arguments().any(|it| it.is_hide_set() && it.get_long() == option.strip_prefix("--"))
        }
        _ => false,
    };
    // perf takes `--no-` before any option.
    let plain = option.replacen("--no-", "--", 1);
    let is_meant = |known: &str| is_unknown && (known == option || known == plain);
    if let Some((_, advice)) = lacking(&command).find(|&(known, _)| is_meant(known)) {
        return Some(format!("perf's option '{option}' is not implemented: {advice}"));
    }
    lacking_anywhere().any(is_meant).then(|| match &*command {
        "" => format!("the option '{option}' cannot stand before the command"),
        _ => format!("`{command}` has no option '{option}'"),
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    /// Each command with the words that call it, and the program itself.
    fn commands<'a>(command: &'a Command, words: &str) -> Vec<(String, &'a Command)> {
        let inner = command.get_subcommands().filter(|inner| !inner.is_hide_set());
        let inner = inner.flat_map(|inner| commands(inner, format!("{words} {}", inner.get_name()).trim()));
        inner.chain([(words.to_owned(), command)]).collect()
    }

    #[test]
    fn no_option_that_is_lacking_is_taken_for_another() {
        let (mut plain, mut program) =
            (Cli::command().disable_help_subcommand(true), guarded(Cli::command()));
        plain.build();
        for (words, command) in commands(&plain, "") {
            let ours = [long_names(command), accepted(&words).map(|(_, name, _)| name.to_owned()).collect()]
                .concat();
            let lacking = |words| lacking(words).map(|(option, _)| option);
            let is_foreign = |option: &&str| {
                option.strip_prefix("--").is_some_and(|name| ours.iter().all(|own| own != name))
            };
            for option in lacking(&words).chain(lacking_anywhere().filter(is_foreign)) {
                let is_perfs =
                    lacking(&words).any(|known| known == option || known == option.replace("--no-", "--"));
                for separator in [" ", "="] {
                    let line = format!("rperf-decode {words} {option}{separator}0,7");
                    let error = program.try_get_matches_from_mut(line.split_whitespace()).expect_err(&line);
                    let message = refusal(&program, &error).expect(&line);
                    assert!(message.contains(&format!("'{option}'")), "{line}: {message}");
                    assert_eq!(message.starts_with("perf's"), is_perfs, "{line}: {message}");
                }
            }
        }
    }
}
