//! What a refusal says to do, and what `defragment` then does for the refused request.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

/// A heap of 8 MiB that is filled with allocations of 4 KiB, which are returned.
fn filled(pool: PoolDescriptor) -> (Fixture, Vec<Allocation>) {
    let mut heap = Fixture::with_budget(8 * MIB, pool);
    let all = std::iter::from_fn(|| heap.try_add(4 * KIB).ok()).collect();
    heap.idle(8);
    (heap, all)
}

#[test]
fn later_is_kept_by_shrinking_another_pool_that_would_have_been_left_alone() {
    for pool in [PoolDescriptor::default(), pages_of(128 * KIB)] {
        let (mut heap, all) = filled(pool);
        heap.release(&all.into_iter().step_by(6).collect::<Vec<_>>());
        assert_eq!(heap.idle(10), 0);
        heap.switch_to(PoolDescriptor::default());
        assert_eq!(heap.remedy(512 * KIB), Remedy::Later);
        assert!(heap.insist(|heap| heap.try_add(512 * KIB)) <= 16);
    }
}

#[test]
fn freeing_what_the_remedy_names_is_enough_whichever_allocations_go() {
    let limited = PoolDescriptor { max_pages: Some(8), ..pages_of(MIB) };
    for pool in [PoolDescriptor::default(), pages_of(MIB), limited, one_page_of(8 * MIB)] {
        let (mut heap, mut all) = filled(pool);
        let Remedy::Free { bytes } = heap.remedy(512 * KIB) else { panic!("{pool:?}") };
        assert!(bytes <= 3 * MIB, "{bytes} for {pool:?}");
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        heap.release(&all[..bytes.div_ceil(4 * KIB) as usize]);
        heap.insist(|heap| heap.try_add(512 * KIB));
    }
}

#[test]
fn a_page_that_exceeds_what_the_minimums_leave_can_never_be_had() {
    let pool = PoolDescriptor { min_bytes: 6 * MIB, ..Default::default() };
    let mut heap = Fixture::with_budget(8 * MIB, pool);
    heap.add(KIB);
    heap.switch_to(PoolDescriptor::default());
    assert_eq!(heap.remedy(3 * MIB), Remedy::Never);
}

#[test]
fn nothing_is_promised_of_pages_that_hold_pins() {
    let (mut heap, all) = filled(pages_of(128 * KIB));
    let live = heap.thin(&all, 2);
    assert_eq!(heap.remedy(64 * KIB), Remedy::Later);
    live.iter().step_by(16).for_each(|&pin| heap.set_pinned(pin, true).unwrap());
    let error = heap.refusal(|heap| heap.try_add(128 * KIB));
    assert_matches!(error, Error::OutOfBudget { reclaimable: 0, remedy: Remedy::Free { .. }, .. });
}

#[test]
fn what_is_said_to_be_reclaimable_is_most_of_what_a_process_releases_and_never_more() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut heap = Fixture::with_budget(16 * MIB, pages_of(256 * KIB));
    let all: Vec<_> = std::iter::from_fn(|| heap.try_add(random.u64(1..3000)).ok()).collect();
    heap.thin(&all, 2);
    let Err(Error::OutOfBudget { reclaimable, .. }) = heap.try_add(256 * KIB) else { panic!() };
    let released = heap.run(with(DefragmentationStrategy::Full)).report.bytes_released;
    assert!((released * 7 / 8..=released).contains(&reclaimable), "{reclaimable} of {released}");
}

#[test]
fn the_pending_ranges_of_a_replaced_page_promise_no_hole() {
    let mut heap = Fixture::new(one_page_of(4 * KIB)).draw(&["abcd"]);
    let pool = heap.pool;
    heap.resize_pool(pool, 5 * KIB).unwrap();
    assert_matches!(heap.remedy(2 * KIB), Remedy::Free { .. });
}

#[test]
fn a_freed_dedicated_buffer_is_room_for_later() {
    let mut heap = Fixture::with_budget(8 * KIB, pages_of(4 * KIB)).draw(&["aaaa"]);
    let buffer = heap.add_with(AllocationDescriptor { dedicated: true, ..sized(4 * KIB) });
    heap.free(buffer).unwrap();
    assert_eq!(heap.remedy(KIB), Remedy::Later);
    assert_eq!(heap.insist(|heap| heap.try_add(KIB)), 1);
}

#[test]
fn space_that_alignment_takes_is_not_promised_even_with_one_allocation_a_page() {
    let mut heap =
        Fixture::with_budget(12 * KIB, PoolDescriptor { alignment: KIB, ..pages_of(KIB) });
    heap.fill(12, 4);
    assert_matches!(heap.remedy(4), Remedy::Free { .. });
}

/// A one-page pool in which `defragment` has just made a hole for a refused request of 2 KiB.
fn with_a_hole_made() -> Fixture {
    let mut heap = Fixture::new(one_page_of(8 * KIB)).draw(&[".a.bbbbb"]);
    assert_eq!(heap.remedy(2 * KIB), Remedy::Later);
    assert_eq!(heap.steps(Default::default()).len(), 1);
    heap
}

#[test]
fn a_hole_that_was_made_for_a_request_is_kept_from_later_ones() {
    let mut heap = with_a_hole_made();
    heap.try_add(KIB).unwrap_err();
    heap.add(2 * KIB);
}

