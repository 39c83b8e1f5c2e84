//! The bytes that moves and padding leave over in a page.

use wgpu_heap::DefragmentationStrategy::Full;
use wgpu_heap::PoolDescriptor;

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

#[apply(device_test)]
async fn the_range_that_a_block_slid_far_away_from_reads_as_zeros(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(8 * KIB);
    let [hole, mut slid] = [5 * KIB, KIB].map(|size| zeros(&mut heap, pool, size));
    slid.rewrite(&mut heap);
    heap.free(hole.handle).unwrap();
    assert_eq!(defragment(&mut heap, &strategy(Full)).await.concat().len(), 1);
    let rest = zeros(&mut heap, pool, 7 * KIB);
    rig.assert_intact(&mut heap, &[slid, rest]).await;
}

#[apply(device_test)]
async fn a_volatile_allocation_that_grows_in_place_gains_zeros(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let all = blocks(&mut heap, pool, 2, KIB);
    let mut live = free_where(&mut heap, all, |position| position == 1);
    heap.set_volatile(live[0].handle, true).unwrap();
    settle(&mut heap).await;
    heap.end_frame();
    let change = heap.resize(live[0].handle, 2 * KIB).unwrap().moves[0];
    assert_eq!((change.new_offset, change.volatile), (change.old_offset, false));
    live[0].bytes.resize(2 * KIB as usize, 0);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn only_large_pages_that_wgpu_pads_leave_room_for_that(rig: &Rig) {
    let cases = [
        (Usages::VERTEX, MIB, 2 * MIB),
        (Usages::VERTEX, 2 * MIB, 4 * MIB - 256),
        (Usages::UNIFORM, 2 * MIB, 4 * MIB),
    ];
    for (usage, size, page) in cases {
        let mut heap = rig.heap();
        let pool = heap.create_pool(&PoolDescriptor { usage, ..Default::default() }).unwrap();
        heap.allocate(pool, size).unwrap();
        assert_eq!(heap.statistics().reserved_bytes, page, "{usage:?}");
    }
}
