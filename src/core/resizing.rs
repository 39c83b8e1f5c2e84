//! Giving an allocation, or the page of a one-page pool, another size.

use super::Core;
use super::budget::Refused;
use super::context::{Contents, Context};
use super::pool::{PoolState, Sweep};
use super::resized::Resized;
use crate::backing::Backing;
use crate::error::require;
use crate::layout::{Flags, Layout, Relocation, Request, Role, Shape};
use crate::planner::Surroundings;
use crate::span::{Span, WORD, bytes};
use crate::{Allocation, Error, MoveReport, Pool, Result};

/// Whose commands copy the contents of an allocation that `resize` has to move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Copier {
    Heap,
    /// The caller records the copy, after commands that may change the contents.
    Caller,
}

impl<B: Backing> Core<B> {
    fn request_for(&self, allocation: Allocation, size: u64, element_size: u64) -> Result<Request> {
        let layout = self.layout(allocation.pool)?;
        layout.rules.resized(layout.resolve(allocation)?, size, element_size)
    }

    pub fn replace(&mut self, allocation: Allocation, size: u64, element_size: u64) -> Result<()> {
        let request = self.request_for(allocation, size, element_size)?;
        if request.attributes.flags.contains(Flags::PINNED) {
            return Err(Error::Pinned);
        }
        let destination = self.reserve(allocation.pool, request, 0)?;
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        let relocation = layout.replace(allocation.index, destination, request);
        self.context.relocated(layout, relocation, Contents::Replaced);
        if B::HAS_CONTENTS {
            self.update_tables();
            self.context.changes.bound_replacements(&self.pools);
            self.resized.forget(allocation);
        }
        Ok(())
    }

    /// Returns the report, and the source and destination of each copy that the caller has to record.
    pub fn resize(
        &mut self,
        allocation: Allocation,
        size: u64,
        copier: Copier,
    ) -> Result<(MoveReport, Vec<[Span; 2]>)> {
        self.remove_failed_pages();
        self.prepare_tables()?;
        let entry_source = match copier {
            Copier::Heap => None,
            Copier::Caller => self.reserve_entry_source(allocation)?,
        };
        let (relocation, has_moved) = self.resize_block(allocation, size, copier)?;
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        // The heap copies too, so that no byte is lost with the caller's encoder. Only where ranges
        // are reused at once must it not, since earlier commands may still use the destination.
        let contents = match (has_moved, copier) {
            (false, _) => Contents::Kept,
            (true, Copier::Caller) if layout.rules.immediate => Contents::MovedByCaller,
            (true, _) => Contents::Moved,
        };
        self.context.relocated(layout, relocation, contents);

        let kept = relocation.old.requested().div_ceil(WORD) as u32;
        let from = Span { size: kept, ..layout.span(&relocation.old) };
        let to = layout.span(layout.block(allocation.index));
        let is_lost = has_moved && relocation.old.has(Flags::VOLATILE);
        if layout.rules.zeroed && size > bytes(kept) && !is_lost {
            let added = Span { offset: to.offset + kept, size: to.size - kept, ..to };
            self.context.backing.clear(added);
        }
        let (mut copies, words) = (Vec::new(), size.div_ceil(WORD) as u32);
        if has_moved && copier == Copier::Caller && !is_lost && kept > 0 {
            self.resized.note_copy(allocation, from);
            copies.push([from, Span { size: kept, ..to }]);
        } else if has_moved {
            self.resized.forget(allocation);
        } else if B::HAS_CONTENTS && words < kept && !layout.rules.immediate {
            self.resized.note_shrink(allocation, words);
        }
        if let Some(source) = entry_source {
            copies.extend(self.update_tables_from(source, allocation));
        }
        Ok((self.submit_changes(), copies))
    }

