//! Budgets, and devices with lower limits than their adapter's.
//!
//! WebGPU raises a limit to its default, so these go by what the device reports.

use test_driver::BufferKind;
use wgpu_heap::DefragmentationStrategy::Full;
use wgpu_heap::{Error, Heap, HeapDescriptor, Pool, PoolDescriptor, wgpu};

use crate::fixture::*;
use crate::rig::{IN_BROWSER, Rig, Route, Usages, apply, device_test, monitored_test};

fn with_budget(rig: &Rig, budget: u64, descriptor: &PoolDescriptor) -> (Heap, Pool) {
    let mut heap = rig.heap_with(&HeapDescriptor { budget: Some(budget), ..Default::default() });
    let pool = heap.create_pool(descriptor).unwrap();
    (heap, pool)
}

#[apply(device_test)]
async fn a_full_budget_is_a_typed_error_and_a_free_cures_it(rig: &Rig) {
    let (mut heap, pool) = with_budget(rig, 64 * MIB, &Default::default());
    let all: Vec<_> = std::iter::from_fn(|| heap.allocate(pool, MIB).ok()).collect();
    assert_eq!(all.len(), 64);
    assert_refused!(heap.allocate(pool, MIB), Error::OutOfBudget { reclaimable: 0, .. });
    heap.write(all[9], 0, &unique_bytes(MIB)).unwrap();
    heap.free(all[9]).unwrap();
    assert_refused!(heap.allocate(pool, MIB), Error::OutOfBudget { reclaimable: MIB, .. });
    heap.end_frame();
    let retry = zeros(&mut heap, pool, MIB);
    rig.assert_intact(&mut heap, &[retry]).await;
}

#[apply(device_test)]
async fn a_heap_at_its_budget_can_still_be_read_and_compacted(rig: &Rig) {
    let (mut heap, pool) = with_budget(rig, 64 * KIB, &paged(Usages::VERTEX, 64 * KIB));
    let mut live = fragment(&mut heap, pool, 64, KIB).await;
    assert_refused!(heap.allocate(pool, 32 * KIB), Error::OutOfBudget { .. });
    assert_eq!(heap.read(live[0].handle, ..).unwrap().await.unwrap(), live[0].bytes);
    defragment(&mut heap, &strategy(Full)).await;
    live.push(zeros(&mut heap, pool, 32 * KIB));
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(monitored_test)]
async fn too_large_over_budget_and_out_of_memory_are_told_apart(rig: &Rig) {
    let (mut heap, pool) = with_budget(rig, 2 * MIB, &paged(Usages::VERTEX, MIB));
    let [first, second] = [MIB; 2].map(|size| heap.allocate(pool, size).unwrap());
    let beyond_the_device = rig.device.limits().max_buffer_size + 1;
    assert_refused!(heap.allocate(pool, beyond_the_device), Error::TooLarge { .. });
    assert_refused!(heap.allocate(pool, MIB), Error::OutOfBudget { .. });
    [first, second].into_iter().for_each(|allocation| heap.free(allocation).unwrap());
    heap.end_frame();
    heap.trim();

    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let attempt = heap.allocate(pool, MIB);
    settle(&mut heap).await;
    match attempt.and_then(|allocation| heap.locate(allocation)) {
        result if rig.is_webgpu() => assert_refused!(result, Error::PageFailed),
        result => assert_refused!(result, Error::OutOfMemory { requested: MIB }),
    }
    assert_refused!(heap.allocate(pool, beyond_the_device), Error::TooLarge { .. });
    let retries = [MIB; 2].map(|size| zeros(&mut heap, pool, size));
    rig.assert_intact(&mut heap, &retries).await;
}

/// Uploads, clears, moves between pages and within them, and reads back, on each kind of adapter.
/// The rig is left on the last, which is a GPU where it can pose as one.
async fn exercise(
    rig: &mut Rig,
    limits: impl Fn(wgpu::Limits) -> wgpu::Limits,
    page_size: u64,
    count: usize,
    size: u64,
) {
    for route in rig.routes().into_iter().filter(|&route| route != Route::Commands) {
        rig.reopen_on(route, &limits).await;
        let (mut heap, pool) = rig.heap_with_pages(page_size);
        let mut live = fragment(&mut heap, pool, count, size).await;
        for _ in 0..2 {
            live.iter_mut().for_each(|block| block.rewrite(&mut heap));
            settle(&mut heap).await;
        }
        live.push(zeros(&mut heap, pool, size));
        assert!(!defragment(&mut heap, &strategy(Full)).await.concat().is_empty());
        assert_eq!(heap.read(live[0].handle, ..).unwrap().await.unwrap(), live[0].bytes);
        for blocks in live.chunks((rig.device.limits().max_buffer_size / size).min(999) as usize) {
            rig.assert_intact(&mut heap, blocks).await;
        }
    }
}

