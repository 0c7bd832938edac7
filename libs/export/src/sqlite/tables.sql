-- The tables of perf's export-to-sqlite.py, but for `samples`. In each, the id 0 stands for what is not known.
CREATE TABLE selected_events (id integer PRIMARY KEY, name text);
CREATE TABLE machines (id integer PRIMARY KEY, pid integer, root_dir text);
CREATE TABLE threads (id integer PRIMARY KEY, machine_id bigint, process_id bigint, pid integer, tid integer);
CREATE TABLE comms (id integer PRIMARY KEY, comm text, c_thread_id bigint, c_time bigint, exec_flag boolean);
CREATE TABLE comm_threads (id integer PRIMARY KEY, comm_id bigint, thread_id bigint);
CREATE TABLE dsos (id integer PRIMARY KEY, machine_id bigint, short_name text, long_name text, build_id text);
CREATE TABLE symbols (id integer PRIMARY KEY, dso_id bigint, sym_start bigint, sym_end bigint, binding integer, name text);
CREATE TABLE branch_types (id integer PRIMARY KEY, name text);
CREATE TABLE call_paths (id integer PRIMARY KEY, parent_id bigint, symbol_id bigint, ip bigint);
CREATE TABLE calls (
    id integer PRIMARY KEY, thread_id bigint, comm_id bigint, call_path_id bigint, call_time bigint, return_time bigint,
    branch_count bigint, call_id bigint, return_id bigint, parent_call_path_id bigint, flags integer, parent_id bigint,
    insn_count bigint, cyc_count bigint
);
CREATE TABLE context_switches (
    id integer PRIMARY KEY, machine_id bigint, time bigint, cpu integer, thread_out_id bigint, comm_out_id bigint,
    thread_in_id bigint, comm_in_id bigint, flags integer
);

-- These share their ids with `samples`.
CREATE TABLE ptwrite (id integer PRIMARY KEY, payload bigint, exact_ip integer);
CREATE TABLE cbr (id integer PRIMARY KEY, cbr integer, mhz integer, percent integer);
CREATE TABLE mwait (id integer PRIMARY KEY, hints integer, extensions integer);
CREATE TABLE pwre (id integer PRIMARY KEY, cstate integer, subcstate integer, hw integer);
CREATE TABLE exstop (id integer PRIMARY KEY, exact_ip integer);
CREATE TABLE pwrx (id integer PRIMARY KEY, deepest_cstate integer, last_cstate integer, wake_reason integer);

INSERT INTO selected_events VALUES (0, 'unknown');
INSERT INTO machines VALUES (0, 0, 'unknown'), (1, -1, '');
INSERT INTO threads VALUES (0, 0, 0, -1, -1);
INSERT INTO comms VALUES (0, 'unknown', 0, 0, 0);
INSERT INTO dsos VALUES (0, 0, 'unknown', 'unknown', '');
INSERT INTO symbols VALUES (0, 0, 0, 0, 0, 'unknown');
-- The path 1 is the root of all others.
INSERT INTO call_paths VALUES (0, 0, 0, 0), (1, 0, 0, 0);
INSERT INTO calls VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

-- An id is the flags of a branch, as in perf_dlfilter.h.
INSERT INTO branch_types VALUES
    (0x3, 'call'), (0x5, 'return'), (0x9, 'conditional jump'), (0x43, 'software interrupt'), (0x45, 'return from interrupt'),
    (0x13, 'system call'), (0x15, 'return from system call'), (0x21, 'asynchronous branch'), (0x63, 'hardware interrupt'),
    (0x81, 'transaction abort'), (0x803, 'vm entry'), (0x1003, 'vm exit'), (0, 'no branch');
INSERT INTO branch_types
    SELECT id | 0x100, 'trace begin / ' || name FROM branch_types UNION ALL SELECT id | 0x200, name || ' / trace end' FROM branch_types;
INSERT INTO branch_types VALUES (0x1, 'unconditional jump'), (0x101, 'trace begin'), (0x201, 'trace end');
