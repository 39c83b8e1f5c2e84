//! Results that arrive in a wgpu callback, and getting wgpu to run it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::wgpu;

/// Whether this platform can wait for the GPU. A browser cannot.
pub(super) const CAN_BLOCK: bool = !cfg!(target_family = "wasm");

/// A value that is set later, possibly on another thread.
#[derive(Debug)]
pub(super) struct Signal<T>(Arc<Mutex<(Option<T>, Vec<Waker>)>>);

impl<T> Signal<T> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((None, Vec::new()))))
    }

    fn lock(&self) -> MutexGuard<'_, (Option<T>, Vec<Waker>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, value: T) {
        let (_, wakers) = std::mem::replace(&mut *self.lock(), (Some(value), Vec::new()));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether the value is there. If not, `waker` is woken when it is.
    pub fn is_set(&self, waker: Option<&Waker>) -> bool {
        let (value, wakers) = &mut *self.lock();
        if value.is_none() {
            let new = waker.filter(|new| !wakers.iter().any(|known| known.will_wake(new)));
            wakers.extend(new.cloned());
        }
        value.is_some()
    }

    pub fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.lock().0
    }

    /// Takes the value, if it is there, and leaves `rest` in its place.
    pub fn take(&self, rest: T) -> Option<T> {
        self.lock().0.as_mut().map(|value| std::mem::replace(value, rest))
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Polls a device, without which only WebGPU runs callbacks.
///
/// Poll errors are ignored throughout: what counts is whether the awaited signal is set.
#[derive(Clone, Debug)]
pub(super) struct Poller {
    pub device: wgpu::Device,
    /// The submission that is awaited, if it is known. Otherwise the latest is.
    pub submission: Option<wgpu::SubmissionIndex>,
    pub webgpu: bool,
}

impl Poller {
    pub fn poll(&self) {
        _ = self.device.poll(wgpu::PollType::Poll);
    }

    /// Waits for the submission. Only where [`CAN_BLOCK`].
    pub fn block(&self, timeout: Option<Duration>) {
        _ = self
            .device
            .poll(wgpu::PollType::Wait { submission_index: self.submission.clone(), timeout });
    }

    /// Waits until `done`. Another thread may be the one that runs the callback, a little later.
    pub fn block_until(&self, done: impl Fn() -> bool) {
        while !done() {
            self.block(None);
            if !done() {
                std::thread::yield_now();
            }
        }
    }

    /// Has a pending future polled again, where no callback would come without that.
    pub fn schedule(&self, waker: &Waker) {
        if self.webgpu {
            return;
        }
        // WebGL2 updates its fences only between the tasks of the event loop.
        #[cfg(target_family = "wasm")]
        {
            let waker = waker.clone();
            wasm_bindgen_futures::spawn_local(async {
                gloo_timers::future::TimeoutFuture::new(0).await;
                waker.wake();
            });
        }
        // A short wait keeps the executor from spinning, and still lets its other tasks run.
        if CAN_BLOCK {
            self.block(Some(Duration::from_micros(500)));
            waker.wake_by_ref();
        }
    }
}
