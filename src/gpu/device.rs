//! Polling and waiting for a device that may be lost at any moment.
//!
//! A lost native device never runs its callbacks, so every wait also ends when the device is lost.

use std::task::Waker;
use std::time::Duration;

use crate::{version, wgpu};

/// Whether this platform can wait for the GPU. A browser cannot.
pub(super) const CAN_BLOCK: bool = !cfg!(target_family = "wasm");

/// A wait is made of steps, which grow from the first of these lengths to the second.
const FIRST_STEP: Duration = Duration::from_micros(50);
const LONGEST_STEP: Duration = Duration::from_millis(8);
/// How long a pending future holds up its executor's other tasks, so that it does not spin.
const FUTURE_STEP: Duration = Duration::from_micros(500);

#[derive(Clone, Debug)]
pub(super) struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub backend: wgpu::Backend,
}

impl Device {
    /// On WebGPU, errors and callbacks come from the event loop, also after the device is lost.
    #[inline]
    pub fn is_webgpu(&self) -> bool {
        self.backend == wgpu::Backend::BrowserWebGpu
    }

    /// Whether callbacks may never come.
    pub fn is_lost(&self) -> bool {
        !self.is_webgpu() && version::is_lost(&self.raw)
    }

    /// While the guard lives, using an invalid buffer raises no error in the caller's program.
    pub fn ignore_errors(&self) -> wgpu::ErrorScopeGuard {
        self.raw.push_error_scope(wgpu::ErrorFilter::Validation)
    }

    /// Ignores the errors of a lost device. It creates invalid buffers in silence, and wgpu then
    /// objects to their use. WebGPU does not object, and its error scopes are slow.
    pub fn ignore_errors_of_loss(&self) -> Option<wgpu::ErrorScopeGuard> {
        (!self.is_webgpu()).then(|| self.ignore_errors())
    }

    /// Runs the callbacks of finished work, the caller's included. Never blocks.
    pub fn poll(&self) {
        version::poll(&self.raw, &self.queue, self.backend, None);
    }

    /// Blocks until `done` returns true, or the device is lost.
    pub fn block_until(&self, mut done: impl FnMut() -> bool) {
        let mut step = FIRST_STEP;
        while !done() && !self.is_lost() {
            self.block_briefly(step, &mut done);
            step = (step + step / 8).min(LONGEST_STEP);
        }
    }

    /// Waits for the whole queue, but only for `step`, so that later work cannot hold the caller up.
    fn block_briefly(&self, step: Duration, mut done: impl FnMut() -> bool) {
        let timed_out = version::poll(&self.raw, &self.queue, self.backend, Some(step));
        if !timed_out && !done() {
            std::thread::sleep(step);
        }
    }

    /// Has a pending future polled again soon. Only WebGPU runs callbacks without being polled.
    pub fn wake_soon(&self, waker: &Waker, done: impl FnMut() -> bool) {
        // WebGL2 updates its fences only between the tasks of the event loop.
        #[cfg(target_family = "wasm")]
        if !self.is_webgpu() {
            let waker = waker.clone();
            wasm_bindgen_futures::spawn_local(async {
                gloo_timers::future::TimeoutFuture::new(0).await;
                waker.wake();
            });
        }
        if CAN_BLOCK {
            self.block_briefly(FUTURE_STEP, done);
            waker.wake_by_ref();
        }
    }
}
