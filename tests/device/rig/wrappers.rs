//! Counting calls and failing buffers in a browser, through the wrappers in `wrappers.js`.

use test_driver::{BufferKind, Monitor};
use wasm_bindgen::prelude::*;
use wgpu_heap::wgpu;

use super::Usages;

#[wasm_bindgen(module = "/tests/device/rig/wrappers.js")]
extern "C" {
    fn watch(device: &JsValue, count: JsValue, admit: JsValue);
    pub fn pose(software: bool);
    #[wasm_bindgen(js_name = hideCompute)]
    fn hide_compute(device: &JsValue);
    #[wasm_bindgen(js_name = countCalls)]
    pub fn count_calls(object: &JsValue, method: &str) -> js_sys::Function;
}

/// Has a WebGPU device report to `monitor`, and deny that it has compute unless `compute` is set.
pub fn attach(device: &wgpu::Device, monitor: &Monitor, compute: bool) {
    let device = device.as_webgpu().expect("a WebGPU device");
    let (calls, buffers) = (monitor.clone(), monitor.clone());
    let count = Closure::<dyn Fn(String, u32)>::new(move |method: String, length: u32| {
        calls.count(|counts| match &*method {
            "copyBufferToBuffer" => counts.copies += 1,
            "clearBuffer" => counts.fills += 1,
            "dispatchWorkgroups" => counts.dispatches += 1,
            "writeBuffer" => counts.queue_writes += 1,
            "createComputePipeline" => counts.compute_pipelines += 1,
            "submit" => counts.add_submit(length),
            _ => unreachable!("{method} has no count"),
        });
    });
    let admit = Closure::<dyn Fn(f64, u32) -> bool>::new(move |size: f64, usage: u32| {
        buffers.admit_buffer(kind_of(size as u64, usage))
    });
    watch(device, count.into_js_value(), admit.into_js_value());
    if !compute {
        hide_compute(device);
    }
}

fn kind_of(size: u64, usage: u32) -> Option<BufferKind> {
    let drawn = Usages::VERTEX | Usages::INDEX | Usages::UNIFORM | Usages::INDIRECT;
    let [drawn, storage, source, target] =
        [drawn, Usages::STORAGE, Usages::COPY_SRC, Usages::COPY_DST]
            .map(|wanted| usage & wanted.buffer_usages_webgpu.bits() != 0);
    BufferKind::of(size, drawn, storage, source, target)
}
