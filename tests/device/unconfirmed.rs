//! What the layout does while a page waits for its verdict, and after a bad one. Only a native
//! device can be told when verdicts arrive.

use wgpu_heap::testing::BufferKind;
use wgpu_heap::{Error, Heap, PoolDescriptor};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

fn fail_next_page(heap: &mut Heap) {
    heap.faults().fail = Some((BufferKind::Page, 0));
}

#[apply(device_test)]
async fn a_page_that_fails_at_once_is_tried_again_without_room_to_grow(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = heap.create_pool(&PoolDescriptor::default()).unwrap();
    fail_next_page(&mut heap);
    let live = [block(&mut heap, pool, MIB)];
    assert_eq!(heap.statistics().reserved_bytes, MIB);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_page_that_fails_at_once_is_tried_again_if_idle_pages_can_go(rig: &Rig) {
    let (mut heap, idle) = rig.heap_with_pages(KIB);
    let freed = blocks(&mut heap, idle, 1, KIB);
    free_all(&mut heap, freed);
    heap.end_frame();
    let pool = heap.create_pool(&paged(Usages::VERTEX, 4 * KIB)).unwrap();
    fail_next_page(&mut heap);
    block(&mut heap, pool, 4 * KIB);
    assert_eq!(heap.statistics().reserved_bytes, 4 * KIB);
    fail_next_page(&mut heap);
    assert_refused!(heap.allocate(pool, KIB), Error::OutOfMemory { .. });
}

#[apply(device_test)]
async fn a_page_that_fails_late_takes_its_pending_ranges_with_it(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    heap.faults().late = true;
    let sound = blocks(&mut heap, pool, 1, 4 * KIB);
    fail_next_page(&mut heap);
    let doomed = blocks(&mut heap, pool, 2, KIB);
    free_all(&mut heap, sound);
    free_all(&mut heap, doomed);
    settle(&mut heap).await;
    heap.check();
    assert_eq!((heap.statistics().page_count, heap.statistics().pending_bytes), (1, 4 * KIB));
}

#[apply(device_test)]
async fn defragmentation_moves_nothing_into_a_page_that_awaits_its_verdict(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    heap.faults().late = true;
    let all = blocks(&mut heap, pool, 4, KIB);
    settle(&mut heap).await;
    let live = free_where(&mut heap, all, |position| position > 0);
    fail_next_page(&mut heap);
    heap.allocate(pool, 2 * KIB).unwrap();
    assert_eq!(defragment(&mut heap, &Default::default()).await.concat(), []);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_process_ends_although_every_pass_finds_a_new_page_unconfirmed(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    heap.faults().late = true;
    heap.begin_defragmentation(&Default::default()).unwrap();
    let passes = (0..200).take_while(|_| {
        heap.allocate(pool, KIB).unwrap();
        heap.begin_defragmentation_pass().unwrap();
        !heap.end_defragmentation_pass().unwrap()
    });
    assert_eq!(passes.count(), 64);
}