    /// See [`Resized::sources`].
    #[cfg(feature = "gpu")]
    #[inline]
    pub fn copy_sources_of(
        &self,
        allocation: Allocation,
        offset: u32,
        size: u32,
    ) -> impl Iterator<Item = Span> {
        self.resized.sources(allocation, offset, size)
    }

    /// Resizes a block in place, or else moves it. Returns whether it has moved.
    fn resize_block(
        &mut self,
        allocation: Allocation,
        size: u64,
        copier: Copier,
    ) -> Result<(Relocation, bool)> {
        let Allocation { pool: id, index, .. } = allocation;
        let request = self.request_for(allocation, size, 0)?;
        let pool = self.pools.get_mut(id)?;
        let old = *pool.layout.block(index);
        pool.layout.set_effort(crate::layout::EFFORT_OF_A_CALL);
        if request.shape.size > old.size && pool.layout.pages()[old.page].role == Role::Closed {
            pool.planner.withdraw_plans(&mut pool.layout);
        }
        // Words that it gave up in this frame are still those of the commands recorded before.
        let regrows =
            size > old.requested().next_multiple_of(WORD) && self.resized.has_shrunk(allocation);
        if !regrows && let Some(relocation) = pool.layout.resize_in_place(index, request) {
            return Ok((relocation, false));
        }
        if old.has(Flags::PINNED) {
            return Err(Error::Pinned);
        }
        if copier == Copier::Heap {
            check_has_contents(&pool.layout, &self.resized, index)?;
        }
        // What has grown once is likely to again, and room for that makes the copies rare.
        let room = request.shape.size / 8;
        // The heap's copy lands before the recorded commands, which must not overwrite it.
        let needs_new_page =
            B::HAS_CONTENTS && copier == Copier::Heap && pool.has_reusable_ranges_in_use();
        let destination = match needs_new_page {
            true => self.reserve_in_new_page(id, request, room).or(Err(Error::OutOfOrder {
                reason: "recorded commands may use this pool's free ranges; end the frame first, or use resize_in",
            }))?,
            false => self.reserve(id, request, room)?,
        };
        let layout = &mut self.pools.get_mut(id)?.layout;
        let page = layout.block(destination).page;
        if let Err(error) = prepare_copy(&mut self.context, layout, old.page, page) {
            // The next attempt must find this buffer again, and not wait for yet another.
            if layout.pages()[page].role == Role::Dedicated {
                layout.set_role(page, Role::Standby);
            }
            layout.cancel_reservation(destination);
            return Err(error);
        }
        Ok((layout.replace(index, destination, request), true))
    }

    pub fn resize_pool(&mut self, id: Pool, size: u64) -> Result<MoveReport> {
        self.remove_failed_pages();
        self.check_resize_pool(id, size)?;
        self.prepare_tables()?;
        self.forget_demands(|demand| demand.pool == id && demand.can_share);
        let PoolState { layout, planner, .. } = self.pools.get_mut(id)?;
        layout.set_effort(u32::MAX);
        planner.stop(layout);
        if let Some(old) = page_to_resize(layout, size) {
            if layout.allocation_count() > 0 {
                self.repack(id, old, size)?;
            }
            let layout = &mut self.pools.get_mut(id)?.layout;
            layout.merge_free_space();
            layout.set_role(old, Role::Replaced);
            layout.epoch += 1;
            self.pools.get_mut(id)?.sweep(&mut self.context, Sweep::Expired);
        }
        let PoolState { layout, policy, .. } = self.pools.get_mut(id)?;
        policy.sizes.fixed = Some(size);
        layout.note_edit();
        Ok(self.submit_changes())
    }

