//! A process that the caller runs pass by pass.

use std::assert_matches;

use wgpu_heap::DefragmentationStrategy::{Fast, Full};
use wgpu_heap::*;

use crate::fixture::*;

/// A heap in its first pass, in which `w` has moved and `x`, `y` and `z` have destinations.
fn in_first_pass() -> Fixture {
    let mut heap = Fixture::drawn(&["AAAA....", "wxyz...."]);
    heap.open_pass(DefragmentationDescriptor { strategy: Fast, ..moves_a_pass(1) });
    assert_eq!(heap.picture(), ["AAAAw...", ".xyz...."]);
    heap
}

fn sizes_of(passes: &[Vec<Move>]) -> Vec<usize> {
    passes.iter().map(Vec::len).collect()
}

#[test]
fn a_move_takes_effect_when_its_pass_begins_and_the_page_goes_when_it_ends() {
    let mut heap = Fixture::drawn(&["aaaa..bb", "...cc..."]);
    let (allocation, pages) = (heap.named('c'), heap.page_ids());
    let [moved] = heap.open_pass(Default::default())[..] else { panic!("not one move") };
    assert_eq!((moved.allocation, moved.tag, moved.size), (allocation, b'c'.into(), 2 * KIB));
    assert_eq!((moved.old_page, moved.old_offset), (pages[1], 3 * KIB));
    assert_eq!((moved.new_page, moved.new_offset), (pages[0], 4 * KIB));
    assert_eq!(heap.picture(), ["aaaaccbb", "........"]);
    heap.end_defragmentation_pass().unwrap();
    assert_eq!(heap.picture(), ["aaaaccbb"]);
    assert_eq!(heap.end_frame().destroyed_pages, [pages[1]]);
}

#[test]
fn the_report_counts_what_moved_and_what_was_released() {
    let mut heap = Fixture::drawn(&["AAAA....", "xyyy....", "........"]);
    assert_eq!(heap.defragmentation_report(), None);
    let report = heap.run(moves_a_pass(1)).report;
    assert_eq!((report.allocations_moved, report.bytes_moved), (2, 4 * KIB));
    assert_eq!((report.passes, report.bytes_released), (3, 16 * KIB));
}

#[test]
fn each_pass_fills_its_limits_and_never_exceeds_them() {
    let both = DefragmentationDescriptor { max_bytes_to_move: 4 * KIB, ..moves_a_pass(3) };
    let cases = [
        (DefragmentationDescriptor::default(), &[7][..]),
        (moves_a_pass(5), &[5, 2]),
        (bytes_a_pass(4 * KIB), &[4, 3]),
        (bytes_a_pass(4 * KIB - 1), &[3, 3, 1]),
        (both, &[3, 3, 1]),
    ];
    for pages in [&["AAAAAAAA.......", "abcdefg........"][..], &[".a.b.c.d.e.f.g."]] {
        for (descriptor, sizes) in cases {
            assert_eq!(sizes_of(&Fixture::drawn(pages).run(descriptor).passes), sizes);
        }
    }
}

#[test]
fn pools_share_the_limit_of_a_pass() {
    let mut heap = Fixture::new(pages_of(8 * KIB));
    heap.scatter(16, KIB, 2);
    heap.switch_to(pages_of(8 * KIB));
    heap.scatter(16, KIB, 2);
    assert_eq!(sizes_of(&heap.run(moves_a_pass(3)).passes), [3, 3, 2]);
}

#[test]
fn a_volatile_allocation_costs_no_bytes() {
    let mut heap = Fixture::drawn(&["AAAA....", "vvvb...."]);
    let volatile = heap.named('v');
    heap.set_volatile(volatile, true).unwrap();
    let run = heap.run(bytes_a_pass(KIB));
    let flags: Vec<_> = run.passes[0].iter().map(|moved| moved.volatile).collect();
    assert_eq!((flags, run.report.bytes_moved), (vec![true, false], KIB));
}

