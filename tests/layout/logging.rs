//! What is logged, and what is not.

use support::logging::logged;
use wgpu_heap::*;

use crate::fixture::*;

fn labelled(pages: &[&str]) -> Fixture {
    Fixture::new(PoolDescriptor { label: Some("meshes"), ..pages_of(2 * KIB) }).draw(pages)
}

#[test]
fn pages_are_logged_as_they_come_and_go() {
    let mut heap = labelled(&[".."]);
    assert_eq!(logged(|| heap.trim()), [r#"DEBUG pool "meshes": released a page of 2048 bytes"#]);
    assert_eq!(logged(|| heap.add(4)), [r#"DEBUG pool "meshes": created a page of 2048 bytes"#]);
}

#[test]
fn the_end_of_a_process_is_logged_with_its_figures() {
    let mut heap = labelled(&["a.", "b."]);
    assert_eq!(
        logged(|| heap.run(Default::default())).last().unwrap(),
        "INFO defragmentation finished: 1 moves of 1024 bytes in 2 passes released 2048 bytes"
    );
    heap.begin_defragmentation(&Default::default()).unwrap();
    let lines = logged(|| heap.cancel_defragmentation());
    assert!(lines.concat().starts_with("INFO defragmentation cancelled: 0 moves"), "{lines:?}");
}

#[test]
fn the_end_of_a_job_of_defragment_is_logged_once() {
    let mut heap = labelled(&["a.", "b."]);
    let lines =
        logged(|| (0..200).map(|_| heap.defragment(&Default::default())).collect::<Vec<_>>());
    let ends = lines.iter().filter(|&line| line == r#"DEBUG pool "meshes": defragmented"#);
    assert_eq!((ends.count(), lines.len()), (1, 2), "{lines:?}");
}

#[test]
fn a_job_that_found_nothing_is_not_repeated_on_an_unchanged_pool() {
    let mut heap = labelled(&["A.", "B."]);
    let lines =
        logged(|| (0..200).map(|_| heap.defragment(&Default::default())).collect::<Vec<_>>());
    assert_eq!(lines.len(), 1, "{lines:?}");
}

#[test]
fn a_dropped_heap_warns_of_each_pool_that_leaks() {
    let mut heap = labelled(&["ab", "c."]);
    heap.switch_to(PoolDescriptor::default());
    let freed = heap.add(4);
    heap.free(freed).unwrap();
    heap.switch_to(PoolDescriptor::default());
    heap.add(6);
    let expected = [
        r#"WARN pool "meshes": 3 allocation(s) of 3072 bytes in all were never freed"#,
        r#"WARN pool "unlabelled": 1 allocation(s) of 6 bytes in all were never freed"#,
    ];
    assert_eq!(logged(|| drop(heap)), expected);
}

#[test]
fn a_dry_run_logs_nothing() {
    let mut heap = Fixture::growing();
    heap.scatter(1000, 4 * KIB, 20);
    let lines = logged(|| heap.estimate_defragmentation(&with(DefragmentationStrategy::Full)));
    assert_eq!(lines, [""; 0]);
}

#[test]
fn the_calls_of_an_ordinary_frame_log_nothing() {
    let mut heap = Fixture::growing();
    let kept = heap.add(KIB);
    let lines = logged(|| {
        let temporary = heap.fill(10, 100);
        heap.replace(kept, 2 * KIB).unwrap();
        heap.locate(kept).unwrap();
        heap.release(&temporary);
        heap.defragment(&Default::default())
    });
    assert_eq!(lines, [""; 0]);
}
