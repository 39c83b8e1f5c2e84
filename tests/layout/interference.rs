//! How defragmentation responds to what the caller does between its passes, and between its jobs.

use wgpu_heap::DefragmentationStrategy::{Fast, Full};
use wgpu_heap::*;

use crate::fixture::*;

const ONE_MOVE: DefragmentationDescriptor = DefragmentationDescriptor {
    strategy: Full,
    pool: None,
    max_bytes_to_move: 0,
    max_allocations_to_move: 1,
};

fn unpin(heap: &mut Fixture, name: char) {
    let pinned = heap.named(name);
    heap.set_pinned(pinned, false).unwrap();
}

/// Ends the open pass. Returns the moves of the next, unless the process has finished.
fn next_pass(heap: &mut Fixture) -> Option<Vec<Move>> {
    let finished = heap.end_defragmentation_pass().unwrap();
    (!finished).then(|| heap.begin_defragmentation_pass().unwrap().moves)
}

#[test]
fn compaction_goes_on_in_order_whatever_becomes_of_the_block_that_it_moved_last() {
    // It is freed, replaced at the far end of its page, or replaced in a new page.
    for new_size in [None, Some(16 * KIB), Some(256 * KIB)] {
        let mut heap = Fixture::drawn(&[&format!("{:.<128}", ".a.b.c.d.e.f")]);
        let mut moves = heap.open_pass(ONE_MOVE);
        for name in "abcdef".chars() {
            let allocation = heap.named(name);
            assert_eq!(moves[0].allocation, allocation, "{name}, {new_size:?}");
            match new_size {
                Some(size) => heap.replace(allocation, size).unwrap(),
                None => heap.free(allocation).unwrap(),
            }
            moves = next_pass(&mut heap).unwrap();
            heap.check();
        }
    }
}

#[test]
fn compaction_ends_although_the_caller_adds_a_block_for_each_that_it_moves() {
    let mut heap = Fixture::drawn(&[&format!("{:.<400}", ".a.b")]);
    heap.open_pass(ONE_MOVE);
    let passes = (0..100).take_while(|_| {
        // It is too large for the gap, so it lands in the way of the compaction.
        heap.add(3 * KIB);
        next_pass(&mut heap).is_some()
    });
    assert!(passes.count() < 20);
}

#[test]
fn a_page_that_was_pinned_after_planning_is_reported_as_pinned_on_cancelling() {
    let mut heap = Fixture::drawn(&["aaaaaa..", "xy......"]);
    heap.open_pass(ONE_MOVE);
    let stuck = heap.named('y');
    heap.set_pinned(stuck, true).unwrap();
    let [left] = heap.cancel_defragmentation().unwrap().left[..] else { panic!("not one page") };
    assert_eq!((left.page, left.reason), (heap.page(stuck), LeftoverReason::Pinned));
}

#[test]
fn a_process_and_defragment_both_return_to_a_page_that_was_unpinned_meanwhile() {
    for automatic in [true, false] {
        let mut heap = Fixture::drawn(&["A...", "B...", "CCC.", "d..."]);
        if automatic {
            heap.defragment(&with(Fast)).unwrap();
            unpin(&mut heap, 'B');
            heap.steps(with(Fast));
        } else {
            heap.open_pass(with(Fast));
            unpin(&mut heap, 'B');
            heap.finish();
        }
        assert_eq!(heap.page_ids().len(), 2, "{automatic}");
    }
}

#[test]
fn a_plan_survives_a_trim_that_drops_the_records_of_allocations_in_it() {
    let mut heap = Fixture::new(pages_of(KIB));
    let spacer = heap.add(KIB - 4);
    heap.add_with(AllocationDescriptor { pinned: true, ..sized(4) });
    let planned = heap.fill(200, 4);
    heap.release(&[spacer]);
    heap.open_pass(ONE_MOVE);
    heap.release(&planned[1..]);
    heap.trim();
    assert_eq!((heap.finish().report.allocations_moved, heap.reserved()), (1, KIB));
}

#[test]
fn a_process_that_found_nothing_looks_again_after_one_allocation_or_one_free() {
    let mut heap = Fixture::growing();
    heap.add(KIB);
    assert_eq!(heap.run(Default::default()).report.bytes_released, 0);
    let large = heap.add(3 * MIB);
    assert!(heap.run(Default::default()).report.bytes_released > 0);
    heap.add(KIB);
    heap.run(Default::default());
    heap.release(&[large]);
    heap.run(Default::default());
    assert_eq!(heap.page_sizes(), [256 * KIB]);
}

#[test]
fn a_refusal_moves_nothing_if_a_free_has_since_made_the_hole() {
    let page = format!("{:b<40}", ".a.c");
    let mut heap = Fixture::new(one_page_of(40 * KIB)).draw(&[&page]);
    heap.try_add(2 * KIB).unwrap_err();
    heap.release(&[heap.named('c')]);
    assert_eq!(heap.steps(Default::default()).len(), 0);
}

#[test]
fn an_immediate_pool_that_unloads_straight_after_a_job_gets_another_at_once() {
    let pool = PoolDescriptor { reuse: Reuse::Immediate, ..pages_of(4 * KIB) };
    let mut heap = Fixture::new(pool).draw(&["A...", "B...", "C...", "D..."]);
    heap.steps(Default::default());
    unpin(&mut heap, 'B');
    let freed = heap.named('A');
    heap.free(freed).unwrap();
    assert_eq!(heap.steps(Default::default()).len(), 1);
}
