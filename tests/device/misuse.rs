//! Misuse and extreme numbers give an error value: no panic, no wgpu error, and no change.

use std::ops::Bound::{Excluded, Included, Unbounded};

use wgpu_heap::{
    Allocation, AllocationDescriptor, DefragmentationDescriptor, Error, Heap, HeapDescriptor, Pool,
    PoolDescriptor, wgpu,
};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

/// Numbers at which arithmetic in bytes or words, of 32 or 64 bits, wraps or changes its sign.
fn huge_numbers() -> impl Iterator<Item = u64> {
    let edges = [1 << 31, 1 << 32, 1 << 33, 1 << 34, 1 << 62, 1 << 63, 0u64];
    let around = |edge: u64| [-256, -4, -1, 0, 1, 4].map(|step| edge.wrapping_add_signed(step));
    edges.into_iter().flat_map(around).filter(|&number| number > 4)
}

/// Runs `misuse` on a heap with waiting writes and frees, and checks that it changed nothing.
async fn assert_harmless(rig: &Rig, misuse: impl FnOnce(&mut Heap, Pool, Allocation)) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let all = blocks(&mut heap, pool, 4, 102);
    let live = free_where(&mut heap, all, |position| position == 2);
    let state = |heap: &Heap| (heap.snapshot(), heap.statistics(), heap.epoch(pool));
    let before = state(&heap);
    misuse(&mut heap, pool, live[1].handle);
    assert_eq!(state(&heap), before);
    rig.assert_intact(&mut heap, &live).await;
}

fn use_allocation(rig: &Rig, heap: &mut Heap, allocation: Allocation) -> Vec<Option<Error>> {
    vec![
        heap.locate(allocation).err(),
        heap.slice(allocation).err(),
        heap.binding(allocation).err(),
        heap.write(allocation, 0, &[1u32]).err(),
        heap.write_in_place::<u32>(allocation, 0, 1).err(),
        heap.replace(allocation, &[1u32]).err(),
        heap.resize(allocation, 4).err(),
        heap.read(allocation, ..).err(),
        heap.read_in(&mut rig.encoder(), allocation, ..).err(),
        heap.set_pinned(allocation, true).err(),
        heap.set_volatile(allocation, true).err(),
        heap.set_tag(allocation, 1).err(),
        heap.own(allocation).err(),
        heap.free(allocation).err(),
    ]
}

fn use_pool(heap: &mut Heap, pool: Pool) -> Vec<Option<Error>> {
    let descriptor = DefragmentationDescriptor { pool: Some(pool), ..Default::default() };
    let pages = heap.pages(pool).err();
    vec![
        pages,
        heap.epoch(pool).err(),
        heap.pool_statistics(pool).err(),
        heap.allocate(pool, 4).err(),
        heap.allocate_init(pool, &[1u32]).err(),
        heap.resize_pool(pool, KIB).err(),
        heap.defragment(&descriptor).err(),
        heap.begin_defragmentation(&descriptor).err(),
        heap.estimate_defragmentation(&descriptor).err(),
        heap.destroy_pool(pool).err(),
    ]
}

#[track_caller]
fn assert_all(errors: Vec<Option<Error>>, expected: Error) {
    assert_eq!(errors, vec![Some(expected); errors.len()]);
}

#[apply(device_test)]
async fn every_call_refuses_the_handles_of_another_heap(rig: &Rig) {
    let (mut other, pool) = rig.heap_with_pages(KIB);
    let allocation = other.allocate(pool, 4).unwrap();
    assert_harmless(rig, |heap, _, _| {
        assert_all(use_allocation(rig, heap, allocation), Error::ForeignHandle);
        assert_all(use_pool(heap, pool), Error::ForeignHandle);
    })
    .await;
}

