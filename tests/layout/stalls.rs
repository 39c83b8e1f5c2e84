//! No call stalls, a steady program goes quiet, and memory comes back.

use std::collections::HashSet;

use fastrand::Rng;
use wgpu_heap::*;

use crate::fixture::*;

/// Ends a frame, and returns how many allocations moved.
fn step(heap: &mut Fixture) -> usize {
    let moves = heap.defragment(&Default::default()).unwrap().moves;
    assert!(moves.len() <= 1024);
    moves.len()
}

/// Runs `frames` frames, and returns how many pages were created in them.
fn pages_created(
    heap: &mut Fixture,
    frames: u64,
    mut frame: impl FnMut(&mut Fixture, u64),
) -> usize {
    let mut seen: HashSet<_> = heap.page_ids().into_iter().collect();
    let before = seen.len();
    for number in 0..frames {
        frame(heap, number);
        seen.extend(heap.page_ids());
        step(heap);
    }
    seen.len() - before
}

#[track_caller]
fn assert_memory_comes_back(heap: &mut Fixture, mut meanwhile: impl FnMut(&mut Fixture)) {
    let Statistics { live_bytes, allocation_count, .. } = heap.statistics();
    for _ in 0..120 + (live_bytes / (4 * MIB)).max(allocation_count / 1024) {
        meanwhile(heap);
        step(heap);
    }
    let live = heap.statistics().live_bytes;
    assert!(heap.reserved() <= live / 4 * 5 + MIB, "{:?} for {live}", heap.page_sizes());
}

#[test]
fn the_gaps_that_alignment_leaves_are_no_reason_to_move() {
    let strided = AllocationDescriptor { stride: 36, ..sized(24 * 36) };
    let aligned = AllocationDescriptor { alignment: 256, ..sized(64) };
    for (alignment, descriptor) in [(256, strided), (32, strided), (4, aligned)] {
        let random = &mut Rng::with_seed(1);
        let mut heap = Fixture::new(PoolDescriptor { alignment, ..Default::default() });
        let live: Vec<_> = (0..20_000).map(|_| heap.add_with(descriptor)).collect();
        let mut frame = |heap: &mut Fixture| {
            for _ in 0..20 {
                heap.replace(live[random.usize(..live.len())], descriptor.size).unwrap();
            }
            step(heap)
        };
        assert_eq!((0..400).map(|_| frame(&mut heap)).sum::<usize>(), 0);
        assert!(!heap.is_defragmenting());
    }
}

#[test]
fn a_huge_unload_is_spread_over_calls_and_still_comes_back_in_time() {
    let random = &mut Rng::with_seed(2);
    let mut heap = Fixture::growing();
    let all: Vec<_> = (0..200_000).map(|_| heap.add(random.u64(64..512))).collect();
    all.into_iter().filter(|_| random.u8(..5) < 3).for_each(|one| heap.free(one).unwrap());
    let pending = heap.statistics().pending_bytes;
    step(&mut heap);
    assert!(heap.statistics().pending_bytes > pending / 10 * 9);
    assert_memory_comes_back(&mut heap, |_| {});
}

#[test]
fn ranges_that_wait_to_be_released_are_used_before_the_pool_grows() {
    let mut heap = Fixture::new(pages_of(MIB));
    heap.fill(16 << 12, 256).into_iter().step_by(2).for_each(|one| heap.free(one).unwrap());
    step(&mut heap);
    heap.fill(16 << 11, 256);
    assert_eq!(heap.reserved(), 16 * MIB);
}

#[test]
fn an_allocation_that_keeps_growing_seldom_needs_a_new_buffer() {
    let mut heap = Fixture::growing();
    let mut last = heap.add(32 * MIB);
    let created = pages_created(&mut heap, 1000, |heap, frame| {
        let next = heap.add(32 * MIB + 4 * KIB * frame);
        heap.free(std::mem::replace(&mut last, next)).unwrap();
    });
    assert!(created < 1000 / 20, "{created} buffers");
}

#[test]
fn the_copies_of_a_growing_allocation_are_amortised() {
    for (start, step_size) in [(40 * MIB, 16 * KIB), (40 * MIB, MIB), (64 * KIB, KIB)] {
        let mut heap = Fixture::growing();
        let (cache, mut copied) = (heap.add(start), 0);
        pages_created(&mut heap, 100, |heap, frame| {
            let moved = heap.resize(cache, start + step_size * (frame + 1)).unwrap().moves[0];
            let is_copy = (moved.old_page, moved.old_offset) != (moved.new_page, moved.new_offset);
            copied += if is_copy { moved.size } else { 0 };
        });
        assert!(copied <= start + 10 * 100 * step_size, "{copied} bytes copied");
    }
}

#[test]
fn bursts_soon_stop_creating_buffers() {
    for period in [5, 17, 40, 60] {
        let mut heap = Fixture::growing();
        heap.fill(200, MIB);
        let mut burst = |heap: &mut Fixture, frame: u64| {
            if frame.is_multiple_of(period) {
                heap.fill(32, 4 * MIB).into_iter().for_each(|one| heap.free(one).unwrap());
            }
        };
        pages_created(&mut heap, 3 * period, &mut burst);
        assert_eq!(pages_created(&mut heap, 20 * period, &mut burst), 0, "every {period} frames");
        assert_memory_comes_back(&mut heap, |_| {});
    }
}

#[test]
fn memory_comes_back_after_the_load_has_swung() {
    for churn in [0, 4] {
        let random = &mut Rng::with_seed(3);
        let (mut heap, mut live) = (Fixture::growing(), Vec::new());
        for _ in 0..4 {
            while heap.statistics().live_bytes < 48 * MIB {
                live.push(heap.add(random.u64(4 * KIB..64 * KIB)));
            }
            (0..20).for_each(|_| _ = step(&mut heap));
            while heap.statistics().live_bytes > 10 * MIB {
                heap.free(live.swap_remove(random.usize(..live.len()))).unwrap();
            }
            (0..20).for_each(|_| _ = step(&mut heap));
        }
        assert_memory_comes_back(&mut heap, |heap| {
            for _ in 0..churn {
                heap.replace(live[random.usize(..live.len())], random.u64(4 * KIB..64 * KIB))
                    .unwrap();
            }
        });
    }
}

#[test]
fn weights_that_are_loaded_through_larger_temporaries_waste_little() {
    for reuse in [Reuse::AfterFrame, Reuse::Immediate] {
        let mut heap = Fixture::new(PoolDescriptor { reuse, ..Default::default() });
        for _ in 0..12 {
            let temporary = heap.add(120 * MIB);
            heap.free(temporary).unwrap();
            step(&mut heap);
            heap.add(64 * MIB);
            step(&mut heap);
        }
        assert_memory_comes_back(&mut heap, |_| {});
    }
}

#[test]
fn memory_comes_back_from_small_pages_of_a_fixed_size() {
    let random = &mut Rng::with_seed(4);
    let mut heap = Fixture::new(pages_of(64 * KIB));
    let all: Vec<_> = (0..6000).map(|_| heap.add(random.u64(KIB..12 * KIB))).collect();
    heap.thin(&all, 2);
    assert_memory_comes_back(&mut heap, |_| {});
}
