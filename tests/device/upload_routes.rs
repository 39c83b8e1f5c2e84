//! Uploads without compute, and uploads in browsers, keep their order and take few calls.

use test_driver::BufferKind;
use wgpu_heap::HeapDescriptor;

use crate::fixture::*;
use crate::rig::{Rig, Route, Usages, apply, device_test};

#[apply(device_test)]
async fn scattered_writes_without_compute_are_staged_together(rig: &mut Rig) {
    rig.take_route(Route::Commands).await;
    for usage in [Usages::VERTEX, Usages::INDEX] {
        let mut heap = rig.heap();
        let pool = heap.create_pool(&paged(usage, MIB)).unwrap();
        let mut live = [zeros(&mut heap, pool, 128 * KIB)];
        settle(&mut heap).await;
        rig.reset_counts();
        // This starts a staging buffer that is too small for the others.
        write(&mut heap, &mut live[0], 0, 2 * KIB);
        (20..1024).rev().for_each(|number| write(&mut heap, &mut live[0], number * 128, 100));
        rig.assert_intact(&mut heap, &live).await;
        rig.check_counts(|counts| {
            let expected = if rig.is_webgpu() { (0, 1005) } else { (2, 0) };
            assert_eq!((counts.buffers(BufferKind::Staging), counts.queue_writes), expected);
        });
    }
}

#[apply(device_test)]
async fn small_writes_without_compute_land_wherever_their_staging_buffer_ends(rig: &mut Rig) {
    rig.take_route(Route::Commands).await;
    let (mut heap, pool) = rig.heap_with_pages(MIB);
    let index_pool = heap.create_pool(&paged(Usages::INDEX, 64 * KIB)).unwrap();
    let mut live = [zeros(&mut heap, pool, MIB), zeros(&mut heap, index_pool, 4 * KIB)];
    settle(&mut heap).await;
    let random = &mut fastrand::Rng::with_seed(1);
    for room in [0, 4, 52, 1000, 20 * KIB + 4, 31 * KIB] {
        // This leaves `room` in a staging buffer of 64 KiB.
        heap.trim();
        write(&mut heap, &mut live[0], 100 * KIB, 64 * KIB - room);
        for _ in 0..300 {
            // Some writes stand alone, some touch others, and some cover others.
            let (offset, length) = (64 * random.u64(..3000), 64 + 4 * random.u64(..8));
            write(&mut heap, &mut live[0], offset, length);
            write(&mut heap, &mut live[1], 16 * random.u64(..256), 8);
        }
        rig.assert_intact(&mut heap, &live).await;
    }
}

#[apply(device_test)]
async fn small_writes_without_compute_may_exceed_the_largest_staging_buffer(rig: &mut Rig) {
    rig.take_route(Route::Commands).await;
    let mut heap =
        rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes: 8 * MIB });
    let pool = heap.create_pool(&paged(Usages::VERTEX, 6 * MIB)).unwrap();
    let mut live = [zeros(&mut heap, pool, 6 * MIB)];
    settle(&mut heap).await;
    (0..6 * 1024).for_each(|number| write(&mut heap, &mut live[0], number * KIB, 900));
    rig.assert_intact(&mut heap, &live).await;
}

#[cfg(target_family = "wasm")]
#[apply(device_test)]
async fn a_browser_sends_a_batch_before_it_reaches_the_limit(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let mut live = [zeros(&mut heap, pool, 4 * MIB)];
    settle(&mut heap).await;
    for (size, in_place, most) in [(MIB, false, 2 * MIB), (KIB, false, MIB), (MIB, true, 2 * MIB)] {
        live[0].bytes = unique_bytes(4 * MIB);
        let mut peak = 0;
        for (number, data) in (0..).zip(live[0].bytes.chunks(size as usize)) {
            let (handle, offset) = (live[0].handle, number * size);
            match in_place {
                true => {
                    heap.write_in_place(handle, offset, data.len()).unwrap().copy_from_slice(data)
                }
                false => heap.write(handle, offset, data).unwrap(),
            }
            peak = peak.max(heap.statistics().staged_bytes);
        }
        assert_eq!(peak, most, "writes of {size} bytes");
        rig.assert_intact(&mut heap, &live).await;
    }
}

