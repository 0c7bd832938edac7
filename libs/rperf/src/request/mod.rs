//! What a caller asks of a pass. It is plain data, and knows no recording.

mod filter;
mod itrace;
mod options;

pub use self::filter::Filter;
pub use self::itrace::{Itrace, ItraceError, MemorySamples, Period};
pub use self::options::Options;
pub(crate) use self::options::crowding;