    fn check_resize_pool(&self, id: Pool, size: u64) -> Result<()> {
        let PoolState { layout, policy, .. } = self.pools.get(id)?;
        let max_pages = policy.sizes.max_pages.unwrap_or(0).into();
        require(policy.sizes.is_one_page(), "max_pages", max_pages, "be 1 to resize a pool")?;
        policy.sizes.check(size)?;
        let Some(page) = page_to_resize(layout, size) else { return Ok(()) };
        if layout.pages()[page].pinned > 0 {
            return Err(Error::Pinned);
        }
        for (index, _) in layout.live_blocks_of(page) {
            check_has_contents(layout, &self.resized, index)?;
        }
        let shapes = layout.live_blocks_of(page).map(|(_, block)| layout.rules.shape_of(block));
        match bytes(shapes.fold(0, |end, shape| shape.end_after(end))) {
            requested if requested > size => Err(Error::TooLarge { requested, limit: size }),
            _ => Ok(()),
        }
    }

    /// Moves everything in the page `old` to the start of a new page of `size` bytes, in order.
    fn repack(&mut self, id: Pool, old: u32, size: u64) -> Result<()> {
        let new = self.standby_page(id, size)?;
        let layout = &mut self.pools.get_mut(id)?.layout;
        prepare_copy(&mut self.context, layout, old, new)?;
        layout.set_effort(u32::MAX);
        layout.set_role(new, Role::Open);
        for index in layout.live_blocks_of(old).map(|(index, _)| index).collect::<Vec<_>>() {
            let block = layout.block(index);
            let request =
                Request { shape: layout.rules.shape_of(block), attributes: block.attributes() };
            let destination = layout.reserve_at_end(new, request.shape);
            let relocation = layout.replace(index, destination, request);
            self.context.relocated(layout, relocation, Contents::Moved);
            self.resized.forget(layout.handle(index));
        }
        Ok(())
    }

    /// The page that is to replace a pool's only one. An earlier attempt may have created it.
    fn standby_page(&mut self, id: Pool, size: u64) -> Result<u32> {
        let pages = self.layout(id)?.pages();
        if let Some(page) =
            pages.find(|page| page.role == Role::Standby && bytes(page.size) == size)
        {
            return Ok(page);
        }
        let cost = size + self.layout(id)?.rules.tail;
        let shape = Shape { size: (size / WORD) as u32, alignment: 1 };
        if self.available(id, shape, cost, cost)?[0] < cost {
            return Err(self.refuse(Refused {
                pool: id,
                shape,
                requested: size,
                page: Some(cost),
                can_share: false,
            }));
        }
        self.forget_demands(|demand| demand.pool == id);
        self.make_room(id, cost)?;
        let pool = self.pools.get_mut(id)?;
        pool.sweep(&mut self.context, Sweep::Spare);
        self.context.create_page(&mut pool.layout, size, Role::Standby)
    }
}

/// The page of a one-page pool, unless it has none or that has `size` bytes already.
fn page_to_resize(layout: &Layout, size: u64) -> Option<u32> {
    layout.pages().find(|page| page.is_in_service() && bytes(page.size) != size)
}

/// Checks that the heap can copy an allocation. Where ranges are reused at once, only the caller's
/// encoder has made the copy of a `resize_in`, and that may not have been submitted.
fn check_has_contents(layout: &Layout, resized: &Resized, index: u32) -> Result<()> {
    if layout.rules.immediate && resized.awaits_copy(layout.handle(index)) {
        let reason = "the copy of a resize_in may still be in your encoder; end the frame first";
        return Err(Error::OutOfOrder { reason });
    }
    Ok(())
}

/// Checks that data can be copied from one page to another. A buffer that may turn out not to exist
/// could lose it.
fn prepare_copy(
    context: &mut Context<impl Backing>,
    layout: &Layout,
    from: u32,
    to: u32,
) -> Result<()> {
    let [from, to] = [from, to].map(|page| layout.pages()[page].buffer);
    let is_ready = context.is_ready(from)
        && context.is_ready(to)
        && (from != to || context.prepare_copies_within(from)?);
    let alternative = "WebGPU has yet to confirm a new buffer: await `flush()` and call again";
    if is_ready { Ok(()) } else { Err(Error::WouldBlock { alternative }) }
}
