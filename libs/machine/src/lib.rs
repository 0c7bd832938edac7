//! Threads, mappings, images and symbols of a recorded machine, over time.
