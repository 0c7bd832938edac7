//! Builds test recordings from readable scenarios.