#[test]
fn a_hole_is_given_up_within_three_frames_if_its_request_is_not_repeated() {
    for (frames, is_held) in [(1, true), (3, false)] {
        let mut heap = with_a_hole_made();
        heap.idle(frames);
        assert_eq!(heap.try_add(KIB).is_err(), is_held);
    }
}

#[test]
fn room_in_the_budget_is_kept_from_later_requests_too() {
    let mut heap = Fixture::full(&["aaaa", "bbbb"]);
    let first = heap.named('b');
    heap.free(first).unwrap();
    heap.switch_to(pages_of(4 * KIB));
    heap.try_add(4 * KIB).unwrap_err();
    heap.idle(1);
    let refused = heap.switch_to(pages_of(KIB));
    heap.try_add(KIB).unwrap_err();
    heap.allocate(refused, 4 * KIB).unwrap();
}

#[test]
fn a_refusal_in_a_pool_that_defragment_is_kept_from_does_not_keep_it_busy() {
    let mut heap = Fixture::new(one_page_of(8 * KIB)).draw(&[".a.bbbbb"]);
    heap.try_add(2 * KIB).unwrap_err();
    heap.switch_to(PoolDescriptor::default());
    let pool = Some(heap.pool);
    assert_eq!(heap.steps(DefragmentationDescriptor { pool, ..Default::default() }).len(), 0);
}

#[test]
fn near_the_budget_nothing_moves_for_a_request_until_it_has_been_repeated_for_eight_frames() {
    let (mut heap, all) = filled(pages_of(128 * KIB));
    heap.release(&all.into_iter().step_by(16).collect::<Vec<_>>());
    for _ in 0..8 {
        assert_matches!(heap.remedy(64 * KIB), Remedy::Free { .. });
        assert_eq!(heap.idle(1), 0);
    }
    heap.insist(|heap| heap.try_add(64 * KIB));
}

#[test]
fn a_hole_that_is_held_in_the_way_of_a_later_request_only_delays_it() {
    let mut heap = Fixture::new(one_page_of(12 * KIB)).draw(&[".a.b.c.d.eee"]);
    heap.try_add(2 * KIB).unwrap_err();
    assert_eq!(heap.remedy(4 * KIB), Remedy::Later);
    heap.insist(|heap| heap.try_add(4 * KIB));
}

#[test]
fn a_request_is_served_although_a_job_for_smaller_ones_has_just_used_up_its_cycles() {
    let mut heap = Fixture::new(one_page_of(64 * KIB));
    heap.scatter(1024, 64, 2);
    for size in (1..=6).map(|step| 64 + step * 64) {
        heap.try_add(size).unwrap_err();
        heap.insist(|heap| heap.try_add(size));
    }
    assert_eq!(heap.remedy(16 * KIB), Remedy::Later);
    heap.insist(|heap| heap.try_add(16 * KIB));
}

#[test]
fn a_hole_is_made_where_strides_leave_more_gaps_in_one_page_than_in_the_others() {
    let pool = PoolDescriptor { stride: 12, max_pages: Some(2), ..pages_of(96 * KIB) };
    let mut heap = Fixture::new(pool);
    let (tiny, large) = (heap.fill(8192, 4), heap.fill(128, 768));
    let freed = tiny.iter().step_by(8).chain(large.iter().step_by(6));
    heap.release(&freed.copied().collect::<Vec<_>>());
    heap.try_add(20 * KIB).unwrap_err();
    heap.insist(|heap| heap.try_add(20 * KIB));
}

#[test]
fn nothing_is_promised_of_a_page_that_a_lowered_budget_has_no_room_to_replace() {
    let mut heap = Fixture::growing();
    let blocks = heap.fill(2, 2 * MIB);
    heap.release(&blocks[1..]);
    heap.set_budget(Some(5 * MIB)).unwrap();
    heap.switch_to(PoolDescriptor::default());
    assert_matches!(heap.remedy(2 * MIB), Remedy::Free { .. });
}

#[test]
fn the_latest_allocation_counts_in_what_a_small_pool_promises() {
    let mut heap = Fixture::full(&["abcd....", "efgh....", "ijkl....", "mnop....", "........"]);
    assert_eq!(heap.remedy(9 * KIB), Remedy::Later);
    heap.add(5 * KIB);
    let error = heap.refusal(|heap| heap.try_add(5 * KIB));
    assert_matches!(error, Error::OutOfBudget { reclaimable: 0, .. });
}

#[test]
fn a_request_that_only_an_earlier_one_keeps_out_is_not_hopeless() {
    let mut heap = Fixture::with_budget(8 * MIB, Default::default());
    let (pool, old) = (heap.pool, heap.fill(1, 6 * MIB)[0]);
    heap.free(old).unwrap();
    assert_eq!(heap.allocate(pool, 7 * MIB).unwrap_err().remedy(), Remedy::Later);
    let remedy = heap.allocate(pool, 5 * MIB).unwrap_err().remedy();
    assert_eq!(remedy, Remedy::Free { bytes: 5 * MIB });
    heap.idle(1);
    let first = heap.allocate(pool, 7 * MIB).unwrap();
    heap.free(first).unwrap();
    heap.idle(1);
    heap.allocate(pool, 5 * MIB).unwrap();
}
