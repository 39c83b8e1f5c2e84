//! The scatter shader is used only where, and only as far as, the driver can take it.

use wgpu_heap::wgpu;

use crate::fixture::*;
use crate::rig::{self, Rig, Route, Usages, apply};

#[apply(rig::device_test)]
async fn pages_on_gl_are_never_written_by_a_shader(rig: &Rig) {
    let (heap, _, live) = rig.fragmented_heap().await;
    let is_gl = rig.adapter.get_info().backend == wgpu::Backend::Gl;
    let usage = heap.locate(live[0].handle).unwrap().buffer.usage();
    assert_eq!(usage.contains(Usages::STORAGE), !is_gl);
}

#[cfg(not(target_family = "wasm"))]
#[apply(rig::driver_test)]
async fn a_submit_has_at_most_1024_command_buffers(rig: &mut Rig) {
    const PAGES: usize = 1400;
    rig.take_route(Route::Gpu).await;
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let all: Vec<_> = (0..PAGES * 64).map(|_| heap.allocate(pool, KIB).unwrap()).collect();
    all.iter().step_by(2).for_each(|&allocation| heap.free(allocation).unwrap());
    heap.end_frame();
    let counts = rig.monitor().counts();
    assert!(counts.dispatches >= PAGES as u64 && counts.largest_submit <= 1024, "{counts:?}");
}

#[cfg(target_family = "wasm")]
#[apply(rig::webgpu_test)]
async fn a_pipeline_that_fails_late_costs_no_data(rig: &mut Rig) {
    use wasm_bindgen::prelude::*;

    #[wasm_bindgen(inline_js = "export function break_pipelines(device) {
        const create = device.createComputePipeline.bind(device);
        device.createComputePipeline = (descriptor) => {
            descriptor.compute.entryPoint = 'missing';
            return create(descriptor);
        };
    }")]
    extern "C" {
        fn break_pipelines(device: &JsValue);
    }

    rig.take_route(Route::Gpu).await;
    break_pipelines(rig.device.as_webgpu().unwrap());
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let mut live = fragment(&mut heap, pool, 1024, 256).await;
    for _ in 0..3 {
        live.iter_mut().for_each(|block| block.rewrite(&mut heap));
        rig.assert_intact(&mut heap, &live).await;
    }
    assert!(!defragment(&mut heap, &Default::default()).await.concat().is_empty());
    rig.assert_intact(&mut heap, &live).await;
    let counts = rig.monitor().counts();
    assert_eq!((counts.compute_pipelines, counts.dispatches), (1, 0));
}
