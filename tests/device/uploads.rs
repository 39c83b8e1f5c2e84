//! Writes land in call order, cost few commands, and go through bounded memory.

use test_driver::BufferKind;
use wgpu_heap::{Heap, HeapDescriptor};

use crate::fixture::*;
use crate::rig::{Rig, Route, Usages, apply, device_test, monitored_test};

/// The memory that uploads hold on to.
fn upload_memory(heap: &Heap) -> u64 {
    heap.statistics().staging_bytes + heap.statistics().arena_bytes
}

#[apply(device_test)]
async fn overlapping_small_writes_of_one_batch_do_not_race(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
        let mut target = zeros(&mut heap, pool, 64 * KIB);
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..3 {
            for _ in 0..1000 {
                let offset = 256 * random.u64(..200) + 4 * random.u64(..16);
                write(&mut heap, &mut target, offset, 4 * random.u64(1..32));
            }
            rig.assert_intact(&mut heap, std::slice::from_ref(&target)).await;
        }
        rig.assert_took(route);
    }
}

#[apply(device_test)]
async fn a_large_write_neither_overtakes_nor_buries_small_ones(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(MIB);
        let mut target = zeros(&mut heap, pool, MIB);
        // On WebGPU, the page is unconfirmed in the first round, and the shader's buffer next.
        for _ in 0..3 {
            // Each series has enough writes for a dispatch, both under the large ones and beyond.
            let series = |heap: &mut Heap, target: &mut Block, start| {
                (0..400).for_each(|number| write(heap, target, start + number * 2 * KIB, 16));
            };
            series(&mut heap, &mut target, 0);
            write(&mut heap, &mut target, 8, 256 * KIB);
            series(&mut heap, &mut target, 1000);
            write(&mut heap, &mut target, 128 * KIB, 256 * KIB);
            write(&mut heap, &mut target, 384 * KIB - 8, 16);
            rig.assert_intact(&mut heap, std::slice::from_ref(&target)).await;
        }
        rig.assert_took(route);
    }
}

#[apply(device_test)]
async fn flushing_with_an_encoder_open_puts_the_writes_before_its_commands(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let mut target = zeros(&mut heap, pool, KIB);
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &regions(&heap, std::slice::from_ref(&target)));
    target.rewrite(&mut heap);
    heap.flush();
    rig.submit(encoder);
    assert_eq!(rig.map(&probe).await, target.bytes);
}

#[apply(device_test)]
async fn writing_in_place_lends_aligned_zeros_in_call_order(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(MIB);
    let mut target = block(&mut heap, pool, MIB);
    // The last count outgrows the arena while it holds the earlier writes.
    for count in [1000, 3, 100_000] {
        write(&mut heap, &mut target, 4, 20);
        let floats: &mut [f32] = heap.write_in_place(target.handle, 16, count).unwrap();
        assert!(floats.as_ptr().addr().is_multiple_of(64));
        assert!(floats.iter().all(|float| float.to_bits() == 0));
        floats[count / 2] = 1.5;
        target.bytes[16..][..4 * count].copy_from_slice(bytemuck::cast_slice(floats));
        write(&mut heap, &mut target, 20, 4);
    }
    rig.assert_intact(&mut heap, &[target]).await;
}

#[apply(device_test)]
async fn ten_thousand_writes_a_frame_merge_and_reuse_their_staging(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let mut all = blocks(&mut heap, pool, 10_000, 256);
    settle(&mut heap).await;
    rig.reset_counts();
    for frame in 0..100 {
        heap.write(all[frame].handle, 0, &[0u8; 256]).unwrap();
        for block in &mut all {
            block.bytes[frame] ^= 0xff;
            heap.write(block.handle, 0, &block.bytes).unwrap();
        }
        heap.flush().await;
        heap.end_frame();
        rig.check_counts(|counts| {
            let created = counts.buffers(BufferKind::Staging) + counts.buffers(BufferKind::Table);
            assert!(counts.commands() <= 4 && (frame < 3 || created == 0), "{frame}: {counts:?}");
        });
    }
    rig.assert_intact(&mut heap, &all).await;
}

#[apply(device_test)]
async fn upload_memory_follows_the_data_in_flight_and_shrinks_again(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let target = zeros(&mut heap, pool, 4 * MIB).handle;
    let data = vec![7u8; 4 * MIB as usize];
    let growing = (0..2000).step_by(5).map(|frame| 64 * KIB + KIB * frame);
    for (frame, size) in growing.chain([KIB; 300]).enumerate() {
        let (direct, in_place) = (size as usize / 2, size as usize / 2);
        heap.write(target, 0, &data[..direct]).unwrap();
        heap.write_in_place::<u8>(target, 2 * MIB, in_place).unwrap();
        heap.end_frame();
        // A browser's shortest wait is long, so three frames are in flight.
        if frame % 3 == 0 {
            rig.idle().await;
        }
        assert!(size == KIB || upload_memory(&heap) <= 16 * size, "{size}: {heap:?}");
    }
    assert!(upload_memory(&heap) <= 512 * KIB, "{heap:?}");

    (0..200).for_each(|_| _ = heap.end_frame());
    assert_eq!(upload_memory(&heap), 0);
}