#[apply(device_test)]
async fn a_device_with_the_limits_of_webgl2_needs_no_compute(rig: &mut Rig) {
    exercise(rig, |_| wgpu::Limits::downlevel_webgl2_defaults(), 16 * KIB, 700, 64).await;
    match rig.heap().create_pool(&paged(Usages::STORAGE, KIB)) {
        result if rig.is_webgpu() => _ = result.unwrap(),
        result => assert_refused!(result, Error::UnsupportedUsage { .. }),
    }
}

#[apply(device_test)]
async fn a_device_with_downlevel_limits_works(rig: &mut Rig) {
    let limits = |most| wgpu::Limits::downlevel_defaults().or_worse_values_from(&most);
    exercise(rig, limits, 16 * KIB, 700, 64).await;
    rig.assert_took(Route::Gpu);
}

#[apply(device_test)]
async fn pages_may_exceed_the_binding_limit(rig: &mut Rig) {
    for limit in [64 * KIB, MIB] {
        let limits = |most: wgpu::Limits| wgpu::Limits {
            max_storage_buffer_binding_size: limit.min(most.max_storage_buffer_binding_size),
            ..most
        };
        exercise(rig, limits, 3 * MIB, 400, 12 * KIB + 4).await;
    }
    rig.assert_took(Route::Gpu);
}

#[apply(device_test)]
async fn a_tiny_odd_buffer_limit_bounds_staging_scratch_and_readback_too(rig: &mut Rig) {
    exercise(rig, |most| wgpu::Limits { max_buffer_size: 20_007, ..most }, 20_004, 40, 1500).await;

    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let most = rig.device.limits().max_buffer_size / 4 * 4;
    assert_refused!(heap.allocate(pool, most + 1), Error::TooLarge { limit, .. } if limit == most);
    let (largest, tail) = (heap.allocate(pool, most).unwrap(), unique_bytes(20_000));
    heap.write(largest, most - 20_000, &tail).unwrap();
    let bytes = heap.read(largest, ..).unwrap().await.unwrap();
    assert!(bytes.len() as u64 == most && bytes.ends_with(&tail));
}

#[apply(device_test)]
async fn a_pool_outgrows_the_buffer_limit_and_one_allocation_cannot(rig: &mut Rig) {
    rig.reopen(|most| wgpu::Limits { max_buffer_size: 16 * MIB, ..most }).await;
    let mut heap = rig.heap();
    let pool = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
    let pool = heap.create_pool(&pool).unwrap();
    let most = rig.device.limits().max_buffer_size;
    let count = if rig.is_webgpu() { 300 } else { 100 };
    let all: Vec<_> = (0..count).map(|_| heap.allocate(pool, MIB).unwrap()).collect();
    let before = heap.snapshot();
    assert!(heap.statistics().live_bytes > most);
    assert_refused!(heap.allocate(pool, most + MIB), Error::TooLarge { .. });
    assert_eq!(heap.snapshot(), before);

    all.into_iter().for_each(|allocation| heap.free(allocation).unwrap());
    assert_eq!(heap.statistics().live_bytes, 0);
}

#[apply(device_test)]
async fn limits_that_rule_the_shader_out_leave_the_other_routes(rig: &mut Rig) {
    let lower: [fn(&mut wgpu::Limits); 2] = [
        |limits| limits.min_storage_buffer_offset_alignment = 512,
        |limits| limits.max_buffers_and_acceleration_structures_per_shader_stage = 2,
    ];
    // Browsers accept neither limit.
    for lower in lower.map(|lower| if IN_BROWSER { |_: &mut _| {} } else { lower }) {
        rig.reopen(|mut limits| {
            lower(&mut limits);
            limits
        })
        .await;
        let (mut heap, pool) = rig.heap_with_pages(MIB);
        let mut live = blocks(&mut heap, pool, 1000, 64);
        settle(&mut heap).await;
        live.iter_mut().skip(4).step_by(2).for_each(|block| block.rewrite(&mut heap));
        rig.assert_intact(&mut heap, &live).await;
    }
}
