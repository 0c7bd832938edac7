-- The views of perf's export-to-sqlite.py, with the same columns.
CREATE VIEW machines_view AS
    SELECT *, CASE WHEN id = 0 THEN 'unknown' WHEN pid = -1 THEN 'host' ELSE 'guest' END AS host_or_guest FROM machines;
CREATE VIEW dsos_view AS
    SELECT d.id, machine_id, host_or_guest, short_name, long_name, build_id
    FROM dsos d LEFT JOIN machines_view m ON m.id = machine_id;
CREATE VIEW symbols_view AS
    SELECT s.id, name, short_name AS dso, dso_id, sym_start, sym_end,
        CASE binding WHEN 0 THEN 'local' WHEN 1 THEN 'global' ELSE 'weak' END AS binding
    FROM symbols s LEFT JOIN dsos d ON d.id = dso_id;
CREATE VIEW threads_view AS
    SELECT t.id, machine_id, host_or_guest, process_id, t.pid, tid FROM threads t LEFT JOIN machines_view m ON m.id = machine_id;
CREATE VIEW comm_threads_view AS
    SELECT comm_id, comm AS command, thread_id, pid, tid
    FROM comm_threads LEFT JOIN comms c ON c.id = comm_id LEFT JOIN threads t ON t.id = thread_id;
CREATE VIEW call_paths_view AS
    SELECT c.id, printf('%x', c.ip) AS ip, c.symbol_id, s.name AS symbol, s.dso_id, s.dso AS dso_short_name, c.parent_id,
        printf('%x', p.ip) AS parent_ip, p.symbol_id AS parent_symbol_id, q.name AS parent_symbol, q.dso_id AS parent_dso_id,
        q.dso AS parent_dso_short_name
    FROM call_paths c JOIN call_paths p ON p.id = c.parent_id
        JOIN symbols_view s ON s.id = c.symbol_id JOIN symbols_view q ON q.id = p.symbol_id;
CREATE VIEW calls_view AS
    SELECT c.id, thread_id, pid, tid, comm AS command, call_path_id, printf('%x', ip) AS ip, symbol_id, name AS symbol,
        call_time, return_time, return_time - call_time AS elapsed_time, branch_count, insn_count, cyc_count,
        coalesce(round(1.0 * insn_count / cyc_count, 2), 0.0) AS IPC, call_id, return_id,
        CASE flags WHEN 0 THEN '' WHEN 1 THEN 'no call' WHEN 2 THEN 'no return' WHEN 3 THEN 'no call/return' WHEN 6 THEN 'jump' END AS flags,
        parent_call_path_id, c.parent_id
    FROM calls c LEFT JOIN call_paths p ON p.id = call_path_id LEFT JOIN symbols s ON s.id = symbol_id
        LEFT JOIN threads t ON t.id = thread_id LEFT JOIN comms m ON m.id = comm_id;
CREATE VIEW samples_view AS
    SELECT x.id, time, cpu, pid, tid, comm AS command, e.name AS event, printf('%x', ip) AS ip_hex, s.name AS symbol, sym_offset,
        d.short_name AS dso_short_name, printf('%x', to_ip) AS to_ip_hex, ts.name AS to_symbol, to_sym_offset,
        td.short_name AS to_dso_short_name, b.name AS branch_type_name, in_tx, insn_count, cyc_count,
        coalesce(round(1.0 * insn_count / cyc_count, 2), 0.0) AS IPC, flags
    FROM samples x LEFT JOIN threads t ON t.id = thread_id LEFT JOIN comms m ON m.id = comm_id
        LEFT JOIN selected_events e ON e.id = evsel_id LEFT JOIN branch_types b ON b.id = branch_type
        LEFT JOIN symbols s ON s.id = symbol_id LEFT JOIN dsos d ON d.id = x.dso_id
        LEFT JOIN symbols ts ON ts.id = to_symbol_id LEFT JOIN dsos td ON td.id = to_dso_id;
CREATE VIEW context_switches_view AS
    SELECT x.id, x.machine_id, time, cpu, o.pid AS pid_out, o.tid AS tid_out, co.comm AS comm_out, i.pid AS pid_in,
        i.tid AS tid_in, ci.comm AS comm_in, CASE flags WHEN 0 THEN 'in' WHEN 1 THEN 'out' ELSE 'out preempt' END AS flags
    FROM context_switches x JOIN threads o ON o.id = thread_out_id JOIN comms co ON co.id = comm_out_id
        JOIN threads i ON i.id = thread_in_id JOIN comms ci ON ci.id = comm_in_id;

CREATE VIEW ptwrite_view AS
    SELECT id, time, cpu, printf('%x', payload) AS payload_hex, CASE WHEN exact_ip THEN 'True' ELSE 'False' END AS exact_ip
    FROM ptwrite JOIN samples USING (id);
CREATE VIEW cbr_view AS SELECT id, time, cpu, cbr, mhz, percent FROM cbr JOIN samples USING (id);
CREATE VIEW mwait_view AS
    SELECT id, time, cpu, printf('%x', hints) AS hints_hex, printf('%x', extensions) AS extensions_hex FROM mwait JOIN samples USING (id);
CREATE VIEW pwre_view AS
    SELECT id, time, cpu, cstate, subcstate, CASE WHEN hw THEN 'True' ELSE 'False' END AS hw FROM pwre JOIN samples USING (id);
CREATE VIEW exstop_view AS
    SELECT id, time, cpu, CASE WHEN exact_ip THEN 'True' ELSE 'False' END AS exact_ip FROM exstop JOIN samples USING (id);
CREATE VIEW pwrx_view AS
    SELECT id, time, cpu, deepest_cstate, last_cstate,
        CASE wake_reason WHEN 1 THEN 'Interrupt' WHEN 2 THEN 'Timer Deadline' WHEN 4 THEN 'Monitored Address' WHEN 8 THEN 'HW'
            ELSE wake_reason END AS wake_reason
    FROM pwrx JOIN samples USING (id);
CREATE VIEW power_events_view AS
    SELECT x.id, x.time, x.cpu, name AS event, ifnull(cbr, '') AS cbr, ifnull(mhz, '') AS mhz, ifnull(percent, '') AS percent,
        ifnull(hints_hex, '') AS hints_hex, ifnull(extensions_hex, '') AS extensions_hex, ifnull(cstate, '') AS cstate,
        ifnull(subcstate, '') AS subcstate, ifnull(hw, '') AS hw, ifnull(exact_ip, '') AS exact_ip,
        ifnull(deepest_cstate, '') AS deepest_cstate, ifnull(last_cstate, '') AS last_cstate, ifnull(wake_reason, '') AS wake_reason
    FROM samples x JOIN selected_events e ON e.id = evsel_id LEFT JOIN cbr ON cbr.id = x.id LEFT JOIN mwait_view m ON m.id = x.id
        LEFT JOIN pwre ON pwre.id = x.id LEFT JOIN exstop ON exstop.id = x.id LEFT JOIN pwrx_view w ON w.id = x.id
    WHERE name IN ('cbr', 'mwait', 'exstop', 'pwre', 'pwrx');
