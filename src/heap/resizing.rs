//! Changing the size of an allocation or of a one-page pool.

use crate::core::Copier;
use crate::{Allocation, Heap, MoveReport, Pool, Result, wgpu};

impl Heap {
    /// Changes the size of an allocation, in place where it can. The report lists the change.
    ///
    /// The contents stay, up to the smaller size rounded up to 4 bytes, unless it is volatile and
    /// moves. The rest is like a new allocation. Commands that are already recorded still read the
    /// old range, which is reused like a freed one. If they write to it, use
    /// [`resize_in`](Self::resize_in), because this call copies the contents ahead of them. That
    /// includes the copy of an earlier `resize_in`. A [`Table`](crate::Table) entry also changes
    /// ahead of them.
    ///
    /// A dedicated buffer keeps its size when its allocation shrinks, and
    /// [`replace`](Self::replace) gives it back.
    ///
    /// # Errors
    ///
    /// Those of [`allocate`](Self::allocate), and [`Error::Pinned`](crate::Error) if a pinned
    /// allocation would have to move. On WebGPU, a move that involves a new buffer gives
    /// [`Error::WouldBlock`](crate::Error): await [`flush`](Self::flush) and call again. In a
    /// [`Reuse::Immediate`](crate::Reuse) pool, a move that recorded commands may be in the way of
    /// gives [`Error::OutOfOrder`](crate::Error): end the frame first, or use `resize_in`.
    pub fn resize(&mut self, allocation: Allocation, size: u64) -> Result<MoveReport> {
        self.take_notices();
        Ok(self.core.resize(allocation, size, Copier::Heap)?.0)
    }

    /// Like [`resize`](Self::resize), but copies the contents in your encoder, so that they include
    /// what the commands before it write. A cache can thus grow between two dispatches.
    ///
    /// The heap's writes after this call are not undone by that copy, but one of your own through
    /// `queue.write_buffer` would be. If the encoder is dropped, the allocation keeps the contents
    /// that it had without it, except in a [`Reuse::Immediate`](crate::Reuse) pool.
    ///
    /// Its entries in a [`Table`](crate::Table) change at the same point of the encoder, or when the
    /// frame ends if the encoder is dropped. They come from a 4 KiB page, which the budget counts.
    ///
    /// # Errors
    ///
    /// Those of [`resize`](Self::resize). Nothing is recorded then.
    pub fn resize_in(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        allocation: Allocation,
        size: u64,
    ) -> Result<MoveReport> {
        self.take_notices();
        let (report, copies) = self.core.resize(allocation, size, Copier::Caller)?;
        copies.into_iter().for_each(|[from, to]| self.gpu().copy_in(encoder, from, to));
        Ok(report)
    }

    /// Moves the contents of a one-page pool, packed, to a new page of `page_size` bytes. If the page
    /// has that size already, nothing moves.
    ///
    /// The old page lasts until the frame ends, so recorded commands can still read it. Submit those
    /// that write to it first.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBudget`](crate::Error) unless the budget has room for both pages,
    /// [`Error::TooLarge`](crate::Error) if the contents do not fit, and
    /// [`Error::Pinned`](crate::Error) if any is pinned. On WebGPU the first call creates the page
    /// and gives [`Error::WouldBlock`](crate::Error): await [`flush`](Self::flush), or draw a frame,
    /// and call again. In a [`Reuse::Immediate`](crate::Reuse) pool, it gives
    /// [`Error::OutOfOrder`](crate::Error) in a frame in which `resize_in` has moved something.
    pub fn resize_pool(&mut self, pool: Pool, page_size: u64) -> Result<MoveReport> {
        self.take_notices();
        self.core.resize_pool(pool, page_size)
    }
}