#[apply(device_test)]
async fn uploads_past_the_limit_flush_themselves_within_bounded_memory(rig: &Rig) {
    let max_pending_upload_bytes = 256 * KIB;
    let mut heap = rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes });
    let pool = heap.create_pool(&paged(Usages::VERTEX, 32 * MIB)).unwrap();
    let mut all = vec![block(&mut heap, pool, 4)];
    settle(&mut heap).await;
    for size in [[256; 4000].as_slice(), &[100_000; 40], &[20 * MIB + 1]].concat() {
        all.push(block(&mut heap, pool, size));
        let statistics = heap.statistics();
        assert!(statistics.staged_bytes <= max_pending_upload_bytes);
        assert!(statistics.arena_bytes <= 2 * max_pending_upload_bytes);
        assert!(statistics.staging_bytes <= 2 * max_pending_upload_bytes + 9 * MIB);
    }
    rig.assert_intact(&mut heap, &all).await;
}

#[apply(monitored_test)]
async fn scattered_writes_that_overflow_one_dispatch_all_land(rig: &mut Rig) {
    for route in [Route::Software, Route::Gpu] {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(8 * MIB);
        let mut target = zeros(&mut heap, pool, 8 * MIB);
        // On WebGPU, the first two rounds have the page and the shader's buffer confirmed.
        for count in [1, 200, 16_000] {
            rig.reset_counts();
            (0..count).rev().for_each(|number| write(&mut heap, &mut target, number * 512, 240));
            heap.flush().await;
        }
        assert!(rig.monitor().counts().dispatches > 1, "{route:?}");
        rig.assert_intact(&mut heap, &[target]).await;
    }
}

#[apply(device_test)]
async fn trimming_keeps_the_waiting_writes_and_frees_the_rest(rig: &Rig) {
    let (mut heap, _, mut survivors) = rig.fragmented_heap().await;
    survivors[0].rewrite(&mut heap);
    write(&mut heap, &mut survivors[1], 4, 8);
    heap.trim();
    rig.assert_intact(&mut heap, &survivors).await;
    heap.trim();
    assert_eq!(upload_memory(&heap), 0);
}

#[apply(device_test)]
async fn statistics_show_staged_bytes_by_pool_and_page(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let other = heap.create_pool(&paged(Usages::INDEX, 4 * KIB)).unwrap();
    let [first, second] = [4 * KIB; 2].map(|size| heap.allocate(pool, size).unwrap());
    heap.allocate_init(other, &[1u16; 3]).unwrap();
    heap.write(first, 0, &[1u8; 100]).unwrap();
    heap.write(second, 8, &[1u8; 40]).unwrap();

    let staged = |heap: &Heap| {
        let detailed = heap.detailed_statistics();
        let pages = detailed.pools.iter().flat_map(|pool| &pool.pages);
        let pools = detailed.pools.iter().map(|pool| pool.total.staged_bytes).collect();
        (detailed.total.staged_bytes, pools, pages.map(|(_, page)| page.staged_bytes).collect())
    };
    assert_eq!(staged(&heap), (148, vec![140, 8], vec![100, 40, 8]));
    heap.flush();
    assert_eq!(staged(&heap), (0, vec![0; 2], vec![0; 3]));
}

#[apply(device_test)]
async fn adjacent_uploads_of_any_length_merge(rig: &Rig) {
    for size in [6, 60, 1020, 5001] {
        let (mut heap, pool) = rig.heap_with_pages(2 * MIB);
        let mut all = vec![block(&mut heap, pool, 4)];
        settle(&mut heap).await;
        rig.reset_counts();
        all.extend(blocks(&mut heap, pool, 200, size));
        rig.assert_intact(&mut heap, &all).await;
        // A run ends with its staging buffer, whose size depends on what the GPU has given back.
        let most = 2 + 200 * size / (32 * KIB);
        rig.check_counts(|counts| assert!(counts.commands() <= most, "{size}: {counts:?}"));
    }
}

#[apply(device_test)]
async fn the_gaps_between_writes_in_place_count_against_the_limit(rig: &Rig) {
    let limit = 128 * KIB;
    let mut heap =
        rig.heap_with(&HeapDescriptor { max_pending_upload_bytes: limit, ..Default::default() });
    let pool = heap.create_pool(&Default::default()).unwrap();
    let mut live = [zeros(&mut heap, pool, 16 * KIB)];
    live[0].bytes = unique_bytes(16 * KIB);
    for (offset, word) in (0..).step_by(4).zip(live[0].bytes.chunks(4)) {
        heap.write_in_place::<u8>(live[0].handle, offset, 4).unwrap().copy_from_slice(word);
    }
    assert!(heap.statistics().arena_bytes <= limit + 64 * KIB);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_write_in_place_far_beyond_the_limit_lands_before_later_writes(rig: &Rig) {
    let mut heap =
        rig.heap_with(&HeapDescriptor { max_pending_upload_bytes: KIB, ..Default::default() });
    let pool = heap.create_pool(&Default::default()).unwrap();
    let mut live = [zeros(&mut heap, pool, 10 * MIB)];
    let Block { handle, bytes } = &mut live[0];
    *bytes = unique_bytes(10 * MIB);
    heap.write_in_place::<u8>(*handle, 0, bytes.len()).unwrap().copy_from_slice(bytes);
    heap.write(*handle, 0, &[7u8; 256]).unwrap();
    bytes[..256].fill(7);
    assert!(heap.statistics().arena_bytes < 11 * MIB);
    rig.assert_intact(&mut heap, &live).await;
}
