//! Finding allocations, to draw or bind them.

use std::num::NonZeroU64;

use crate::span::{Span, bytes};
use crate::{Allocation, Error, Heap, PageId, Pool, Result, wgpu};

/// Where an allocation is, until a call reports that it has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The buffer of its page.
    pub buffer: &'a wgpu::Buffer,
    /// Its page.
    pub page: PageId,
    /// Its byte offset in the buffer.
    pub offset: u64,
    /// Its size in bytes, as requested.
    pub size: u64,
    /// Its stride in bytes, or 0 if it has none.
    pub stride: u64,
}

impl Location<'_> {
    /// The offset in strides: the base vertex or first index of a draw that has the whole page
    /// bound. Without a stride it is the offset in bytes. It saturates at `u32::MAX`, which no
    /// draw can reach.
    pub fn first_element(&self) -> u32 {
        if self.stride == 0 {
            log::warn!("first_element of an allocation with no stride is only its byte offset");
        }
        u32::try_from(self.offset / self.stride.max(1)).unwrap_or(u32::MAX)
    }
}

impl Heap {
    /// Where an allocation is now.
    #[inline]
    pub fn locate(&self, allocation: Allocation) -> Result<Location<'_>> {
        let layout = self.core.layout(allocation.pool)?;
        let block = layout.resolve(allocation)?;
        Ok(Location {
            buffer: self.gpu().buffer(layout.span(block).buffer),
            page: layout.page_id(block.page),
            offset: bytes(block.offset),
            size: block.requested(),
            stride: block.attributes().stride.into(),
        })
    }

    /// An allocation as a vertex or index buffer.
    #[inline]
    pub fn slice(&self, allocation: Allocation) -> Result<wgpu::BufferSlice<'_>> {
        let (span, size) = self.bindable(allocation)?;
        let offset = bytes(span.offset);
        Ok(self.gpu().buffer(span.buffer).slice(offset..offset + size))
    }

    /// An allocation as a uniform or storage binding. Its size is rounded up to a multiple of 4,
    /// or of 16 on WebGL2, within the allocation's own padding.
    pub fn binding(&self, allocation: Allocation) -> Result<wgpu::BindingResource<'_>> {
        let (span, size) = self.bindable(allocation)?;
        Ok(wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: self.gpu().buffer(span.buffer),
            offset: bytes(span.offset),
            size: NonZeroU64::new(self.gpu().binding_size(allocation.pool, span, size)?),
        }))
    }

    /// The pages of a pool, each with its buffer. The buffers can be used until the frame ends,
    /// also if `trim` or a pass releases an empty one sooner.
    pub fn pages(&self, pool: Pool) -> Result<impl Iterator<Item = (PageId, &wgpu::Buffer)>> {
        Ok(self.core.pages(pool)?.map(|(id, page)| (id, self.gpu().lend(page.buffer))))
    }

    /// A number that rises whenever a location in the pool, or its set of pages, changes. Cached
    /// bind groups, render bundles and indirect draws of live allocations are right for as long as
    /// it stays the same. A free does not raise it.
    pub fn epoch(&self, pool: Pool) -> Result<u64> {
        Ok(self.core.layout(pool)?.epoch)
    }

    /// The words that an allocation occupies, padding included, and its size in bytes.
    #[inline]
    pub(super) fn span(&self, allocation: Allocation) -> Result<(Span, u64)> {
        let layout = self.core.layout(allocation.pool)?;
        let block = layout.resolve(allocation)?;
        Ok((layout.span(block), block.requested()))
    }

    #[inline]
    fn bindable(&self, allocation: Allocation) -> Result<(Span, u64)> {
        self.gpu().note_binding();
        match self.span(allocation)? {
            (_, 0) => Err(Error::EmptyBinding),
            found => Ok(found),
        }
    }
}