#[apply(device_test)]
async fn every_call_refuses_stale_handles(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let allocation = heap.allocate(pool, 4).unwrap();
    heap.free(allocation).unwrap();
    assert_all(use_allocation(rig, &mut heap, allocation), Error::StaleHandle);

    heap.destroy_pool(pool).unwrap();
    let heir = heap.create_pool(&Default::default()).unwrap();
    let live = [block(&mut heap, heir, 4)];
    assert_all(use_allocation(rig, &mut heap, allocation), Error::StaleHandle);
    assert_all(use_pool(&mut heap, pool), Error::StaleHandle);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn calls_out_of_order_are_refused(rig: &Rig) {
    assert_harmless(rig, |heap, _, _| {
        assert_refused!(heap.begin_defragmentation_pass(), Error::OutOfOrder { .. });
        assert_refused!(heap.end_defragmentation_pass(), Error::OutOfOrder { .. });
        assert_refused!(heap.cancel_defragmentation(), Error::OutOfOrder { .. });
        let descriptor = &Default::default();
        heap.begin_defragmentation(descriptor).unwrap();
        assert_refused!(heap.begin_defragmentation(descriptor), Error::DefragmentationInProgress);
        assert_refused!(heap.defragment(descriptor), Error::DefragmentationInProgress);
        assert_refused!(heap.end_defragmentation_pass(), Error::OutOfOrder { .. });
    })
    .await;
}

#[apply(device_test)]
async fn each_usage_is_either_refused_or_works(rig: &Rig) {
    let mut impossible = vec![Usages::empty(), Usages::MAP_READ, Usages::MAP_WRITE];
    impossible.extend([Usages::BLAS_INPUT, Usages::TLAS_INPUT, Usages::all()]);
    let mut possible = vec![Usages::COPY_SRC, Usages::COPY_DST, Usages::QUERY_RESOLVE];
    possible.extend([Usages::VERTEX, Usages::INDEX, Usages::UNIFORM | Usages::VERTEX]);
    let downlevel = rig.adapter.get_downlevel_capabilities().flags;
    for (usage, supported) in [
        (Usages::STORAGE, !rig.is_webgl2()),
        (Usages::INDEX | Usages::VERTEX, !rig.is_webgl2()),
        (Usages::INDEX | Usages::UNIFORM, !rig.is_webgl2()),
        (Usages::INDIRECT, downlevel.contains(wgpu::DownlevelFlags::INDIRECT_EXECUTION)),
    ] {
        if supported { &mut possible } else { &mut impossible }.push(usage);
    }

    let mut heap = rig.heap();
    for usage in impossible {
        assert_refused!(heap.create_pool(&paged(usage, KIB)), Error::UnsupportedUsage { .. });
    }
    let mut live = Vec::new();
    for usage in possible {
        let pool = heap.create_pool(&paged(usage, KIB)).unwrap();
        live.extend(fragment(&mut heap, pool, 8, 256).await);
    }
    defragment(&mut heap, &Default::default()).await;
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn writes_outside_the_allocation_or_off_its_words_are_refused(rig: &Rig) {
    assert_harmless(rig, |heap, _, allocation| {
        for offset in huge_numbers().chain([100, 104]) {
            assert_refused!(heap.write(allocation, offset, &[1u32]), Error::OutOfRange { .. });
            let lent = heap.write_in_place::<u32>(allocation, offset, 1);
            assert_refused!(lent, Error::OutOfRange { .. });
        }
        for (offset, length) in [(2, 4), (0, 3), (96, 5), (101, 1)] {
            let result = heap.write(allocation, offset, &[1u8; 5][..length]);
            assert_refused!(result, Error::InvalidValue { .. });
        }
        for count in huge_numbers().filter_map(|count| usize::try_from(count).ok()) {
            let bytes = heap.write_in_place::<u8>(allocation, 4, count).map(drop);
            for result in [bytes, heap.write_in_place::<[f32; 3]>(allocation, 4, count).map(drop)] {
                assert_refused!(result, Error::OutOfRange { .. } | Error::SizeOverflow { .. });
            }
        }
    })
    .await;
}

#[apply(device_test)]
async fn values_of_no_size_write_nothing(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let live = [block(&mut heap, pool, 8)];
    heap.write(live[0].handle, 8, &[(); usize::MAX]).unwrap();
    assert_eq!(heap.write_in_place::<()>(live[0].handle, 0, 5).map(drop), Ok(()));
    let empty = heap.allocate_init(pool, &[(); 5]).unwrap();
    heap.replace(empty, &[[0u32; 0]; 5]).unwrap();
    assert_eq!(heap.locate(empty).unwrap().size, 0);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn reads_outside_the_allocation_are_refused(rig: &Rig) {
    assert_harmless(rig, |heap, _, allocation| {
        for number in huge_numbers().chain([103]) {
            let (included, excluded) = (Included(number), Excluded(number));
            for range in [
                (included, Unbounded),
                (excluded, Unbounded),
                (Unbounded, included),
                (Unbounded, excluded),
                (included, included),
                (included, excluded),
            ] {
                assert_refused!(heap.read(allocation, range), Error::OutOfRange { .. });
            }
            assert_refused!(heap.read(allocation, number..4), Error::InvalidValue { .. });
        }
    })
    .await;
}

#[apply(device_test)]
async fn sizes_beyond_the_device_are_refused(rig: &Rig) {
    let limit = rig.device.limits().max_buffer_size;
    assert_harmless(rig, |heap, pool, allocation| {
        for size in huge_numbers().chain([limit + 1, limit + 4]).filter(|&size| size > limit) {
            let dedicated = AllocationDescriptor { size, dedicated: true, ..Default::default() };
            assert_refused!(heap.allocate(pool, size), Error::TooLarge { .. });
            assert_refused!(heap.allocate_with(pool, &dedicated), Error::TooLarge { .. });
            assert_refused!(heap.resize(allocation, size), Error::TooLarge { .. });
            let result = heap.create_pool(&paged(Usages::VERTEX, size));
            assert_refused!(result, Error::TooLarge { .. } | Error::InvalidValue { .. });
        }
        assert_refused!(heap.create_pool(&paged(Usages::VERTEX, 0)), Error::InvalidValue { .. });
    })
    .await;
}

#[apply(device_test)]
async fn huge_alignments_and_strides_are_honoured_or_refused(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let (mut live, mut refused) = (Vec::new(), 0);
    let pairs = |number| [(number, 0), (0, number), (1 << 31, number), (number, 3)];
    for (alignment, stride) in huge_numbers().chain([1, 3, 1 << 30]).flat_map(pairs) {
        let bytes = unique_bytes(8);
        let plain = AllocationDescriptor { contents: Some(&bytes), ..Default::default() };
        let own =
            heap.create_pool(&PoolDescriptor { alignment, stride, ..paged(Usages::VERTEX, KIB) });
        for result in [
            heap.allocate_with(pool, &AllocationDescriptor { alignment, stride, ..plain }),
            own.and_then(|own| heap.allocate_with(own, &plain)),
        ] {
            let Ok(handle) = result else {
                assert_refused!(result, Error::InvalidValue { .. });
                refused += 1;
                continue;
            };
            let offset = heap.locate(handle).unwrap().offset;
            assert_eq!((offset % alignment.max(1), offset % stride.max(1)), (0, 0));
            live.push(Block { handle, bytes: bytes.clone() });
        }
    }
    assert!(refused > 0);
    defragment(&mut heap, &strategy(wgpu_heap::DefragmentationStrategy::Full)).await;
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn extreme_limits_of_heaps_and_passes_work(rig: &Rig) {
    for number in [0, 1, u32::MAX.into(), 1 << 32, u64::MAX] {
        let budget = Some(number.max(16 * KIB));
        let mut heap = rig.heap_with(&HeapDescriptor { budget, max_pending_upload_bytes: number });
        let pool = PoolDescriptor { max_pages: Some(u32::MAX), ..paged(Usages::VERTEX, 4 * KIB) };
        let pool = heap.create_pool(&pool).unwrap();
        let mut live = fragment(&mut heap, pool, 32, 512).await;
        live[0].bytes[..8].fill(0);
        heap.write_in_place::<u64>(live[0].handle, 0, 1).unwrap();
        let limits = DefragmentationDescriptor {
            max_bytes_to_move: number,
            max_allocations_to_move: number as u32,
            ..Default::default()
        };
        defragment(&mut heap, &limits).await;
        assert_eq!(heap.statistics().page_count, if number == 1 { 4 } else { 2 });
        rig.assert_intact(&mut heap, &live).await;
    }

    let mut heap = rig.heap_with(&HeapDescriptor { budget: Some(0), ..Default::default() });
    let pool = heap.create_pool(&Default::default()).unwrap();
    assert_refused!(heap.allocate(pool, 0), Error::TooLarge { limit: 0, .. });
}

#[apply(device_test)]
async fn writes_after_the_last_flush_of_a_frame_are_reported_as_late(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let mut live = [block(&mut heap, pool, 100)];
    heap.flush();
    assert_eq!(heap.end_frame().late_bytes, 0);
    heap.flush();
    live[0].rewrite(&mut heap);
    assert_eq!(heap.end_frame().late_bytes, 100);
    assert_eq!(heap.end_frame().late_bytes, 0);
    rig.assert_intact(&mut heap, &live).await;
}
