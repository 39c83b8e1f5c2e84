//! `Cached` values follow their data, and are built again only when they have to be.

use std::cell::Cell;
use std::num::NonZeroU64;

use wgpu_heap::{Allocation, Cached, Error, Heap, Lookup, PoolDescriptor, wgpu};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test, peek};

/// Whether `get` has to run a closure that makes these look-ups.
fn builds<T>(
    cached: &mut Cached<()>,
    heap: &Heap,
    look_up: impl for<'a> FnOnce(&Lookup<'a>) -> Result<T, Error>,
) -> bool {
    let mut has_run = false;
    cached.get(heap, |at| look_up(at).map(|_| has_run = true)).unwrap();
    has_run
}

#[apply(device_test)]
async fn memory_comes_back_and_only_what_moved_is_rebuilt(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(64 * KIB);
    let live = fragment(&mut heap, pool, 256, KIB).await;
    let mut caches: Vec<_> = live.iter().map(|_| Cached::new()).collect();
    let mut frame = async |heap: &Heap| {
        let mut built = Vec::new();
        let group = |(cached, block): (&mut Cached<_>, &Block)| {
            let build = |at: &Lookup| {
                built.push(block.handle);
                rig.probe_group(at.binding(block.handle))
            };
            cached.get(heap, build).cloned().unwrap()
        };
        let groups: Vec<_> = caches.iter_mut().zip(&live).map(group).collect();
        assert_eq!(rig.first_words(&groups).await, first_words(&live));
        built.sort();
        built
    };
    assert_eq!(frame(&heap).await.len(), 128);
    assert_eq!(frame(&heap).await, []);
    let moves = run_frames(&mut heap).await.moves;
    let mut moved: Vec<_> = moves.iter().map(|moved| moved.allocation).collect();
    moved.sort();
    assert_eq!((heap.statistics().page_count, moved.len()), (2, 64));
    assert_eq!(frame(&heap).await, moved);
    assert_eq!(frame(&heap).await, []);
}

#[apply(device_test)]
async fn a_value_follows_each_of_its_allocations_and_nothing_else(rig: &Rig) {
    let (mut heap, vertices) = rig.heap_with_pages(4 * KIB);
    let uniforms = heap.create_pool(&paged(Usages::UNIFORM, 4 * KIB)).unwrap();
    let [other, mesh, uniform] =
        [vertices, vertices, uniforms].map(|pool| heap.allocate_init(pool, &[1u32; 12]).unwrap());
    let mut cached = Cached::new();
    let mut is_rebuilt = |heap: &Heap| {
        builds(&mut cached, heap, |at| at.slice(mesh).and(at.binding(uniform)).map(drop))
    };
    assert!(is_rebuilt(&heap));
    heap.write(mesh, 0, &[2u32]).unwrap();
    heap.resize(other, 4).unwrap();
    heap.free(other).unwrap();
    heap.allocate(uniforms, 4 * KIB).unwrap();
    heap.end_frame();
    assert!(!is_rebuilt(&heap));
    heap.resize(uniform, 64).unwrap();
    assert!(is_rebuilt(&heap) && !is_rebuilt(&heap));
    heap.replace(mesh, &[3u32; 12]).unwrap();
    assert!(is_rebuilt(&heap) && !is_rebuilt(&heap));
}

#[apply(device_test)]
async fn a_freed_or_foreign_allocation_is_an_error_and_not_the_old_value(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let size = |cached: &mut Cached<u64>, heap: &Heap, allocation: Allocation| {
        cached.get(heap, |at| Ok(at.locate(allocation)?.size)).copied()
    };
    // Freeing an empty allocation changes no count of bytes.
    for bytes in [0, 8] {
        let (cached, allocation) = (&mut Cached::new(), heap.allocate(pool, bytes).unwrap());
        assert_eq!(size(cached, &heap, allocation), Ok(bytes));
        assert_eq!(size(cached, &rig.heap(), allocation), Err(Error::ForeignHandle));
        assert_eq!(size(cached, &heap, allocation), Ok(bytes));
        heap.free(allocation).unwrap();
        for _ in 0..2 {
            assert_eq!(size(cached, &heap, allocation), Err(Error::StaleHandle));
        }
    }
}

