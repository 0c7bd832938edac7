//! The SQLite export. The columns and their meanings are those of perf's `export-to-sqlite.py`.

use rusqlite::Connection;
use rusqlite::types::Value;
use tempfile::TempDir;

use crate::{assert_holds, build, command_in, fixtures, printed, run};

/// `main` runs 3 instructions, each call of `it's` 3, and each of `leaf` 2.
fn exported(arguments: &str) -> (TempDir, Connection) {
    let folder = build(
        "[image /bin/app]
         main:  call it_s; call it_s; syscall
         it_s:  nop; call leaf; ret
         leaf:  nop; ret
         [events]
         6000 sample leaf it_s main period=7
         7000 switch-out to=200
         [intel-pt]
         psb; tsc 1000; cbr 20; psbend; mode.exec 64; pge main; tnt TT; tsc 5000; tnt TT; pgd; ptw 4 0x5a",
    );
    let app = folder.path().join("root/bin/app");
    let mut bytes = std::fs::read(&app).unwrap();
    let name = bytes.windows(4).position(|name| name == b"it_s").unwrap();
    bytes[name + 2] = b'\'';
    std::fs::write(app, bytes).unwrap();
    assert_eq!(printed(&mut command_in(folder.path(), &format!("--symfs root {arguments}"))), "");
    let database = Connection::open(folder.path().join("calls.db")).unwrap();
    (folder, database)
}

pub fn rows(database: &Connection, query: &str) -> Vec<String> {
    let mut query = database.prepare(query).unwrap();
    let columns = query.column_count();
    let text = |value| match value {
        Value::Integer(number) => number.to_string(),
        Value::Text(text) => text,
        other => format!("{other:?}"),
    };
    let rows = query.query_map([], |row| {
        (0..columns).map(|column| row.get(column).map(text)).collect::<Result<Vec<_>, _>>()
    });
    rows.unwrap().map(|row| row.unwrap().join("|")).collect()
}

#[test]
fn calls_have_their_paths_and_instructions() {
    let (_folder, database) = exported("export --format sqlite -o calls.db");
    assert_eq!(
        rows(
            &database,
            "SELECT id, parent_id, command, tid, symbol, insn_count, flags FROM calls_view WHERE id > 0"
        ),
        [
            "1|0|app|100|main|13|no return",
            "2|1|app|100|it's|5|",
            "3|2|app|100|leaf|2|",
            "4|1|app|100|it's|5|",
            "5|4|app|100|leaf|2|"
        ]
    );
    // So the viewer's call graph goes from a path to those under it.
    let under = "SELECT name, short_name, count(*) FROM calls JOIN call_paths p ON p.id = call_path_id
        JOIN symbols s ON s.id = symbol_id JOIN dsos d ON d.id = dso_id WHERE parent_call_path_id = 2 GROUP BY call_path_id";
    assert_eq!(rows(&database, under), ["it's|app|2"]);
    assert_eq!(rows(&database, "SELECT comm FROM comms WHERE has_calls"), ["app"]);
    for view in rows(&database, "SELECT name FROM sqlite_master WHERE type = 'view'") {
        assert!(!rows(&database, &format!("SELECT * FROM {view}")).is_empty(), "{view}");
    }
}

/// The ids and the counts of branches are those that perf 7.3 gives its script.
#[test]
fn calls_have_their_branch_samples_and_cycles() {
    let (_folder, database) = exported("export --format sqlite --itrace=b -o calls.db");
    let query =
        "SELECT symbol, call_id, return_id, branch_count FROM calls_view WHERE parent_id > 0 ORDER BY id";
    assert_eq!(rows(&database, query), ["it's|2|5|3", "leaf|3|4|1", "it's|6|9|3", "leaf|7|8|1"]);
    // The clock runs at 2 GHz.
    let query = "SELECT elapsed_time, cyc_count FROM calls_view WHERE symbol = 'main'";
    assert_eq!(rows(&database, query), ["4000|8000"]);
}

#[test]
fn the_idle_thread_and_interrupts_have_their_own_samples() {
    let folder = build(
        "[recording]
         kernel
         [image /kernel at=0xffffffff81000000 kernel]
         idle:    call sleep
         .back:   nop
         poll:    nop; call sleep
         .back:   nop
         sleep:   ret
         handler: iret
         [intel-pt cpu=0 thread=0]
         psb; tsc 1000; psbend; mode.exec 64; pge idle; fup sleep; tip handler; tsc 3000; tip sleep; tnt T; fup poll; pgd
         [intel-pt cpu=1 thread=0]
         psb; tsc 2000; psbend; mode.exec 64; pge poll; tsc 4000; tnt T; fup sleep; pgd",
    );
    printed(&mut command_in(
        folder.path(),
        "export --symfs root --vmlinux root/kernel --format sqlite -o calls.db",
    ));
    let query = "SELECT c.symbol, a.cpu, a.branch_type_name, b.cpu, b.branch_type_name, branch_count FROM calls_view c
        JOIN samples_view a ON a.id = call_id JOIN samples_view b ON b.id = return_id WHERE parent_id > 0 ORDER BY call_id";
    assert_eq!(
        rows(&Connection::open(folder.path().join("calls.db")).unwrap(), query),
        [
            "sleep|0|call|0|return|3",
            "handler|0|hardware interrupt|0|return from interrupt|1",
            "sleep|1|call|1|return|1"
        ]
    );
}

