//! Which samples, stacks and records the output has.

use rperf_fixture::random::{Options, Simulation};
use rperf_perf_data::{BranchSampleType, Feature, SampleType};

use crate::*;

/// perf 7.3 loses the callchains, and with `--strip` the samples.
#[test]
fn fi7_recorded_samples_keep_the_stacks_that_the_trace_gives_them() {
    let folder = Folder::with(&[PROGRAM, CYCLES]);
    for strip in ["", "--strip"] {
        for (letters, has_chain, has_branches) in [("G", true, false), ("L", false, true), ("GL", true, true)]
        {
            let data = folder.inject(&format!("--itrace={letters} {strip}"));
            let fields = event(&data, "cycles:u").attr.sample_type;
            assert_eq!(fields.contains(SampleType::CALLCHAIN), has_chain);
            assert_eq!(fields.contains(SampleType::BRANCH_STACK), has_branches);
            assert_eq!(data.raw_feature(Feature::BRANCH_STACK).is_some(), has_branches);
            let [sample] = samples(&data, "cycles:u")[..] else {
                panic!("{letters} {strip}: not one sample")
            };
            assert_eq!((sample.ip, sample.period), (0x1008, 1000));
            assert_eq!(callchain(&sample), if has_chain { vec![USER, 0x1008, 0x1005] } else { vec![] });
            assert_eq!(
                branch_stack(&sample),
                if has_branches { vec![BRANCHES[1], BRANCHES[0]] } else { vec![] }
            );
            let fields = "-F event,ip,sym,brstack";
            let direct = folder.text(&format!("script --itrace={letters} {fields}"));
            assert_eq!(folder.text(&format!("script -i out.data {fields}")), direct);
        }
    }
}

#[test]
fn the_trace_gives_way_to_its_samples_and_strip_leaves_only_those() {
    use RecordType as R;
    let folder = Folder::with(&[PROGRAM, CYCLES]);
    let input = folder.open("perf.data");
    for (strip, kept) in [("", 1), ("--strip", 0)] {
        let data = folder.inject(&format!("--itrace=b {strip}"));
        assert_eq!(branch_samples(&data, "branches:u"), BRANCHES);
        assert_eq!((samples(&data, "cycles:u").len(), count(&data, R::SWITCH)), (kept, kept));
        for kind in [R::AUXTRACE, R::AUXTRACE_INFO, R::AUX, R::ITRACE_START] {
            assert_eq!((count(&input, kind) > 0, count(&data, kind)), (true, 0), "{kind}");
        }
        assert_eq!((count(&data, R::MMAP2), count(&data, R::COMM)), (3, 1));
        assert_eq!((data.raw_feature(Feature::AUXTRACE), data.features()), (None, input.features()));
    }
}

#[test]
fn instruction_samples_have_their_stacks_in_the_oldest_layout() {
    let folder = Folder::with(&[PROGRAM]);
    let in_library = |data: &PerfData| {
        let all = samples(data, "instructions:u");
        let addresses: Vec<_> = all.iter().map(|sample| sample.ip).collect();
        assert_eq!(addresses, [0x1000, 0x1007, 0x1008, 0x7000, 0x100a, 0x1005]);
        (callchain(&all[3]), branch_stack(&all[3]))
    };
    let data = folder.inject("--itrace=i1igl2 --no-join-gaps");
    assert_eq!(in_library(&data), (vec![USER, 0x7000, 0x100a, 0x1005], vec![BRANCHES[4], BRANCHES[3]]));
    assert_eq!(event(&data, "instructions:u").attr.branch_sample_type, BranchSampleType::ANY);
    // The header's third word is the size of an attr and a section. PERF_ATTR_SIZE_VER2 is 80.
    assert_eq!(fs::read(folder.path("out.data")).unwrap()[16..24], (80u64 + 16).to_le_bytes());
    for options in ["--itrace=i1il2", "--itrace=i1il2 --no-join-gaps --join-gaps"] {
        assert_eq!(in_library(&folder.inject(options)).1, [BRANCHES[4], BRANCHES[1]]);
    }
}