#[apply(device_test)]
async fn a_value_of_pages_is_rebuilt_when_they_come_or_go(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let first = heap.allocate(pool, 512).unwrap();
    let page = peek(&heap, first).unwrap().page;
    let (mut of_all, mut of_one) = (Cached::new(), Cached::new());
    let mut rebuilt = |heap: &Heap| {
        let all = builds(&mut of_all, heap, |at| at.pages(pool).map(drop));
        (all, builds(&mut of_one, heap, |at| at.buffer(page).map(drop)))
    };
    assert_eq!(rebuilt(&heap), (true, true));
    heap.replace(first, &[1u32]).unwrap();
    assert_eq!(rebuilt(&heap), (false, false));
    heap.allocate(pool, KIB).unwrap();
    assert_eq!(rebuilt(&heap), (true, false));
    assert_eq!(heap.buffer(page), Ok(peek(&heap, first).unwrap().buffer));

    heap.free(first).unwrap();
    settle(&mut heap).await;
    heap.end_frame();
    heap.trim();
    assert!(builds(&mut of_all, &heap, |at| at.pages(pool).map(drop)));
    assert_refused!(of_one.get(&heap, |at| at.buffer(page).map(drop)), Error::StaleHandle);
    assert_refused!(heap.buffer(page), Error::StaleHandle);
}

#[apply(device_test)]
async fn a_cached_bundle_draws_the_same_after_its_page_is_gone(rig: &Rig) {
    let (mut heap, _, live) = rig.fragmented_heap().await;
    let (mut caches, built) = (Vec::from_iter(live.iter().map(|_| Cached::new())), Cell::new(0));
    for _ in 0..2 {
        for (cached, block) in caches.iter_mut().zip(&live).step_by(16) {
            let bundle = cached.get(&heap, |at| {
                built.update(|count| count + 1);
                Ok(rig.probe_bundle(at.slice(block.handle)?))
            });
            let drawn = rig.draw(1, |pass| pass.execute_bundles([bundle.unwrap()])).await;
            assert_eq!(drawn, [block.first_word()]);
        }
        run_frames(&mut heap).await;
    }
    assert_eq!(built.get(), 8 + 4);
}

#[apply(device_test)]
async fn a_dynamic_binding_fits_at_the_last_offset_of_a_page(rig: &Rig) {
    const SHADER: &str = "
        @group(0) @binding(0) var<uniform> data: array<vec4<u32>, 64>;

        @vertex
        fn vertex(@builtin(instance_index) slot: u32) -> Point {
            return point(slot, data[0].x);
        }";
    let mut heap = rig.heap();
    let pool = PoolDescriptor { dynamic_binding_size: KIB, ..paged(Usages::UNIFORM, 4 * KIB) };
    let pool = heap.create_pool(&pool).unwrap();
    let live = [KIB, 256, 512, 256].repeat(4).into_iter().map(|size| block(&mut heap, pool, size));
    let live: Vec<_> = live.collect();
    assert_eq!(heap.statistics().reserved_bytes, 2 * 5 * KIB);

    let (ty, min_binding_size) = (wgpu::BufferBindingType::Uniform, NonZeroU64::new(KIB));
    let entries = &[wgpu::BindGroupLayoutEntry {
        binding: 0,
        visibility: wgpu::ShaderStages::VERTEX,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: true, min_binding_size },
        count: None,
    }];
    let layout = wgpu::BindGroupLayoutDescriptor { label: None, entries };
    let layout = rig.device.create_bind_group_layout(&layout);
    let pipeline = rig.point_pipeline_with(SHADER, &[], Some(&layout));
    let draw = |pass: &mut wgpu::RenderPass| {
        pass.set_pipeline(&pipeline);
        for (slot, block) in (0..).zip(&live) {
            let place = peek(&heap, block.handle).unwrap();
            let build =
                |at: &Lookup| Ok(rig.bind_group(&layout, [at.dynamic_binding(place.page)?]));
            pass.set_bind_group(
                0,
                Cached::new().get(&heap, build).unwrap(),
                &[place.offset as u32],
            );
            pass.draw(0..1, slot..slot + 1);
        }
    };
    assert_eq!(rig.draw(live.len(), draw).await, first_words(&live));
}

#[apply(device_test)]
async fn a_dynamic_binding_needs_a_size_and_a_pool_that_can_be_bound(rig: &Rig) {
    let mut heap = rig.heap();
    for (usage, dynamic_binding_size) in [(Usages::UNIFORM, 0), (Usages::VERTEX, 256)] {
        let pool = PoolDescriptor { dynamic_binding_size, ..paged(usage, KIB) };
        let pool = heap.create_pool(&pool).unwrap();
        let allocation = heap.allocate(pool, 16).unwrap();
        let mut cached = Cached::new();
        let result = cached.get(&heap, |at| at.dynamic_binding(at.locate(allocation)?.page));
        assert_refused!(result, Error::UnsupportedUsage { .. });
    }
}