#[test]
fn a_process_for_one_pool_leaves_the_others_alone() {
    let mut heap = Fixture::drawn(&["a.", "b.", ".."]);
    heap.switch_to(pages_of(2 * KIB));
    heap.scatter(4, KIB, 2);
    let pool = Some(heap.pool);
    let report = heap.run(DefragmentationDescriptor { pool, ..Default::default() }).report;
    assert_eq!(heap.picture(), ["a.", "b.", "..", "++"]);
    assert_eq!(report.bytes_released, 2 * KIB);
}

#[test]
fn calls_out_of_order_say_what_has_to_come_first() {
    #[track_caller]
    fn expect(error: Error, advice: &str) {
        assert_matches!(error, Error::OutOfOrder { reason } if reason.contains(advice));
    }
    let mut heap = Fixture::drawn(&["a.", "b."]);
    let start = "call begin_defragmentation first";
    expect(heap.refusal(|heap| heap.begin_defragmentation_pass()), start);
    expect(heap.refusal(|heap| heap.end_defragmentation_pass()), start);
    expect(heap.refusal(|heap| heap.cancel_defragmentation()), start);

    heap.begin_defragmentation(&Default::default()).unwrap();
    expect(heap.refusal(|heap| heap.end_defragmentation_pass()), "call begin_defragmentation_pass");
    heap.begin_defragmentation_pass().unwrap();
    expect(heap.refusal(|heap| heap.begin_defragmentation_pass()), "call end_defragmentation_pass");
    let second = heap.refusal(|heap| heap.begin_defragmentation(&Default::default()));
    assert_eq!(second, Error::DefragmentationInProgress);
    assert_eq!(heap.finish().report.bytes_released, 2 * KIB);
}

#[test]
fn a_pass_may_stay_open_across_frames() {
    let mut heap = in_first_pass();
    (0..100).for_each(|_| drop(heap.end_frame()));
    assert!(heap.is_defragmenting());
    heap.finish();
    assert_eq!(heap.picture(), ["AAAAwxyz"]);
    assert!(!heap.is_defragmenting());
}

#[test]
fn an_allocation_freed_after_planning_gives_its_destination_back() {
    let mut heap = in_first_pass();
    let freed = heap.named('y');
    heap.free(freed).unwrap();
    heap.finish();
    heap.add(KIB);
    assert_eq!(heap.picture(), ["AAAAwx+z"]);
}

#[test]
fn an_allocation_pinned_after_planning_stays() {
    let mut heap = in_first_pass();
    let pinned = heap.named('y');
    heap.set_pinned(pinned, true).unwrap();
    let run = heap.finish();
    assert_eq!(heap.offset(pinned), 2 * KIB);
    let left = run.report.left.last().unwrap();
    assert_eq!((left.page, left.reason), (heap.page(pinned), LeftoverReason::Pinned));
}

#[test]
fn an_allocation_resized_after_planning_is_not_moved_by_the_old_plan() {
    let mut heap = in_first_pass();
    let grown = heap.named('z');
    heap.resize(grown, 3 * KIB).unwrap();
    heap.finish();
    assert_eq!(heap.picture(), ["AAAAw...", ".xyzzz.."]);
}

#[test]
fn new_allocations_avoid_the_page_that_is_being_emptied() {
    let mut heap = Fixture::drawn(&["AA......", "xyz....."]);
    heap.open_pass(moves_a_pass(1));
    heap.add(KIB);
    heap.finish();
    assert_eq!(heap.picture(), ["AAxyz+.."]);
}

#[test]
fn a_closed_page_is_reopened_rather_than_the_pool_grown() {
    let mut heap = in_first_pass();
    heap.add(4 * KIB);
    assert_eq!(heap.picture(), ["AAAAw...", ".xyz++++"]);
    let left = heap.cancel_defragmentation().unwrap().left;
    assert_eq!((left[1].page, left[1].reason), (heap.page_ids()[1], LeftoverReason::InUse));
}

