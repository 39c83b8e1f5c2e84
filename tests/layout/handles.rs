//! Stale and foreign handles, and the limits on pools.

use std::collections::HashSet;

use wgpu_heap::*;

use crate::fixture::*;

#[track_caller]
fn assert_allocation_is_refused(heap: &mut Fixture, allocation: Allocation, error: Error) {
    let errors = [
        heap.refusal(|heap| heap.locate(allocation)),
        heap.refusal(|heap| heap.free(allocation)),
        heap.refusal(|heap| heap.replace(allocation, 4)),
        heap.refusal(|heap| heap.resize(allocation, 4)),
        heap.refusal(|heap| heap.set_pinned(allocation, true)),
        heap.refusal(|heap| heap.set_volatile(allocation, true)),
        heap.refusal(|heap| heap.set_tag(allocation, 1)),
    ];
    assert_eq!(errors[..], vec![error; 7]);
}

#[track_caller]
fn assert_pool_is_refused(heap: &mut Fixture, pool: Pool, error: Error) {
    let descriptor = DefragmentationDescriptor { pool: Some(pool), ..Default::default() };
    let errors = [
        heap.refusal(|heap| heap.allocate(pool, 4)),
        heap.refusal(|heap| heap.epoch(pool)),
        heap.refusal(|heap| heap.pages(pool).map(drop)),
        heap.refusal(|heap| heap.resize_pool(pool, KIB)),
        heap.refusal(|heap| heap.destroy_pool(pool)),
        heap.refusal(|heap| heap.defragment(&descriptor)),
        heap.refusal(|heap| heap.begin_defragmentation(&descriptor)),
        heap.refusal(|heap| heap.estimate_defragmentation(&descriptor)),
        heap.refusal(|heap| heap.pool_statistics(pool)),
    ];
    assert_eq!(errors[..], vec![error; 9]);
}

#[test]
fn a_handle_is_stale_from_its_free_on() {
    let mut heap = Fixture::drawn(&["ab"]);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    assert_allocation_is_refused(&mut heap, freed, Error::StaleHandle);
    heap.end_frame();
    assert_allocation_is_refused(&mut heap, freed, Error::StaleHandle);
    heap.add(KIB);
    assert_allocation_is_refused(&mut heap, freed, Error::StaleHandle);
}

#[test]
fn the_handles_of_a_destroyed_pool_never_reach_its_successor() {
    let mut heap = Fixture::growing();
    let (pool, allocation) = (heap.pool, heap.add(4));
    let page = heap.page(allocation);
    heap.free(allocation).unwrap();
    heap.destroy_pool(pool).unwrap();
    heap.switch_to(PoolDescriptor::default());
    let successor = heap.add(4);
    assert_ne!(heap.page(successor), page);
    assert_pool_is_refused(&mut heap, pool, Error::StaleHandle);
    assert_allocation_is_refused(&mut heap, allocation, Error::StaleHandle);
}

#[test]
fn the_handles_of_an_identical_heap_are_foreign() {
    let [mut heap, other] = [(); 2].map(|()| Fixture::drawn(&["a."]));
    assert_pool_is_refused(&mut heap, other.pool, Error::ForeignHandle);
    assert_allocation_is_refused(&mut heap, other.named('a'), Error::ForeignHandle);
}

#[test]
fn a_pool_slot_that_runs_out_of_generations_never_revives_a_handle() {
    let mut heap = VirtualHeap::new(&HeapDescriptor::default());
    let mut past = HashSet::new();
    for _ in 0..(1 << 16) + 2 {
        let pool = heap.create_pool(&PoolDescriptor::default()).unwrap();
        assert!(past.insert(pool));
        heap.destroy_pool(pool).unwrap();
    }
    let pool = heap.create_pool(&PoolDescriptor::default()).unwrap();
    assert_eq!(heap.epoch(pool), Ok(0));
    assert!(past.into_iter().all(|old| heap.epoch(old) == Err(Error::StaleHandle)));
}

#[test]
fn a_heap_refuses_a_pool_past_its_limit_until_one_is_destroyed() {
    let mut heap = VirtualHeap::new(&HeapDescriptor::default());
    let descriptor = PoolDescriptor::default();
    let pools: Vec<_> = (0..4096).map(|_| heap.create_pool(&descriptor).unwrap()).collect();
    let refusal = Error::LimitReached { what: "pools in a heap", limit: 4096 };
    assert_eq!(heap.create_pool(&descriptor), Err(refusal));
    heap.destroy_pool(pools[7]).unwrap();
    let pool = heap.create_pool(&descriptor).unwrap();
    assert_eq!(heap.allocate(pool, 4).map(Allocation::pool), Ok(pool));
}
