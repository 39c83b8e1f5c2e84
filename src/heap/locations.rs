//! Finding allocations and pages, to draw or bind them.

use std::num::NonZeroU64;

use super::owned::Notice;
use crate::error::require;
use crate::layout::{Block, Layout};
use crate::span::{Span, bytes};
use crate::{Allocation, Error, Heap, PageId, Pool, Result, wgpu};

/// Where an allocation is.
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
    /// Wherever it goes, its offset is a multiple of this many bytes.
    multiple: u64,
}

impl Location<'_> {
    /// The offset in elements of type `T`: the base vertex or first index of a draw that has the
    /// whole page bound, or an index into the page as an array.
    ///
    /// # Errors
    ///
    /// [`Error::WrongStride`] unless the allocation's stride and alignment put it at a whole number
    /// of elements wherever it goes, and [`Error::TooLarge`] if that number exceeds 32 bits.
    #[inline]
    pub fn first_element<T>(&self) -> Result<u32> {
        let element_size = size_of::<T>() as u64;
        require(element_size > 0, "the element's size", 0, "be at least 1")?;
        if !self.multiple.is_multiple_of(element_size) {
            return Err(Error::WrongStride { stride: self.stride, element_size });
        }
        let limit = u64::from(u32::MAX) * element_size;
        (self.offset / element_size)
            .try_into()
            .or(Err(Error::TooLarge { requested: self.offset, limit }))
    }
}

impl Heap {
    /// Where an allocation is. You may keep the result.
    ///
    /// So in a default pool, [`defragment`](Self::defragment) leaves the allocation there from now
    /// on. To let it move, look it up through a [`Cached`](crate::Cached) instead.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`], [`Error::ForeignHandle`] or [`Error::PageFailed`], like every call
    /// that takes an allocation.
    #[inline]
    pub fn locate(&self, allocation: Allocation) -> Result<Location<'_>> {
        let (layout, block) = self.look_up(allocation)?;
        self.keep_in_place(allocation, layout, block);
        Ok(self.location_of(layout, block))
    }

    /// An allocation as a uniform or storage binding. You may keep the bind group that you make of
    /// it, so this holds the allocation in place as [`locate`](Self::locate) does.
    ///
    /// Its size is rounded up to a multiple of 4, or of 16 on WebGL2, within its own padding.
    ///
    /// # Errors
    ///
    /// [`Error::EmptyBinding`], [`Error::TooLarge`] past the device's limit for a binding, and
    /// [`Error::UnsupportedUsage`] unless the pool is for uniforms or storage.
    #[inline]
    pub fn binding(&self, allocation: Allocation) -> Result<wgpu::BindingResource<'_>> {
        let (layout, block) = self.look_up(allocation)?;
        let binding = self.binding_of(layout, block)?;
        self.keep_in_place(allocation, layout, block);
        Ok(binding)
    }

    /// An allocation as a vertex or index buffer, for the commands of this frame. It holds nothing
    /// in place, so record a render bundle inside a [`Cached`](crate::Cached).
    ///
    /// # Errors
    ///
    /// [`Error::EmptyBinding`] for an allocation of size 0.
    #[inline]
    pub fn slice(&self, allocation: Allocation) -> Result<wgpu::BufferSlice<'_>> {
        let (layout, block) = self.look_up(allocation)?;
        let (offset, size) = (bytes(block.offset), bindable_size(block)?);
        Ok(self.gpu().buffer(layout.span(block).buffer).slice(offset..offset + size))
    }

    /// The buffer of a page. It can be used until the frame ends, also if `trim` or a pass releases
    /// an empty page sooner.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`] if the page has been destroyed.
    pub fn buffer(&self, page: PageId) -> Result<&wgpu::Buffer> {
        let slot = self.page_index(page)?;
        self.gpu().note_lookup();
        Ok(self.gpu().lend(self.core.layout(page.pool)?.pages()[slot].buffer))
    }

    /// The pages of a pool, each with its [`buffer`](Self::buffer).
    pub fn pages(&self, pool: Pool) -> Result<impl Iterator<Item = (PageId, &wgpu::Buffer)>> {
        let pages = self.core.pages(pool)?;
        self.gpu().note_lookup();
        Ok(pages.map(|(id, page)| (id, self.gpu().lend(page.buffer))))
    }

    /// The small number by which a [`Table`](crate::Table) names a page. It stays below the most
    /// pages that the pool has had at once, and is used again after the page is destroyed.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`] if the page has been destroyed.
    pub fn page_index(&self, page: PageId) -> Result<u32> {
        self.core.layout(page.pool)?.pages().slot(page.number).ok_or(Error::StaleHandle)
    }

    /// A number that rises whenever a place or size in the pool, or its set of pages, changes. A free
    /// does not raise it.
    pub fn epoch(&self, pool: Pool) -> Result<u64> {
        Ok(self.core.layout(pool)?.epoch)
    }

    /// The live allocations whose place or size has changed since the pool had this
    /// [`epoch`](Self::epoch), each once for every change. It serves code that keeps many locations
    /// of a [`Rebinding::Manual`](crate::Rebinding) pool and does not see the reports.
    ///
    /// The heap remembers a pool's last 4,096 changes, and one more for every four allocations. Past
    /// that, this gives `None`, and you look at every allocation instead.
    pub fn changed_since(
        &self,
        pool: Pool,
        epoch: u64,
    ) -> Result<Option<impl Iterator<Item = Allocation>>> {
        self.core.changed_since(pool, epoch)
    }

    /// Checks the handle of an allocation that the caller is about to record a command with.
    #[inline]
    pub(super) fn look_up(&self, allocation: Allocation) -> Result<(&Layout, &Block)> {
        let layout = self.core.layout(allocation.pool)?;
        let block = layout.resolve(allocation)?;
        self.gpu().note_lookup();
        Ok((layout, block))
    }

    #[inline]
    fn keep_in_place(&self, allocation: Allocation, layout: &Layout, block: &Block) {
        if layout.note_lookup(allocation.index, block) {
            self.notices.push(Notice::Bound(allocation));
        }
    }

    #[inline]
    pub(super) fn location_of(&self, layout: &Layout, block: &Block) -> Location<'_> {
        Location {
            buffer: self.gpu().buffer(layout.span(block).buffer),
            page: layout.page_id(block.page),
            offset: bytes(block.offset),
            size: block.requested(),
            stride: block.attributes().stride.into(),
            multiple: block.attributes().offset_multiple(),
        }
    }

    #[inline]
    pub(super) fn binding_of(
        &self,
        layout: &Layout,
        block: &Block,
    ) -> Result<wgpu::BindingResource<'_>> {
        let span = layout.span(block);
        let size = self.gpu().binding_size(layout.id, span, bindable_size(block)?)?;
        Ok(wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: self.gpu().buffer(span.buffer),
            offset: bytes(span.offset),
            size: NonZeroU64::new(size),
        }))
    }

    /// The words that an allocation occupies, padding included, and its size in bytes.
    #[inline]
    pub(super) fn span(&self, allocation: Allocation) -> Result<(Span, u64)> {
        let layout = self.core.layout(allocation.pool)?;
        let block = layout.resolve(allocation)?;
        Ok((layout.span(block), block.requested()))
    }
}

#[inline]
fn bindable_size(block: &Block) -> Result<u64> {
    Some(block.requested()).filter(|&size| size > 0).ok_or(Error::EmptyBinding)
}
