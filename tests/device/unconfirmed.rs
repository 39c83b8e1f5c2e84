//! What the layout does while WebGPU has yet to confirm a page, and after that page has failed.

use test_driver::BufferKind;

use crate::fixture::*;
use crate::rig::{Rig, apply, webgpu_test};

#[apply(webgpu_test)]
async fn a_page_that_fails_late_takes_its_pending_ranges_with_it(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let sound = blocks(&mut heap, pool, 1, 4 * KIB);
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let doomed = blocks(&mut heap, pool, 2, KIB);
    free_all(&mut heap, sound);
    free_all(&mut heap, doomed);
    settle(&mut heap).await;
    heap.check();
    assert_eq!((heap.statistics().page_count, heap.statistics().pending_bytes), (1, 4 * KIB));
}

#[apply(webgpu_test)]
async fn defragmentation_moves_nothing_into_a_page_that_is_unconfirmed(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let all = blocks(&mut heap, pool, 4, KIB);
    settle(&mut heap).await;
    let live = free_where(&mut heap, all, |position| position > 0);
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    heap.allocate(pool, 2 * KIB).unwrap();
    assert_eq!(defragment(&mut heap, &Default::default()).await.concat(), []);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(webgpu_test)]
async fn a_process_ends_although_every_pass_finds_a_new_page_unconfirmed(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    heap.begin_defragmentation(&Default::default()).unwrap();
    for pass in 0..=64 {
        heap.allocate(pool, KIB).unwrap();
        heap.begin_defragmentation_pass().unwrap().fence().await;
        assert_eq!(heap.end_defragmentation_pass(), Ok(pass == 64));
    }
}
