//! Creating buffers and pipelines, and learning whether that worked.
//!
//! One invalid object discards the whole submit that uses it. So an object shares no submit with
//! others until it is confirmed, which takes until a later task on WebGPU, and no time elsewhere.

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::Shared;

use super::device::Device;
use crate::wgpu::{self, ErrorFilter};
use crate::{Error, Result};

/// Whether something succeeded, once a callback has said so. Each clone gets the answer.
pub(super) type Outcome = Shared<oneshot::Receiver<bool>>;

/// The outcome, if it has arrived.
pub(super) fn peek(outcome: &Outcome) -> Option<bool> {
    outcome.clone().now_or_never().map(|succeeded| succeeded == Ok(true))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Confirmed,
    Unconfirmed,
    Failed,
}

/// A wgpu object, and what was known of it at the last [`update`](Self::update).
pub(super) struct Checked<T> {
    pub raw: T,
    pub status: Status,
    outcome: Option<Outcome>,
}

impl<T> Checked<T> {
    pub fn update(&mut self) -> Status {
        if let Some(created) = self.outcome.as_ref().and_then(peek) {
            self.status = if created { Status::Confirmed } else { Status::Failed };
            self.outcome = None;
        }
        self.status
    }
}

pub struct Factory {
    pub device: Device,
    /// The outcomes that had not arrived when they were last looked at.
    awaited: Vec<Outcome>,
}

impl Factory {
    pub fn new(device: Device) -> Self {
        Self { device, awaited: Vec::new() }
    }

    /// Creates a buffer of a valid usage and size. One that can be mapped for writing starts mapped.
    pub fn create_buffer(
        &mut self,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<Checked<wgpu::Buffer>> {
        let mapped_at_creation = usage.contains(wgpu::BufferUsages::MAP_WRITE);
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation };
        let buffer = self.create(label, |device| device.create_buffer(&descriptor));
        match buffer.status {
            Status::Failed => Err(Error::OutOfMemory { requested: size }),
            Status::Confirmed | Status::Unconfirmed => Ok(buffer),
        }
    }

    /// Runs `create`, and keeps its errors from the caller's program.
    pub fn create<T>(
        &mut self,
        label: &str,
        create: impl FnOnce(&wgpu::Device) -> T,
    ) -> Checked<T> {
        let [validation, internal, memory] =
            [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                .map(|filter| self.device.raw.push_error_scope(filter));
        let raw = create(&self.device.raw);
        let (memory, internal, validation) = (memory.pop(), internal.pop(), validation.pop());

        let (label, (sender, receiver)) = (label.to_owned(), oneshot::channel());
        run(async move {
            let error = memory.await.or(internal.await).or(validation.await);
            if let Some(error) = &error {
                log::warn!("could not create {label:?}: {error}");
            }
            _ = sender.send(error.is_none());
        });

        let outcome = Some(receiver.shared());
        let mut checked = Checked { raw, status: Status::Unconfirmed, outcome };
        checked.update();
        // Pruning only a full list keeps the cost of each creation constant.
        if self.awaited.len() == self.awaited.capacity() {
            self.awaited_outcomes();
        }
        self.awaited.extend(checked.outcome.clone());
        checked
    }

    /// The outcomes of the objects that are still unconfirmed.
    pub fn awaited_outcomes(&mut self) -> &[Outcome] {
        self.awaited.retain(|outcome| peek(outcome).is_none());
        &self.awaited
    }
}

/// Runs a future that only WebGPU leaves pending.
fn run(future: impl Future<Output = ()> + 'static) {
    let mut future = Box::pin(future);
    if future.as_mut().now_or_never().is_none() {
        #[cfg(target_family = "wasm")]
        wasm_bindgen_futures::spawn_local(future);
    }
}
