//! A snapshot's `.ini` files, a fixture's manifest, expected results, excerpts and tables of source lines, and
//! the values of `--itrace` and `--image`.

#![no_main]

use std::num::NonZeroUsize;

use rperf::machine::Overlay;
use rperf::{Itrace, Options, Recording};
use rperf_fuzz::staged::{self, Staged};
use rperf_regress::Mode;

libfuzzer_sys::fuzz_target!(
    init: staged::seed("text", |path| [".ini", ".excerpt", "lines", "option"].iter().any(|end| path.ends_with(end))),
    |input: &[u8]| { staged::run(input, test); }
);

fn test(staged: &Staged<'_>) {
    let source = staged::source(&staged.folder);
    if staged.file.ends_with("expected.ini") {
        rperf_regress::run(std::slice::from_ref(&staged.folder), &Mode::Check, NonZeroUsize::MIN);
    } else if staged.file.ends_with("option") {
        let text = String::from_utf8_lossy(staged.bytes);
        _ = text.parse::<Overlay>();
        if let (Ok(itrace), Ok(recording)) = (text.parse::<Itrace>(), Recording::open(&source)) {
            let mut options = Options::new(itrace);
            options.jobs = NonZeroUsize::MIN;
            _ = recording.for_each(&options, |_| ());
        }
    } else {
        rperf_fuzz::decode(&source, staged.selector);
        _ = Recording::open(&source).map(|recording| rperf_fuzz::look_up(recording.machine()));
    }
}