#[apply(device_test)]
async fn writes_of_all_sizes_keep_their_order_through_a_burst_of_batches(rig: &mut Rig) {
    rig.take_route(Route::Commands).await;
    for max_pending_upload_bytes in [100 * KIB, HeapDescriptor::default().max_pending_upload_bytes]
    {
        let mut heap = rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes });
        let pool = heap.create_pool(&paged(Usages::VERTEX, 17 * MIB)).unwrap();
        let mut live = [zeros(&mut heap, pool, 17 * MIB)];
        settle(&mut heap).await;
        // Nothing is awaited, so a browser gets no staging back, and runs out of it.
        let random = &mut fastrand::Rng::with_seed(1);
        let mut written = 0;
        for window in (0..16 * MIB).step_by(4 * KIB as usize) {
            let longest = 1 << random.u64(2..15);
            let (offset, length) =
                (window + 4 * random.u64(..16 * KIB), 4 * random.u64(1..longest));
            write(&mut heap, &mut live[0], offset, length);
            written += length;
        }
        assert!(heap.statistics().staging_bytes <= 2 * max_pending_upload_bytes + 9 * MIB);
        assert!(written > 10 * MIB, "the lower limit leaves room to stage all {written} bytes");
        rig.assert_intact(&mut heap, &live).await;
    }
}

#[apply(device_test)]
async fn writes_come_from_anywhere_in_a_host_memory_that_grows_past_2_gib(rig: &Rig) {
    const LENGTH: usize = 64 << 10;
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let (mut live, mut ballast) = (vec![block(&mut heap, pool, 4)], Vec::new());
    settle(&mut heap).await;
    for _ in 0..2 {
        // It is never touched, but for the pieces that are uploaded.
        let mut memory = Vec::<[u8; LENGTH]>::with_capacity(17_000);
        for piece in memory.spare_capacity_mut() {
            // These lie just before, across and just after each multiple of 512 MiB.
            if (piece.as_ptr().addr() + 2 * LENGTH) % (512 << 20) < 3 * LENGTH {
                let bytes = unique_bytes(LENGTH as u64);
                let data = piece.write(bytes[..].try_into().unwrap());
                live.push(Block { handle: heap.allocate_init(pool, data).unwrap(), bytes });
                // A static lies at the start of a module's memory.
                static LOW: [u8; LENGTH] = [7; LENGTH];
                let handle = heap.allocate_init(pool, &LOW).unwrap();
                live.push(Block { handle, bytes: LOW.to_vec() });
            }
        }
        ballast.push(memory);
    }
    assert!(live.len() >= 24);
    rig.assert_intact(&mut heap, &live).await;
}

#[cfg(target_family = "wasm")]
#[apply(device_test)]
async fn a_write_survives_the_memory_growing_in_the_middle_of_it(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(MIB);
    let mut live = blocks(&mut heap, pool, 5, 64 * KIB);
    settle(&mut heap).await;
    let memory_size = core::arch::wasm32::memory_size::<0>;
    let (mut objects, mut ballast) = (Vec::with_capacity(1 << 20), Vec::with_capacity(1 << 18));
    for (spare, block) in (0..).zip(&mut live) {
        block.bytes = unique_bytes(64 * KIB);
        // This leaves `spare` slots in wasm-bindgen's table, which doubles by allocating. It never
        // shrinks, so it is kept for the back end whose writes use it.
        let count = (1 << (15 + spare)) - spare - wasm_bindgen::externref_heap_live_count();
        objects.extend((0..count * u32::from(rig.is_webgpu())).map(|_| js_sys::Object::new()));
        // And this leaves no free memory for that.
        for size in [4 << 20, 16 << 10] {
            let before = memory_size();
            while memory_size() == before {
                ballast.push(Vec::<u8>::with_capacity(size));
            }
        }
        heap.write(block.handle, 0, &block.bytes).unwrap();
    }
    rig.assert_intact(&mut heap, &live).await;
}
