//! Reads and writes Linux perf.data files and pipes.
