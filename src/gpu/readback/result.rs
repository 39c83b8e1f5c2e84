//! The caller's end of a readback.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::oneshot::{Canceled, Receiver};
use futures_util::FutureExt;

use crate::gpu::device::{CAN_BLOCK, Device};
use crate::{Error, Result};

/// A blocking wait that has lasted this long logs its likely cause, and goes on.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(5);

/// Bytes on their way back from the GPU.
///
/// Poll it with [`try_take`](Self::try_take), `.await` it, or natively [`wait`](Self::wait) for
/// it. Each of them polls the device itself, which can run your own wgpu callbacks. It borrows
/// nothing, and once its copy is submitted, later writes, moves and frees do not change its result.
#[derive(Debug)]
#[must_use = "a readback does nothing but deliver its bytes"]
pub struct Readback {
    /// `None` once the result has been taken.
    receiver: Option<Receiver<Result<Vec<u8>>>>,
    device: Device,
}

impl Readback {
    pub(super) fn new(receiver: Receiver<Result<Vec<u8>>>, device: Device) -> Self {
        Self { receiver: Some(receiver), device }
    }

    /// The result, if it has arrived. Never blocks.
    pub fn try_take(&mut self) -> Option<Result<Vec<u8>>> {
        self.take_arrived().or_else(|| {
            self.device.poll();
            self.take_arrived().or_else(|| self.device.is_lost().then_some(Err(DEVICE_LOST)))
        })
    }

    /// Blocks until the result arrives, however long that takes.
    ///
    /// A readback from [`read_in`](crate::Heap::read_in) ends when its encoder has run or has been
    /// dropped, on any thread. wgpu does not tell who holds an encoder, so **this never returns if
    /// the waiting thread still holds it**; it only logs a warning after a few seconds. Submit the
    /// encoder first, or use [`try_take`](Self::try_take).
    ///
    /// # Errors
    ///
    /// [`Error::ReadbackFailed`] if the encoder was dropped, its submit was rejected or the device
    /// is lost. In a browser, [`Error::WouldBlock`] instead of blocking.
    pub fn wait(mut self) -> Result<Vec<u8>> {
        if !CAN_BLOCK {
            return self.try_take().unwrap_or(Err(Error::WouldBlock {
                alternative: "await the readback, or poll its `try_take`",
            }));
        }
        let (mut result, mut warn_at) = (None, Some(Instant::now() + SUSPICIOUS_WAIT));
        self.device.clone().block_until(|| {
            if warn_at.take_if(|time| *time <= Instant::now()).is_some() {
                log::warn!("still waiting for a readback; has its encoder been submitted?");
            }
            self.take_into(&mut result)
        });
        result.unwrap_or(Err(DEVICE_LOST))
    }

    fn take_arrived(&mut self) -> Option<Result<Vec<u8>>> {
        let Some(receiver) = &mut self.receiver else {
            return Some(Err(failure("its result was already taken")));
        };
        let received = receiver.try_recv().transpose()?;
        Some(self.finish(received))
    }

    /// Moves the result to `slot` if it has arrived, and returns whether it is there.
    fn take_into(&mut self, slot: &mut Option<Result<Vec<u8>>>) -> bool {
        *slot = slot.take().or_else(|| self.take_arrived());
        slot.is_some()
    }

    fn finish(
        &mut self,
        received: std::result::Result<Result<Vec<u8>>, Canceled>,
    ) -> Result<Vec<u8>> {
        self.receiver = None;
        received.unwrap_or(Err(failure("its encoder was dropped without being submitted")))
    }
}

impl Future for Readback {
    type Output = Result<Vec<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(receiver) = &mut self.receiver
            && let Poll::Ready(received) = receiver.poll_unpin(context)
        {
            return Poll::Ready(self.finish(received));
        }
        let mut result = self.try_take();
        if result.is_none() {
            self.device.clone().wake_soon(context.waker(), || self.take_into(&mut result));
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

pub(super) const DEVICE_LOST: Error =
    failure("the device is lost, or had no memory for the buffer");

pub(super) const fn failure(reason: &'static str) -> Error {
    Error::ReadbackFailed { reason }
}
