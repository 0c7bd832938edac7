//! `--help`, the man page and the completions.

use std::process::Command;

use crate::{assert_holds, demo, printed};

/// The names in a help's list of commands.
fn commands(help: &str) -> Vec<&str> {
    let list =
        help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    list.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help").collect()
}

#[test]
fn every_command_has_examples_and_its_options_are_in_the_man_page() {
    let (overview, page) = (printed(&mut demo("--help")), printed(&mut demo("man")).replace("\\-", "-"));
    assert!(page.contains(".TH RPERF-DECODE 1"));
    assert!(page.contains(".SH DESCRIPTION\nrperf-decode reads"));
    assert!(!page.contains("\n.nf"), "lines that man cannot break overflow a terminal");
    assert!(commands(&overview).contains(&"buildid-list"));
    for name in commands(&overview) {
        let help = printed(&mut demo(&format!("{name} --help")));
        let (options, examples) = help.split_once("Examples:\n").unwrap_or_else(|| panic!("{name} has none"));
        assert_holds(examples, &[&format!("rperf-decode {name}")]);
        assert_holds(&page, &[&format!(".SS \"rperf-decode {name}\"")]);
        let lines = options.lines().map(str::trim).filter(|line| line.starts_with('-'));
        for option in lines.filter_map(|line| line.split([' ', '[']).find(|word| word.starts_with("--"))) {
            assert!(page.contains(option), "{name} {option}");
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let script = printed(&mut demo("completions bash"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("completions"), script).unwrap();
    let complete = |words: &str| {
        let ask = format!(
            r#". ./completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            function=$(complete -p rperf-decode); function=${{function#*-F }}
            ${{function%% *}} rperf-decode "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        printed(Command::new("bash").args(["-c", &ask]).current_dir(folder.path()))
    };
    assert_eq!(complete("rperf-decode scr"), "script\n");
    assert_eq!(complete("rperf-decode script --call-r"), "--call-ret-trace\n");
    assert_eq!(complete("rperf-decode buildid-list --with"), "--with-hits\n");
}
