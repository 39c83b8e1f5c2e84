//! `write_buffer` on WebGPU, without a new JavaScript object for each call.
//!
//! wgpu wraps the bytes of each write in a typed array of their own. Making and collecting that is
//! about a fifth of what a short write costs, so here one array over the module's memory serves all.

use std::cell::RefCell;

use js_sys::{ArrayBuffer, Uint8Array, WebAssembly};
use wasm_bindgen::prelude::*;

use crate::wgpu;
use crate::wgpu::webgpu::GpuBuffer;

/// The array starts at a multiple of this many bytes, and is at most twice as long, because some
/// browsers refuse an array of 2 GiB.
const STRIDE: u32 = 512 << 20;

#[wasm_bindgen]
extern "C" {
    type Queue;

    /// wgpu's binding adds a handler for exceptions, which only a range outside `data` raises.
    #[wasm_bindgen(method, js_name = writeBuffer)]
    fn write(this: &Queue, to: &GpuBuffer, offset: f64, data: &Uint8Array, start: u32, length: u32);
}

thread_local! {
    /// The array, and the address at which it starts.
    static ARRAY: RefCell<(Uint8Array, u32)> = RefCell::new((Uint8Array::new_with_length(0), 0));
}

/// Like [`wgpu::Queue::write_buffer`], to which it leaves any data that the array does not cover.
pub(super) fn write_buffer(queue: &wgpu::Queue, buffer: &wgpu::Buffer, offset: u64, data: &[u8]) {
    if let Some((queue, buffer)) = queue.as_webgpu().zip(buffer.as_webgpu()) {
        let (address, length) = (data.as_ptr().expose_provenance() as u32, data.len() as u32);
        // When the memory grows, the array is left with no length, or with its old one if shared.
        let written = ARRAY.with_borrow(|(array, base)| {
            let start = address.checked_sub(*base).filter(|at| at + length <= array.length())?;
            queue.unchecked_ref::<Queue>().write(buffer, offset as f64, array, start, length);
            Some(())
        });
        match written {
            Some(()) => return,
            None => renew_array(address - address % STRIDE),
        }
    }
    queue.write_buffer(buffer, offset, data);
}

/// Makes an array for later writes. It may be of no use even to the present one: each JavaScript
/// value takes a slot in a table of wasm-bindgen's, whose growth can grow the memory.
#[cold]
fn renew_array(base: u32) {
    let memory = wasm_bindgen::memory().unchecked_into::<WebAssembly::Memory>().buffer();
    if let Some(rest @ 1..) = memory.unchecked_ref::<ArrayBuffer>().byte_length().checked_sub(base)
    {
        let length = rest.min(2 * STRIDE);
        ARRAY.set((Uint8Array::new_with_byte_offset_and_length(&memory, base, length), base));
    }
}