#[test]
fn a_page_that_the_open_pass_has_emptied_is_reopened_too() {
    let mut heap = Fixture::drawn(&["AAA.", "b..."]);
    heap.open_pass(Default::default());
    heap.add(4 * KIB);
    heap.finish();
    assert_eq!(heap.picture(), ["AAAb", "++++"]);
}

#[test]
fn cancelling_keeps_what_has_moved_and_gives_back_what_was_planned() {
    let mut heap = in_first_pass();
    assert_eq!(heap.cancel_defragmentation().unwrap().allocations_moved, 1);
    assert!(!heap.is_defragmenting());
    heap.add(3 * KIB);
    heap.add(4 * KIB);
    assert_eq!(heap.picture(), ["AAAAw+++", ".xyz++++"]);
}

#[test]
fn cancelling_releases_what_the_open_pass_has_emptied() {
    let mut heap = Fixture::drawn(&["AAA.", "b..."]);
    heap.open_pass(Default::default());
    assert_eq!(heap.cancel_defragmentation().unwrap().bytes_released, 4 * KIB);
    assert_eq!(heap.picture(), ["AAAb"]);
}

#[test]
fn a_process_outlives_the_pool_that_it_works_on() {
    let mut heap = in_first_pass();
    heap.release(&['A', 'w', 'x', 'y', 'z'].map(|name| heap.named(name)));
    let pool = heap.pool;
    heap.destroy_pool(pool).unwrap();
    assert_eq!(heap.finish().report.allocations_moved, 1);
    heap.end_frame();
    assert_eq!(heap.reserved(), 0);
}

#[test]
fn a_process_takes_up_what_was_freed_while_it_ran() {
    let mut heap = Fixture::drawn(&["AAA.", "b...", "CCCC", "dddd"]);
    heap.open_pass(Default::default());
    let shrunk = ['C', 'd'].map(|name| heap.named(name));
    shrunk.into_iter().for_each(|allocation| drop(heap.resize(allocation, 2 * KIB).unwrap()));
    heap.finish();
    assert_eq!(heap.picture(), ["AAAb", "CCdd"]);
}

#[test]
fn a_process_ends_although_the_caller_keeps_making_work_for_it() {
    for strategy in STRATEGIES {
        let mut heap = Fixture::new(pages_of(16 * KIB));
        heap.scatter(64, KIB, 2);
        heap.open_pass(DefragmentationDescriptor { strategy, ..moves_a_pass(16) });
        let passes = (0..200).take_while(|_| {
            heap.scatter(32, KIB, 4);
            !heap.end_defragmentation_pass().unwrap() && heap.begin_defragmentation_pass().is_ok()
        });
        assert!(passes.count() < 200, "{strategy:?}");
    }
}

#[test]
fn a_second_run_moves_nothing_but_a_harder_strategy_still_can() {
    let mut heap = Fixture::drawn(&["a..b...c.", "....d...."]);
    assert_eq!(heap.run(with(Fast)).report.allocations_moved, 1);
    let again = heap.run(with(Fast)).report;
    assert_eq!((again.passes, again.allocations_moved), (1, 0));
    heap.run(with(Full));
    assert_eq!(heap.detailed_statistics().pools[0].total.hole_count, 1);
}

#[test]
fn a_dry_run_changes_nothing_and_foretells_the_real_one() {
    for strategy in STRATEGIES {
        let mut heap = Fixture::growing();
        let kept = heap.scatter(3000, 1500, 4);
        heap.set_pinned(kept[0], true).unwrap();
        heap.free(kept[1]).unwrap();
        let descriptor = DefragmentationDescriptor { strategy, ..bytes_a_pass(MIB) };
        let before = heap.snapshot();
        let estimate = heap.estimate_defragmentation(&descriptor).unwrap();
        assert_eq!((heap.snapshot(), heap.is_defragmenting()), (before, false));
        assert!(estimate.bytes_moved > 0 && estimate.bytes_released > 0);
        assert_eq!(heap.run(descriptor).report, estimate);
    }
}
