//! Tests of the module through its public API.
