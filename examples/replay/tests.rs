//! The tool from its arguments to its output and exit status. The device tests need an adapter.

use clap::Parser;
use serde_json::Value;
use tempfile::NamedTempFile;
use wgpu_heap::Snapshot;

use crate::replay::Replay;
use crate::{Options, Target, conclude, run};

const LEVEL: &str = include_str!("level.trace");
// Counted from the lines of that file, without the heap.
const ALLOCATIONS: u64 = 188;
const FINAL_ALLOCATIONS: u64 = 36;
const PEAK_LIVE_BYTES: u64 = 9_921_244;
const FINAL_LIVE_BYTES: u64 = 2_028_713;

/// The exit status, stdout and stderr.
fn invoke<'a>(trace: &str, flags: impl IntoIterator<Item = &'a str>) -> (u8, String, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, trace).unwrap();
    let mut arguments = vec!["replay", file.path().to_str().unwrap()];
    flags.into_iter().for_each(|flag| arguments.push(flag));
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let status = conclude(run(&Options::parse_from(arguments), &mut output), &mut errors);
    (status, String::from_utf8(output).unwrap(), String::from_utf8(errors).unwrap())
}

/// Looks up the numbers in the JSON of a successful run.
fn figures(trace: &str, flags: &str) -> impl Fn(&str) -> u64 + use<> {
    let (status, output, errors) = invoke(trace, flags.split_whitespace().chain(["--json"]));
    assert_eq!((status, errors.as_str()), (0, ""), "{flags}");
    let report: Value = serde_json::from_str(&output).unwrap();
    move |field| report[field].as_u64().unwrap_or_else(|| panic!("no {field} in {report}"))
}

#[test]
fn every_mode_counts_the_requested_bytes_and_only_defragmenting_returns_memory() {
    for defrag in ["off", "frame", "end"] {
        for strategy in ["fast", "balanced", "full"] {
            let flags = format!("--virtual --defrag {defrag} --strategy {strategy}");
            let figure = figures(LEVEL, &flags);
            assert_eq!(figure("peak_live_bytes"), PEAK_LIVE_BYTES, "{flags}");
            assert_eq!(figure("final_live_bytes"), FINAL_LIVE_BYTES, "{flags}");
            assert!(figure("peak_reserved_bytes") >= PEAK_LIVE_BYTES, "{flags}");
            assert_eq!(figure("verified"), 0, "{flags}");
            for field in ["bytes_moved", "allocations_moved", "passes"] {
                assert_eq!(figure(field) > 0, defrag != "off", "{field} with {flags}");
            }
            let returned = figure("final_reserved_bytes") < figure("peak_reserved_bytes");
            assert_eq!(returned, defrag != "off", "{flags}");
        }
    }
}

#[test]
fn by_default_everything_reads_back_from_less_than_half_the_memory() {
    let figure = figures(LEVEL, "");
    assert_eq!(figure("verified"), FINAL_ALLOCATIONS);
    assert!(2 * figure("final_reserved_bytes") < figure("trace_end_reserved_bytes"));
}

#[test]
fn a_device_keeps_the_contents_and_agrees_with_the_virtual_heap() {
    for reuse in ["after-frame", "immediate"] {
        let flags = format!("--defrag frame --strategy full --reuse {reuse}");
        let real = figures(LEVEL, &flags);
        assert_eq!(real("verified"), FINAL_ALLOCATIONS, "{flags}");
        assert!(real("verified_before_free") > 0, "{flags}");
        let model = figures(LEVEL, &format!("{flags} --virtual"));
        for field in ["peak_reserved_bytes", "final_reserved_bytes", "bytes_moved", "passes"] {
            assert_eq!(real(field), model(field), "{field} with {flags}");
        }
    }
}

#[test]
fn verify_all_reads_every_allocation_back() {
    let figure = figures(LEVEL, "--defrag off --verify-all");
    assert_eq!(figure("verified") + figure("verified_before_free"), ALLOCATIONS);
}

#[test]
fn immediate_reuse_needs_no_frames() {
    let chain = "a 0 1000000 4\nf 0\n".repeat(20);
    let peak = |flags| figures(&chain, flags)("peak_reserved_bytes");
    assert!(peak("--virtual") >= 20_000_000);
    assert!(peak("--virtual --reuse immediate") < 5_000_000);
}

#[test]
fn a_pass_limit_spreads_the_moves() {
    let figure = figures(LEVEL, "--virtual --pass-limit 512KiB");
    assert!(figure("passes") > figures(LEVEL, "--virtual")("passes"));
    assert!(figure("bytes_moved") <= figure("passes") * (512 << 10));
}

#[test]
fn one_wrong_byte_is_found_and_gives_status_1() {
    // The second allocation is larger than one readback, and its last word is partial.
    let trace = support::trace::parse("a 0 0 4\na 1 17000001 4\na 2 6 4").unwrap();
    let options = Options::parse_from(["replay", "unused"]);
    let mut target = Target::new(&options).unwrap();
    let mut replay = Replay::new(&trace, &mut target, &options).unwrap();
    replay.play(&trace).unwrap();
    let victim = replay.slots[1].unwrap().allocation;
    replay.target.device().unwrap().heap.write(victim, 17_000_000, &[0_u8]).unwrap();

    let (report, mut errors) = (replay.finish().unwrap(), Vec::new());
    assert_eq!((report.verified, report.mismatches), (2, 1));
    assert_eq!(conclude(Ok(report), &mut errors), 1);
    assert!(String::from_utf8(errors).unwrap().contains("line 2 differs at byte 17000000"));
}

#[test]
fn a_line_that_is_bad_or_cannot_be_met_gives_its_number_and_status_2() {
    for (line, flags, expected) in [
        ("f 2", "--virtual", "line 3: id 2 is freed, but was never allocated"),
        ("a 2 9000000000000 4", "", "line 3: 9000000000000 bytes can never fit"),
        ("a 2 700000 4", "--virtual --budget 1MiB", "line 3: 700000 bytes need a new page"),
    ] {
        let trace = format!("# title\na 1 700000 4\n{line}\n");
        let (status, output, errors) = invoke(&trace, flags.split_whitespace());
        assert_eq!((status, output.as_str()), (2, ""));
        assert!(errors.contains(expected), "{errors}");
    }
}

#[test]
fn the_snapshot_has_the_final_allocations_tagged_with_their_lines() {
    let file = NamedTempFile::new().unwrap();
    let flags = ["--virtual", "--snapshot", file.path().to_str().unwrap()];
    assert_eq!(invoke("a 5 10 4\na 6 20 4\n\na 7 30 4\nf 6", flags).0, 0);
    let snapshot: Snapshot = serde_json::from_reader(file).unwrap();
    let allocations = snapshot.pools[0].pages.iter().flat_map(|page| &page.allocations);
    let mut found: Vec<_> = allocations.map(|found| (found.tag, found.size)).collect();
    found.sort_unstable();
    assert_eq!(found, [(1, 10), (4, 30)]);
}
