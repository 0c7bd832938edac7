//! Tests of the reader and the writer, through the public interface.

mod by_hand;
mod compression;
mod damage;
mod events;
mod generate;
mod order;
mod records;
mod round_trip;
mod samples;
mod sources;
mod threads;
mod time;
mod tracepoints;
mod writer;
