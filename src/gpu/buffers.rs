//! Creating buffers, and learning whether that worked.
//!
//! One invalid buffer discards the whole submit that uses it. So a buffer shares no submit with
//! others until it is confirmed, which takes until a later task on WebGPU, and no time elsewhere.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::signal::Signal;
use crate::{Error, Result, wgpu};

/// What the heap creates a buffer for.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferKind {
    Page,
    Scratch,
    Staging,
    Readback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Confirmed,
    Unconfirmed,
    Failed,
}

/// A buffer, and what was known of it at the last [`update`](Self::update).
pub(super) struct CheckedBuffer {
    pub raw: wgpu::Buffer,
    pub status: Status,
    verdict: Option<Signal<bool>>,
}

impl CheckedBuffer {
    pub fn update(&mut self) -> Status {
        if let Some(created) = self.verdict.as_ref().and_then(Signal::get) {
            self.status = if created { Status::Confirmed } else { Status::Failed };
            self.verdict = None;
        }
        self.status
    }
}

pub(super) struct Factory {
    pub device: wgpu::Device,
    /// The verdicts that may still be out.
    verdicts: Vec<Signal<bool>>,
    #[cfg(feature = "testing")]
    pub faults: crate::testing::Faults,
}

impl Factory {
    pub fn new(device: &wgpu::Device) -> Self {
        Self {
            device: device.clone(),
            verdicts: Vec::new(),
            #[cfg(feature = "testing")]
            faults: Default::default(),
        }
    }

    /// Creates a buffer whose usage and size are known to be allowed. Only staging starts mapped.
    pub fn create(
        &mut self,
        kind: BufferKind,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<CheckedBuffer> {
        #[cfg(feature = "testing")]
        let usage = self.faults.sabotage(kind, usage);

        let validation = self.mute();
        let memory = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let raw = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: usage.contains(wgpu::BufferUsages::MAP_WRITE),
        });
        let (memory, validation) = (memory.pop(), validation.pop());
        let verdict = Signal::new();
        let signal = verdict.clone();
        #[cfg(feature = "testing")]
        let signal = self.faults.delay(signal);
        run(Box::pin(async move {
            let error = memory.await.or(validation.await);
            if let Some(error) = &error {
                log::warn!("could not create a {kind:?} buffer of {size} bytes: {error}");
            }
            signal.set(error.is_none());
        }));

        let mut buffer =
            CheckedBuffer { raw, status: Status::Unconfirmed, verdict: Some(verdict.clone()) };
        match buffer.update() {
            Status::Failed => return Err(Error::OutOfMemory { requested: size }),
            Status::Unconfirmed => {
                if self.verdicts.len() == self.verdicts.capacity() {
                    self.verdicts.retain(|verdict| !verdict.is_set(None));
                }
                self.verdicts.push(verdict);
            }
            Status::Confirmed => {}
        }
        Ok(buffer)
    }

    /// While the guard lives, using a buffer that failed raises no error in the caller's program.
    pub fn mute(&self) -> wgpu::ErrorScopeGuard {
        self.device.push_error_scope(wgpu::ErrorFilter::Validation)
    }

    pub fn outstanding_verdicts(&mut self) -> Vec<Signal<bool>> {
        self.verdicts.retain(|verdict| !verdict.is_set(None));
        self.verdicts.clone()
    }
}

/// Runs a future that only WebGPU leaves pending.
fn run(mut future: Pin<Box<impl Future<Output = ()> + 'static>>) {
    if future.as_mut().poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
        #[cfg(target_family = "wasm")]
        wasm_bindgen_futures::spawn_local(future);
    }
}
