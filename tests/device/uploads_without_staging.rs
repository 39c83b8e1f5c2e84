//! Uploads through `write_buffer` take few calls. That is all of them on WebGPU, and on WebGL2
//! those that find no staging left.

use wgpu_heap::HeapDescriptor;

use crate::fixture::*;
use crate::rig::{Rig, Route, Usages, apply, webgl2_test, webgpu_test};

#[apply(webgpu_test)]
async fn adjacent_uploads_share_a_call(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        for size in [2 * KIB + 4, 8 * KIB, 32 * KIB] {
            let (mut heap, pool) = rig.heap_with_pages(MIB);
            let live = blocks(&mut heap, pool, 20, size);
            rig.assert_intact(&mut heap, &live).await;
            let calls = rig.monitor().take_counts().queue_writes;
            assert!((1..=2).contains(&calls), "{route:?}: {calls} calls for {size} bytes each");
        }
    }
}

#[apply(webgpu_test)]
async fn neighbours_written_in_any_order_share_a_call(rig: &mut Rig) {
    for (route, size) in [(Route::Software, KIB), (Route::Gpu, 8 * KIB)] {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(MIB);
        let mut live = blocks(&mut heap, pool, 50, size);
        settle(&mut heap).await;
        rig.reset_counts();
        (0..50).for_each(|number| live[number * 7 % 50].rewrite(&mut heap));
        rig.assert_intact(&mut heap, &live).await;
        assert_eq!(rig.monitor().counts().queue_writes, 1, "{route:?}");
    }
}

#[apply(webgpu_test)]
async fn long_writes_to_an_unconfirmed_page_wait_as_far_as_the_arena_may_grow(rig: &Rig) {
    for max_pending_upload_bytes in [4 * MIB, 100 * KIB] {
        let mut heap = rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes });
        let pool = heap.create_pool(&paged(Usages::VERTEX, MIB)).unwrap();
        rig.reset_counts();
        let live = blocks(&mut heap, pool, 2, 200 * KIB);
        let waited = rig.monitor().counts().queue_writes == 0;
        assert_eq!(waited, max_pending_upload_bytes == 4 * MIB);
        assert!(heap.statistics().arena_bytes <= max_pending_upload_bytes + 64 * KIB);
        rig.assert_intact(&mut heap, &live).await;
    }
}

#[apply(webgl2_test)]
async fn staging_that_has_run_out_is_not_polled_for_at_each_write(rig: &Rig) {
    const WRITES: u64 = 3000;
    let max_pending_upload_bytes = 2 * MIB;
    let mut heap = rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes });
    let pool = heap.create_pool(&paged(Usages::VERTEX, 4 * MIB)).unwrap();
    let mut live = [zeros(&mut heap, pool, 4 * MIB)];
    settle(&mut heap).await;
    // Nothing is awaited, so no staging buffer comes back.
    let polls = rig.count_webgl2_calls("getSyncParameter", || {
        for number in 0..WRITES {
            write(&mut heap, &mut live[0], number % 256 * 16 * KIB, 12 * KIB);
        }
    });
    assert!(heap.statistics().staging_bytes < WRITES * 12 * KIB / 2);
    assert!((1..WRITES / 4).contains(&polls), "{polls} polls");
    rig.assert_intact(&mut heap, &live).await;
}
