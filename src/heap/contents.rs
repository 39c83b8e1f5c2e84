//! Writing and reading the bytes of allocations.

use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use crate::arena::ALIGNMENT;
use crate::backing::Backing;
use crate::error::require;
use crate::span::{Span, WORD, bytes};
use crate::{Allocation, Error, Heap, Pool, Readback, Result, wgpu};

impl Heap {
    /// Writes `data` at a byte offset of an allocation, by the next [`flush`](Self::flush).
    ///
    /// Writes land in the order of their calls. The offset is a multiple of 4, and so is the
    /// length unless the write ends the allocation.
    #[inline]
    pub fn write<T: Pod>(&mut self, allocation: Allocation, offset: u64, data: &[T]) -> Result<()> {
        let target = self.write_target(allocation, offset, size_of_val(data) as u64)?;
        let data: &[u8] = bytemuck::cast_slice(data);
        for source in self.copy_sources(allocation, offset, target) {
            self.gpu_mut().write(source, &data[..data.len().min(bytes(source.size) as usize)]);
        }
        self.gpu_mut().write(target, data);
        self.gpu_mut().send_unless_flushed();
        Ok(())
    }

    /// Makes several [`write`](Self::write)s to an allocation, each a byte offset with its data, and
    /// submits them with those that were waiting.
    ///
    /// It serves code that has only a shared `Heap` while it records, possibly after the frame's
    /// flush. Like any write, these land ahead of all commands that you have yet to submit.
    ///
    /// # Errors
    ///
    /// Those of `write`. None of the writes is made then.
    pub fn write_now<T: Pod>(&self, allocation: Allocation, writes: &[(u64, &[T])]) -> Result<()> {
        let whole = self.span(allocation)?;
        self.check_takes_writes(allocation.pool)?;
        let mut checked = Vec::with_capacity(writes.len());
        for &(offset, data) in writes {
            let data: &[u8] = bytemuck::cast_slice(data);
            let target = words_of_write(whole, offset, data.len() as u64)?;
            for source in self.copy_sources(allocation, offset, target) {
                checked.push((source, &data[..data.len().min(bytes(source.size) as usize)]));
            }
            checked.push((target, data));
        }
        self.gpu().write_now(&checked)
    }

    /// Like [`write`](Self::write), but lends you `count` zeroed values in the heap's arena to
    /// fill, 64-byte aligned, which spares you a copy of your own. The heap cannot tell when you have
    /// filled them, so they wait for its next look-up, [`flush`](Self::flush) or
    /// [`submit`](Self::submit) even in a program that has never flushed.
    ///
    /// ```no_run
    /// # fn fill(heap: &mut wgpu_heap::Heap, wave: wgpu_heap::Allocation) -> Result<(), wgpu_heap::Error> {
    /// let floats: &mut [f32] = heap.write_in_place(wave, 0, 1000)?;
    /// for (index, float) in floats.iter_mut().enumerate() {
    ///     *float = (index as f32).sin();
    /// }
    /// # Ok(()) }
    /// ```
    pub fn write_in_place<T: Pod>(
        &mut self,
        allocation: Allocation,
        offset: u64,
        count: usize,
    ) -> Result<&mut [T]> {
        let (element_size, alignment) = (size_of::<T>(), align_of::<T>());
        require(alignment <= ALIGNMENT, "the type's alignment", alignment as u64, "be at most 64")?;
        let length =
            count.checked_mul(element_size).filter(|&length| length <= isize::MAX as usize);
        let length = length.ok_or(Error::SizeOverflow { count, element_size })?;
        let target = self.write_target(allocation, offset, length as u64)?;
        if length == 0 {
            return Ok(&mut []);
        }
        let sources = self.copy_sources(allocation, offset, target);
        self.gpu_mut().write_in_place(target, &sources, count)
    }

    /// Gives an allocation new contents of any size, under the same handle.
    ///
    /// It takes a new place, as a free and an allocate would: commands that are already recorded
    /// still see the old contents. [`Cached`](crate::Cached) and [`Table`](crate::Table) follow it, and
    /// the next [`MoveReport`](crate::MoveReport) lists it. It keeps its other settings.
    ///
    /// A table's entry changes like a write, ahead of all commands that you have yet to submit. So
    /// replace what is in a table before you record the commands that read it.
    ///
    /// # Errors
    ///
    /// Those of [`allocate`](Self::allocate), and [`Error::Pinned`] for a pinned allocation.
    pub fn replace<T: Pod>(&mut self, allocation: Allocation, data: &[T]) -> Result<()> {
        self.check_writable(allocation.pool)?;
        self.take_notices();
        let size = size_of_val(data) as u64;
        self.core.replace(allocation, size, size_of::<T>() as u64)?;
        self.initialize(allocation, bytemuck::cast_slice(data))?;
        // A shader finds the new place through a table with no further look-up.
        if self.core.is_in_table(allocation) {
            self.gpu_mut().send_unless_flushed();
        }
        Ok(())
    }

