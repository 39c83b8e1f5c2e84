//! Any bytes as a program for `VirtualHeap`, checked against the model after every operation.
//!
//! `cargo fuzz run --sanitizer none virtual_heap -- -max_len=1024 -max_total_time=600`
#![no_main]

use arbitrary::Unstructured;
use support::model::Model;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let mut model = Model::new(input.arbitrary().unwrap());
    while !input.is_empty() {
        model.apply(input.arbitrary().unwrap());
        model.audit();
    }
});
