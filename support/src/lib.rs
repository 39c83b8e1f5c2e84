//! What the tests, examples and benchmarks share.
