//! Knowing when submitted work is done.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::signal::{CAN_BLOCK, Poller, Signal};
use crate::{Error, Result, wgpu};

/// Completes when all that was submitted before it has left the queue, and WebGPU has confirmed or
/// failed each buffer that the heap had created by then.
///
/// Poll it with [`is_complete`](Self::is_complete), `.await` it, or natively [`wait`](Self::wait)
/// for it. Each of them polls the device itself. It is fine to drop it unused.
#[derive(Clone, Debug)]
pub struct Fence {
    done: Signal<()>,
    confirmations: Vec<Signal<bool>>,
    poller: Poller,
}

impl Fence {
    pub(super) fn new(
        queue: &wgpu::Queue,
        poller: Poller,
        confirmations: Vec<Signal<bool>>,
    ) -> Self {
        let done = Signal::new();
        let signal = done.clone();
        queue.on_submitted_work_done(move || signal.set(()));
        Self { done, confirmations, poller }
    }

    fn is_signalled(&self, waker: Option<&Waker>) -> bool {
        self.done.is_set(waker) && self.confirmations.iter().all(|signal| signal.is_set(waker))
    }

    /// Whether the work is done. Never blocks.
    pub fn is_complete(&self) -> bool {
        if !self.is_signalled(None) {
            self.poller.poll();
        }
        self.is_signalled(None)
    }

    /// Blocks until the work is done. In a browser, gives [`Error::WouldBlock`] instead of blocking.
    pub fn wait(&self) -> Result<()> {
        if CAN_BLOCK {
            self.poller.block_until(|| self.is_signalled(None));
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

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.is_complete() || self.is_signalled(Some(context.waker())) {
            return Poll::Ready(());
        }
        self.poller.schedule(context.waker());
        Poll::Pending
    }
}