/// The layouts are `perf_synth_intel_psb` and `perf_synth_intel_cbr`, after their padding.
#[test]
fn psb_and_cbr_samples_have_perfs_raw_data_in_either_byte_order() {
    for order in ["little", "big"] {
        let settings = format!("[recording]\nnominal-ratio 20\nbyte-order {order}");
        let folder = Folder::with(&[
            &settings,
            &PROGRAM.replace("psb; tsc 1000", "psb; tsc 900; cbr 20; psbend; psb; tsc 1000"),
        ]);
        let data = folder.inject("--itrace=p");
        assert_eq!(samples(&data, "psb")[1].raw, [0, 0, 0, 0, 16 + 8 + 4 + 2, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(
            samples(&data, "cbr")[0].raw,
            [[20, 0, 20, 0], 1_000_000u32.to_le_bytes(), [0; 4]].concat()
        );
        let numbers =
            ["cbr", "psb"].map(|name| (event(&data, name).attr.kind, event(&data, name).attr.config));
        assert_eq!(numbers, [(1 << 31, 5), (1 << 31, 6)]);
        assert_eq!(folder.text("script -i out.data"), folder.text("script --itrace=p"));
    }
}

#[test]
fn lost_trace_becomes_an_error_record_and_is_reported() {
    // After an overflow, the return to `main` is not compressed.
    let program =
        PROGRAM.replace("tip used", "ovf; fup work.hit; tip used").replace("TT", "T; tip main.back");
    let folder = Folder::with(&[&program]);
    let data = folder.inject("--itrace=e");
    let errors = data.records().filter_map(|record| match record.unwrap().parse().unwrap() {
        Body::AuxtraceError(error) => Some((error.kind, error.code, error.tid, error.ip, error.message)),
        _ => None,
    });
    assert_eq!(errors.collect::<Vec<_>>(), [(1, 7, 100, 0x1008, &b"Overflow packet"[..])]);
    assert_eq!(count(&folder.inject("--itrace=b"), RecordType::AUXTRACE_ERROR), 0);
    let (status, message) = folder.failure("inject --itrace=b --strict -o strict.data");
    assert!(status == 3 && message.contains("overflow"), "{status}: {message}");
    assert!(!samples(&folder.open("strict.data"), "branches:u").is_empty());
}

#[test]
fn itrace_without_letters_makes_perfs_default_events() {
    let data = Folder::with(&[PROGRAM]).inject("--itrace");
    let names: Vec<_> = data.events()[2..].iter().map(|event| event.name.as_str()).collect();
    assert_eq!(names, ["branches:u", "instructions:u", "cycles:u", "transactions", "ptwrite", "cbr", "psb"]);
    assert_eq!(event(&data, "instructions:u").attr.sample_period, 100_000);
}

#[test]
fn a_long_trace_reads_back_as_script_prints_it_whatever_the_jobs() {
    for seed in 0..3 {
        let folder = Folder::new();
        let options = Options { instructions: 60_000, overflows: false, ..Options::from_seed(seed) };
        Simulation::with_options(seed, options).write(folder.0.path()).unwrap();
        let pipe = |jobs| folder.run(&format!("inject -b --itrace=bpi97igl8 --jobs {jobs}")).stdout;
        assert!(pipe(1) == pipe(5), "seed {seed}");
        assert!(count(&folder.inject("--itrace=bi97igl8"), RecordType::FINISHED_ROUND) > 1);
        let fields = "-F comm,tid,period,event,ip,sym,dso,brstack";
        let direct = folder.text(&format!("script --itrace=i97igl8 {fields}"));
        folder.inject("--itrace=i97igl8");
        assert!(
            direct.lines().count() > 500 && folder.text(&format!("script -i out.data {fields}")) == direct
        );
    }
}

/// The ids of a PEBS record's registers are the SDM's, and a sample has them in the order of `PERF_REG_X86_*`.
#[test]
fn a_pebs_record_gives_its_sample_the_registers_that_the_event_asks_for() {
    let (flags, ip, ax, cx, bx, sp, r8) = (0x246, 0x1002, 0xa, 0xc, 0xb, 0x7ff0, 8);
    let trace = format!(
        "[recording]\naux-output\n[image /bin/app]\nmain: nop; nop\n.after: syscall\n[intel-pt]
        psb; tsc 1000; psbend; mode.exec 64; pge main
        bbp 4 8; bip 0 8 0x1001; bip 1 8 1
        bbp 1 8; bip 0 8 {flags}; bip 1 8 {ip}; bip 2 8 {ax}; bip 3 8 {cx}; bip 5 8 {bx}; bip 6 8 {sp}; bip 10 8 {r8}
        bep ip; fup main.after; pgd"
    );
    let folder = Folder::with(&[&trace]);
    let ask = |events: &mut Vec<Event>| {
        let attr = &mut events.last_mut().unwrap().attr;
        attr.sample_type |= SampleType::REGS_INTR;
        attr.sample_regs_intr = [0, 1, 2, 7, 8, 9, 16].map(|number| 1 << number).iter().sum();
    };
    folder.rewrite(ask, |writer, record| writer.copy(record).unwrap());
    let data = folder.inject("--itrace=o");
    let [sample] = samples(&data, "cycles:u")[..] else { panic!("not one sample") };
    assert_eq!(sample.interrupt_registers.values.iter().collect::<Vec<_>>(), [ax, bx, cx, sp, ip, flags, r8]);
    assert_eq!((sample.ip, sample.interrupt_registers.abi), (0x1001, 2));
}