#[test]
fn the_calls_of_real_runs_are_those_of_latency_and_lie_between_their_samples() {
    for fixture in ["intel-pt-threads", "intel-pt-signals", "etm4-processes", "intel-bts-worker"] {
        let (recording, folder) = (fixtures().join("recorded").join(fixture), TempDir::new().unwrap());
        let text = |command| printed(command_in(folder.path(), command).arg("-i").arg(&recording));
        text("export --format sqlite -o calls.db");
        let database = Connection::open(folder.path().join("calls.db")).unwrap();
        let latency: serde_json::Value = serde_json::from_str(&text("latency --json")).unwrap();
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for function in latency["functions"].as_array().unwrap() {
            let calls = ["calls", "cut_calls"].map(|key| function[key].as_u64().unwrap());
            *counts.entry(function["name"].as_str().unwrap()).or_default() += calls[0] + calls[1];
        }
        assert_eq!(
            rows(&database, "SELECT symbol, count(*) FROM calls_view WHERE id > 0 GROUP BY 1 ORDER BY 1"),
            counts.iter().map(|(name, count)| format!("{name}|{count}")).collect::<Vec<_>>(),
            "{fixture}"
        );
        let query = "WITH branches AS MATERIALIZED (
                SELECT id, thread_id, symbol_id, to_symbol_id, to_sym_offset,
                    row_number() OVER (PARTITION BY thread_id ORDER BY id) AS number
                FROM samples WHERE evsel_id = (SELECT id FROM selected_events WHERE name LIKE 'branches%'))
            SELECT count(*) > 20, sum(a.to_symbol_id IS NOT c.symbol_id OR a.to_sym_offset > 0 OR a.thread_id != c.thread_id
                OR b.symbol_id IS NOT c.symbol_id OR b.number - a.number != branch_count)
            FROM calls_view c LEFT JOIN branches a ON a.id = call_id LEFT JOIN branches b ON b.id = return_id
            WHERE c.id > 0 AND c.flags = ''";
        assert_eq!(rows(&database, query), ["1|0"], "{fixture}");
    }
}

#[test]
fn samples_have_their_branches_and_details() {
    let (_folder, database) = exported("export --format sqlite -o calls.db");
    let branches = rows(
        &database,
        "SELECT time, ip_hex, symbol, sym_offset, to_symbol, branch_type_name FROM samples_view WHERE event LIKE 'branches%'",
    );
    assert_eq!(
        branches[..3],
        ["1000|0|unknown|0|main|trace begin", "1000|1000|main|0|it's|call", "1000|100d|it's|1|leaf|call"]
    );
    assert_eq!(
        branches[8..],
        ["5000|1012|it's|6|main|return", "5000|100a|main|10|unknown|system call / trace end"]
    );
    let sampled = "SELECT period, symbol, parent_symbol FROM samples JOIN call_paths_view p ON p.id = call_path_id WHERE period > 1";
    assert_eq!(rows(&database, sampled), ["7|leaf|it's"]);
    assert_eq!(rows(&database, "SELECT payload_hex, exact_ip FROM ptwrite_view"), ["5a|False"]);
    assert_eq!(rows(&database, "SELECT cbr, percent FROM cbr_view"), ["20|200"]);
    assert_eq!(
        rows(&database, "SELECT time, tid_out, flags FROM context_switches_view WHERE time = 7000"),
        ["7000|100|out"]
    );
}

#[test]
fn a_pipe_gets_the_same_database_as_a_file() {
    let (folder, _) = exported("export --format sqlite -o calls.db");
    let piped = command_in(folder.path(), "export --symfs root --format sqlite").output().unwrap();
    assert!(piped.stdout == std::fs::read(folder.path().join("calls.db")).unwrap());
}

#[test]
fn perfs_script_is_served_and_no_other() {
    let line =
        "script --itrace=bep -s ~/libexec/perf-core/scripts/python/export-to-sqlite.py calls.db branches";
    let (folder, database) = exported(line);
    assert_eq!(rows(&database, "SELECT count(*) FROM pragma_table_info('samples')"), ["21"]);
    assert!(database.prepare("SELECT * FROM calls").is_err());
    assert_holds(&run(&mut command_in(folder.path(), line)).stderr, &["calls.db is already there"]);
    let other = run(&mut command_in(folder.path(), "script -s flamegraph.py"));
    assert_eq!(other.status, 2);
    assert_holds(&other.stderr, &["use --json, --dlfilter or the rperf library"]);
}
