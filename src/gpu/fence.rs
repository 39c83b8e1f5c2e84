//! Knowing when submitted work is done.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_util::FutureExt;

use super::confirmation::{Factory, Outcome, peek};
use super::device::{CAN_BLOCK, Device};
use crate::{Error, Result};

/// The device is polled whenever this many more fence callbacks have piled up in wgpu. A program
/// that flushes without submitting, as when its window is minimised, would keep them for ever.
const CALLBACKS_PER_POLL: usize = 1024;

/// Completes when all that was submitted before it has left the queue, and WebGPU has confirmed or
/// failed each buffer that the heap had created by then. It also completes if the device is lost.
///
/// Poll it with [`is_complete`](Self::is_complete), `.await` it, or natively [`wait`](Self::wait)
/// for it. Each of them polls the device itself, which can run your own wgpu callbacks. It is fine
/// to drop it unused.
#[derive(Clone, Debug)]
pub struct Fence {
    awaited: Vec<Outcome>,
    device: Device,
}

impl Fence {
    fn has_arrived(&self) -> bool {
        self.awaited.iter().all(|outcome| peek(outcome).is_some())
    }

    /// Whether the work is done. Never blocks.
    pub fn is_complete(&self) -> bool {
        self.has_arrived() || {
            self.device.poll();
            self.has_arrived() || self.device.is_lost()
        }
    }

    /// Blocks until the work is done. It does not wait for what was submitted after the fence.
    ///
    /// # Errors
    ///
    /// In a browser, gives [`Error::WouldBlock`] instead of blocking.
    pub fn wait(&self) -> Result<()> {
        if CAN_BLOCK {
            self.device.block_until(|| self.has_arrived());
        } else if !self.is_complete() {
            return Err(Error::WouldBlock {
                alternative: "await the fence first, or poll its `is_complete`",
            });
        }
        Ok(())
    }
}

impl Future for Fence {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.awaited.retain_mut(|outcome| outcome.poll_unpin(context).is_pending());
        if self.is_complete() {
            return Poll::Ready(());
        }
        self.device.wake_soon(context.waker(), || self.has_arrived());
        Poll::Pending
    }
}

/// Makes the fences of one heap.
#[derive(Default)]
pub(super) struct Fences {
    /// Each callback that wgpu has yet to run holds a clone, so the reference count counts them.
    callbacks: Arc<()>,
}

impl Fences {
    /// A fence behind all that has been submitted and created.
    pub fn insert(&self, factory: &mut Factory) -> Fence {
        let device = factory.device.clone();
        if Arc::strong_count(&self.callbacks).is_multiple_of(CALLBACKS_PER_POLL) {
            device.poll();
            if device.is_lost() {
                return Fence { awaited: Vec::new(), device };
            }
        }
        let (sender, receiver) = oneshot::channel();
        let counted = Arc::clone(&self.callbacks);
        device.queue.on_submitted_work_done(move || {
            drop(counted);
            _ = sender.send(true);
        });
        Fence { awaited: [factory.awaited_outcomes(), &[receiver.shared()]].concat(), device }
    }
}
