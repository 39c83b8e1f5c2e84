//! Getting bytes back from the GPU.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use super::Gpu;
use super::buffers::BufferKind;
use super::signal::{CAN_BLOCK, Poller, Signal};
use crate::backing::Backing;
use crate::span::WORD;
use crate::{Error, Result, wgpu};

/// The most bytes that unfinished readbacks may take, unless a single one needs more.
const MAX_BYTES_IN_FLIGHT: u64 = 256 << 20;

/// Bytes on their way back from the GPU.
///
/// Poll it with [`try_take`](Self::try_take), `.await` it, or natively [`wait`](Self::wait) for
/// it. Each of them polls the device itself. It borrows nothing, and later writes, moves and frees
/// do not change its result.
#[derive(Debug)]
#[must_use = "a readback does nothing but deliver its bytes"]
pub struct Readback {
    result: Signal<Result<Vec<u8>>>,
    poller: Poller,
    /// Whether it is up to the caller to submit the copy.
    in_callers_encoder: bool,
}

impl Readback {
    fn take(&self) -> Option<Result<Vec<u8>>> {
        self.result.take(Err(failure("its result was already taken")))
    }

    /// The result, if it has arrived. Never blocks.
    pub fn try_take(&mut self) -> Option<Result<Vec<u8>>> {
        self.take().or_else(|| {
            self.poller.poll();
            self.take()
        })
    }

    /// Blocks until the result arrives. In a browser, gives [`Error::WouldBlock`] instead of
    /// blocking. If the encoder that it was recorded in is not submitted within a second of the
    /// queue falling idle, gives [`Error::OutOfOrder`].
    pub fn wait(mut self) -> Result<Vec<u8>> {
        let arrived = || self.result.is_set(None);
        if !CAN_BLOCK {
            return self.try_take().unwrap_or(Err(Error::WouldBlock {
                alternative: "await the readback, or poll its `try_take`",
            }));
        } else if !self.in_callers_encoder {
            self.poller.block_until(arrived);
        }
        // wgpu cannot say whether an encoder was submitted, and another thread may be about to.
        for _ in (0..1000).take_while(|_| !arrived()) {
            self.poller.block(None);
            if !arrived() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.take().unwrap_or(Err(Error::OutOfOrder {
            reason: "submit the encoder of a readback before waiting for it",
        }))
    }
}

impl Future for Readback {
    type Output = Result<Vec<u8>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.result.is_set(Some(context.waker())) {
            self.poller.poll();
        }
        self.take().map(Poll::Ready).unwrap_or_else(|| {
            self.poller.schedule(context.waker());
            Poll::Pending
        })
    }
}

fn failure(reason: &'static str) -> Error {
    Error::ReadbackFailed { reason }
}

/// Sets a readback's result, exactly once: when its buffer is mapped, or else when wgpu drops the
/// callback that owns this.
struct Delivery {
    buffer: wgpu::Buffer,
    wanted: Range<usize>,
    /// Where the buffer has a word that only the copy's own commands clear.
    witness: Option<usize>,
    outcome: Result<Vec<u8>>,
    result: Signal<Result<Vec<u8>>>,
    bytes_in_flight: Arc<AtomicU64>,
}

impl Delivery {
    fn complete(mut self, mapped: bool) {
        let view = mapped.then(|| self.buffer.get_mapped_range(..).ok()).flatten();
        self.outcome = match view {
            None => Err(failure("the device is lost, or had no memory for the buffer")),
            // The buffer of a rejected submit maps like any other, and reads as zeros.
            Some(view) if self.witness.is_some_and(|witness| view[witness] != 0) => {
                Err(failure("its submit was rejected, or the allocation's page failed"))
            }
            Some(view) => Ok(view[self.wanted.clone()].to_vec()),
        };
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.buffer.destroy();
        self.bytes_in_flight.fetch_sub(self.buffer.size(), Ordering::Relaxed);
        self.result.set(std::mem::replace(&mut self.outcome, Ok(Vec::new())));
    }
}

impl Gpu {
    /// Reads a byte range of a page, in the caller's `encoder` or else in a submit of its own.
    pub fn read(
        &mut self,
        page: u32,
        range: Range<u64>,
        encoder: Option<&mut wgpu::CommandEncoder>,
    ) -> Result<Readback> {
        if self.pages[page].index_only {
            return Err(Error::UnsupportedUsage {
                reason: "WebGL2 cannot read an index buffer back",
            });
        }
        let start = range.start - range.start % WORD;
        let size = range.end.next_multiple_of(WORD) - start;
        let wanted = range.start - start..range.end - start;
        let delivery = self.prepare_delivery(size, wanted)?;
        let mut readback = Readback {
            result: delivery.result.clone(),
            poller: self.transfer.poller(),
            in_callers_encoder: encoder.is_some(),
        };

        let page = self.pages[page].checked.raw.clone();
        let record = |encoder: &mut wgpu::CommandEncoder| {
            let buffer = delivery.buffer.clone();
            encoder.copy_buffer_to_buffer(&page, start, &buffer, 0, size);
            if delivery.witness.is_some() {
                encoder.clear_buffer(&buffer, size, None);
            }
            let complete = |result: std::result::Result<(), _>| delivery.complete(result.is_ok());
            encoder.map_buffer_on_submit(&buffer, wgpu::MapMode::Read, .., complete);
        };
        self.submit();
        if let Some(encoder) = encoder {
            record(encoder);
        } else {
            let _muted = self.transfer.factory.mute();
            let mut encoder =
                self.transfer.factory.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            readback.poller = self.transfer.submit_alone(Some(encoder.finish()));
        }
        Ok(readback)
    }

    fn prepare_delivery(&mut self, size: u64, wanted: Range<u64>) -> Result<Delivery> {
        let length = isize::try_from(size + WORD)
            .map_err(|_| Error::TooLarge { requested: size, limit: isize::MAX as u64 - WORD })?;
        let is_crowded = || {
            let in_flight = self.readback_bytes.load(Ordering::Relaxed);
            in_flight > 0 && in_flight + size > MAX_BYTES_IN_FLIGHT
        };
        if is_crowded() {
            // Finished readbacks move to host memory, and give their buffers back.
            match CAN_BLOCK {
                true => self.transfer.poller().block(None),
                false => self.transfer.poller().poll(),
            }
        }
        if is_crowded() {
            return Err(Error::LimitReached {
                what: "bytes in unfinished readbacks",
                limit: MAX_BYTES_IN_FLIGHT,
            });
        }

        let transfer = &mut self.transfer;
        let witnessed = size + WORD <= transfer.capabilities.limits.max_buffer_size;
        let total = if witnessed { size + WORD } else { size };
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let buffer =
            transfer.factory.create(BufferKind::Readback, "wgpu-heap readback", total, usage)?.raw;
        if witnessed {
            let _muted = transfer.factory.mute();
            transfer.write_buffer(&buffer, size, &[1; WORD as usize]);
        }
        self.readback_bytes.fetch_add(total, Ordering::Relaxed);
        Ok(Delivery {
            buffer,
            wanted: wanted.start as usize..wanted.end as usize,
            witness: witnessed.then_some(length as usize - WORD as usize),
            outcome: Err(failure("its encoder was dropped without being submitted")),
            result: Signal::new(),
            bytes_in_flight: Arc::clone(&self.readback_bytes),
        })
    }
}
