//! Any text for the trace reader, which must give a valid trace or a short error with a real line.
//!
//! `cargo fuzz run --sanitizer none trace -- -dict=fuzz/trace.dict -max_total_time=600`
#![no_main]

use support::trace::{Operation, Trace, TraceError, parse, parse_sizes};

/// Writes a trace out again, and checks on the way that a replay could trust it.
fn clean_text(trace: &Trace) -> String {
    let mut live = Vec::new();
    let lines = trace.operations.iter().map(|&operation| match operation {
        Operation::Allocate { slot, size, alignment } => {
            assert!(slot == live.len() && alignment.is_power_of_two());
            live.push(true);
            format!("a {slot} {size} {alignment}\n")
        }
        Operation::Free { slot } => {
            assert!(std::mem::take(&mut live[slot]), "a double free");
            format!("f {slot}\n")
        }
        Operation::Frame => "frame\n".to_owned(),
    });
    let text = lines.collect();
    assert_eq!(live.len(), trace.slot_count);
    text
}

fn check_error(error: &TraceError, text: &str) {
    let TraceError::Line { line, .. } = error else { panic!("no line in: {error}") };
    assert!((1..=text.split(['\n', '\r']).count()).contains(line));
    let message = error.to_string();
    assert!(message.len() < 500 && !message.contains(char::is_control), "{message:?}");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &*String::from_utf8_lossy(bytes);
    match parse_sizes(text) {
        Ok(blocks) => assert!(blocks.iter().all(|block| block.alignment.is_power_of_two())),
        Err(error) => check_error(&error, text),
    }
    match parse(text) {
        Ok(trace) => {
            assert_eq!(trace.lines.len(), trace.operations.len());
            assert!(trace.lines.is_sorted_by(|earlier, later| earlier < later));
            let untidy = text.to_ascii_uppercase().replace(' ', " \t").replace('\n', "\r\n");
            for same in [clean_text(&trace), format!("\u{feff}{untidy}")] {
                assert_eq!(parse(&same).unwrap().operations, trace.operations);
            }
        }
        Err(error) => check_error(&error, text),
    }
});
