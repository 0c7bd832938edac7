//! Opens a perf recording, decodes its hardware trace and yields samples.