    /// Flushes, and starts reading a byte range of an allocation back. The result reflects the
    /// heap's writes, and all that was submitted before this call.
    ///
    /// Unfinished readbacks may take 256 MiB, or more if there is only one. Past that, this waits
    /// for the earlier ones, and gives [`Error::LimitReached`] if it cannot: in a browser, or while
    /// they are unsubmitted.
    pub fn read(
        &mut self,
        allocation: Allocation,
        range: impl RangeBounds<u64>,
    ) -> Result<Readback> {
        self.start_read(allocation, range, None)
    }

    /// Like [`read`](Self::read), but records the copy in your encoder, so that it also reflects
    /// the commands before it there, and can be followed by a free. Like your own commands, it also
    /// sees the heap's writes up to the submit of that encoder.
    ///
    /// If the encoder is dropped, or its submit is rejected, the readback gives an error. On
    /// WebGPU, if there is no memory for its buffer, your submit is rejected as it would be with a
    /// buffer of your own; `read` has no such risk.
    pub fn read_in(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        allocation: Allocation,
        range: impl RangeBounds<u64>,
    ) -> Result<Readback> {
        self.start_read(allocation, range, Some(encoder))
    }

    fn start_read(
        &mut self,
        allocation: Allocation,
        range: impl RangeBounds<u64>,
        encoder: Option<&mut wgpu::CommandEncoder>,
    ) -> Result<Readback> {
        self.core.remove_failed_pages();
        let (span, size) = self.span(allocation)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size.max(start),
        };
        require(start <= end, "the range's end", end, "not be below its start")?;
        check_range(start, end - start, size)?;
        let base = bytes(span.offset);
        self.gpu_mut().read(span.buffer, base + start..base + end, encoder)
    }

    #[inline]
    pub(super) fn check_writable(&mut self, pool: Pool) -> Result<()> {
        self.check_takes_writes(pool)?;
        self.gpu_mut().prepare_write()
    }

    #[inline]
    fn check_takes_writes(&self, pool: Pool) -> Result<()> {
        if self.core.layout(pool)?.rules.immediate {
            return Err(Error::UnsupportedUsage {
                reason: "only the GPU may write to a Reuse::Immediate pool; upload to another",
            });
        }
        Ok(())
    }

    /// The stride that data of this type implies in a live pool, or 0.
    #[inline]
    pub(super) fn element_size<T>(&self, pool: Pool) -> u64 {
        let geometry = wgpu::BufferUsages::VERTEX | wgpu::BufferUsages::INDEX;
        if self.gpu().usage(pool).intersects(geometry) { size_of::<T>() as u64 } else { 0 }
    }

    /// Uploads the first contents of an allocation.
    #[inline]
    pub(super) fn initialize(&mut self, allocation: Allocation, data: &[u8]) -> Result<()> {
        let (mut span, size) = self.span(allocation)?;
        // Whole contents take their padding along, so that the uploads of neighbours merge.
        if (data.len() as u64) < size {
            span.size = data.len().div_ceil(WORD as usize) as u32;
        }
        self.gpu_mut().write(span, data);
        Ok(())
    }

    /// The ranges that a write has to go to as well, so that the copy of a `resize_in` keeps it.
    #[inline]
    fn copy_sources(&self, allocation: Allocation, offset: u64, target: Span) -> Vec<Span> {
        self.core.copy_sources_of(allocation, (offset / WORD) as u32, target.size).collect()
    }

    /// The words that a write covers.
    #[inline]
    fn write_target(&mut self, allocation: Allocation, offset: u64, length: u64) -> Result<Span> {
        let whole = self.span(allocation)?;
        self.check_writable(allocation.pool)?;
        words_of_write(whole, offset, length)
    }
}

/// Checks a write to an allocation that has this span and size, and returns the words that it covers.
#[inline]
fn words_of_write((span, size): (Span, u64), offset: u64, length: u64) -> Result<Span> {
    check_range(offset, length, size)?;
    require(offset.is_multiple_of(WORD), "the write's offset", offset, "be a multiple of 4")?;
    let whole_words = length.is_multiple_of(WORD) || offset + length == size;
    require(whole_words, "the write's length", length, "be a multiple of 4 or end the allocation")?;
    Ok(Span {
        offset: span.offset + (offset / WORD) as u32,
        size: length.div_ceil(WORD) as u32,
        ..span
    })
}

#[inline]
fn check_range(offset: u64, length: u64, size: u64) -> Result<()> {
    if offset > size || length > size - offset {
        return Err(Error::OutOfRange { offset, length, size });
    }
    Ok(())
}
