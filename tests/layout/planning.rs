//! The planner's finer choices: which page goes first, where blocks land, and when it gives up.

use wgpu_heap::DefragmentationStrategy::{Balanced, Fast, Full};
use wgpu_heap::*;

use crate::fixture::*;

/// A growing pool with one page of 64 MiB, which holds four allocations of `size`.
fn nearly_empty(size: u64) -> Fixture {
    let mut heap = Fixture::growing();
    let freed = [heap.add(32 * MIB)];
    heap.fill(4, size);
    heap.release(&freed);
    heap
}

#[test]
fn of_two_pages_that_are_equally_full_the_larger_is_released() {
    let mut heap = Fixture::growing();
    heap.scatter(12, 64 * KIB, 4);
    assert_eq!(heap.page_sizes(), [256 * KIB, 512 * KIB]);
    heap.run(with(Fast));
    assert_eq!(heap.page_sizes(), [256 * KIB]);
}

#[test]
fn it_gives_up_after_three_pages_in_a_row_that_cannot_be_emptied() {
    for strategy in STRATEGIES {
        let run = Fixture::drawn(&["aaaaa..."; 5]).run(with(strategy));
        assert_eq!(run.reasons(), [LeftoverReason::NoRoom; 3], "{strategy:?}");
    }
}

#[test]
fn a_nearly_packed_pool_is_compacted_for_a_page_once_two_pages_are_free() {
    for (splintered, released) in [(1, 0), (2, 8 * KIB)] {
        let mut pages = vec![".aa.....", ".hhhhhh."];
        pages.extend(vec!["P.P.P.P."; splintered]);
        pages.extend(["ffffffff"; 40]);
        assert_eq!(Fixture::drawn(&pages).run(with(Balanced)).report.bytes_released, released);
    }
}

#[test]
fn the_rest_of_a_run_that_fits_no_hole_whole_still_stays_together() {
    let mut heap = Fixture::drawn(&["P.P.P.P.P..P", "xyz........."]);
    heap.run(with(Fast));
    assert!(heap.picture()[0].ends_with("PyzP"), "{:?}", heap.picture());
}

#[test]
fn blocks_of_one_size_fill_one_destination_page_after_another() {
    let host = "PPP.".repeat(8);
    let mut heap = Fixture::drawn(&[&host, &host, &format!("{:.<32}", "abcdefghijklmnop")]);
    heap.run(with(Fast));
    let guests: Vec<_> = heap.picture().iter().map(|page| page.replace('P', "")).collect();
    assert_eq!(guests, ["abcdefgh", "ijklmnop"]);
}

#[test]
fn one_pass_compacts_as_many_pages_as_its_limits_allow() {
    let run = Fixture::drawn(&[".a.bbbbb"; 3]).run(with(Full));
    assert_eq!((run.passes.len(), run.report.allocations_moved), (1, 6));
}

#[test]
fn every_strategy_blames_the_pins_for_pages_that_it_would_have_released() {
    for strategy in STRATEGIES {
        let run = Fixture::drawn(&["A...", "B..."]).run(with(strategy));
        assert_eq!(run.reasons(), [LeftoverReason::Pinned; 2], "{strategy:?}");
    }
}

#[test]
fn a_pin_is_not_blamed_in_a_page_that_is_not_worth_compacting() {
    assert_eq!(Fixture::drawn(&[".A.bbbbbbbb"]).run(with(Balanced)).reasons(), []);
}

#[test]
fn a_swap_spans_passes_only_if_the_released_pages_cover_its_new_page() {
    for (released, passes) in [(480 * KIB, 4), (480 * KIB - 4, 0)] {
        let mut heap = nearly_empty(100 * KIB);
        let spare = heap.add_with(AllocationDescriptor { dedicated: true, ..sized(released) });
        heap.free(spare).unwrap();
        assert_eq!(heap.run(moves_a_pass(1)).passes.len(), passes);
    }
}

#[test]
fn defragment_keeps_to_its_pace_while_it_swaps_a_page_for_a_smaller_one() {
    let mut heap = nearly_empty(2 * MIB);
    assert_eq!(heap.steps(Default::default()).len(), 2);
    assert_eq!(heap.page_sizes(), [9 * MIB]);
}

#[test]
fn defragment_swaps_for_a_page_with_room_for_two_frames_of_habitual_churn() {
    for (churn, needed) in [(4, 400 * KIB + 4), (128 * KIB, 656 * KIB)] {
        let mut heap = nearly_empty(100 * KIB);
        let earlier = heap.add(churn);
        heap.release(&[earlier]);
        let later = heap.add(churn);
        heap.free(later).unwrap();
        heap.defragment(&Default::default()).unwrap();
        assert_eq!(heap.page_sizes().len(), 1);
        assert!((needed..=needed * 5 / 4).contains(&heap.reserved()), "{:?}", heap.page_sizes());
    }
}
