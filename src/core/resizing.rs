//! Giving an allocation, or the page of a one-page pool, another size.

use super::Core;
use super::context::{Contents, Context, Sweep};
use super::pool::PoolState;
use crate::backing::Backing;
use crate::error::require;
use crate::layout::{Flags, Layout, Relocation, Request, Role};
use crate::planner::Surroundings;
use crate::span::{Span, WORD, bytes};
use crate::{Allocation, Error, MoveReport, Pool, Result};

impl<B: Backing> Core<B> {
    fn resized(&self, allocation: Allocation, size: u64, element_size: u64) -> Result<Request> {
        let layout = self.layout(allocation.pool)?;
        layout.rules.resized(layout.resolve(allocation)?, size, element_size)
    }

    pub fn replace(&mut self, allocation: Allocation, size: u64, element_size: u64) -> Result<()> {
        let request = self.resized(allocation, size, element_size)?;
        let destination = self.reserve(allocation.pool, request)?;
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        let relocation = layout.replace(allocation.index, destination, request);
        self.context.relocated(layout, relocation, Contents::Untouched);
        Ok(())
    }

    pub fn resize(&mut self, allocation: Allocation, size: u64) -> Result<MoveReport> {
        // What can never work is refused before the frame is ended for it.
        self.resized(allocation, size, 0)?;
        self.between_frames(|core| {
            let (relocation, contents) = core.resize_block(allocation, size)?;
            let layout = &mut core.pools.get_mut(allocation.pool)?.layout;
            core.context.relocated(layout, relocation, contents);
            core.context.list_clears(layout);

            let kept = relocation.old.requested().div_ceil(WORD) as u32;
            let is_cleared = contents == Contents::Moved && relocation.old.has(Flags::VOLATILE);
            if layout.rules.zeroed && size > bytes(kept) && !is_cleared {
                let span = layout.span(layout.block(allocation.index));
                let added = Span { offset: span.offset + kept, size: span.size - kept, ..span };
                core.context.backing.clear(added);
            }
            Ok(())
        })
    }

    /// Resizes a block in place, or else moves it.
    fn resize_block(
        &mut self,
        allocation: Allocation,
        size: u64,
    ) -> Result<(Relocation, Contents)> {
        let Allocation { pool: id, index, .. } = allocation;
        let request = self.resized(allocation, size, 0)?;
        let PoolState { layout, planner, .. } = self.pools.get_mut(id)?;
        let old = *layout.block(index);
        if request.shape.size > old.size && layout.pages()[old.page].role == Role::Closed {
            planner.withdraw_plans(layout);
        }
        if let Some(relocation) = layout.resize_in_place(index, request) {
            return Ok((relocation, Contents::Untouched));
        }
        if old.has(Flags::PINNED) {
            return Err(Error::Pinned);
        }
        let destination = self.reserve(id, request)?;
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
        Ok((layout.relocate_resized(index, destination, request), Contents::Moved))
    }

    pub fn resize_pool(&mut self, id: Pool, size: u64) -> Result<MoveReport> {
        self.check_resize_pool(id, size)?;
        self.between_frames(|core| {
            let PoolState { layout, planner, .. } = core.pools.get_mut(id)?;
            planner.withdraw_plans(layout);
            if let Some(old) = page_to_resize(layout, size) {
                if layout.pages()[old].used > 0 {
                    core.repack(id, old, size)?;
                }
                core.pools.get_mut(id)?.layout.set_role(old, Role::Closed);
            }
            let PoolState { layout, policy, .. } = core.pools.get_mut(id)?;
            policy.sizes.fixed = Some(size);
            layout.note_edit();
            core.context.mark_idle(layout);
            Ok(())
        })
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
        layout.set_role(old, Role::Closed);
        layout.set_role(new, Role::Open);
        for index in layout.live_blocks_of(old).map(|(index, _)| index).collect::<Vec<_>>() {
            let destination =
                layout.reserve_at_end(new, layout.rules.shape_of(layout.block(index)));
            let relocation = layout.relocate(index, destination);
            self.context.relocated(layout, relocation, Contents::Moved);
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
        if self.room_for(size) < size {
            return Err(self.out_of_budget(id, size));
        }
        self.make_room(size);
        let layout = &mut self.pools.get_mut(id)?.layout;
        self.context.sweep(layout, Sweep::All);
        let page = self.context.create_page(layout, size, Role::Standby)?;
        self.context.mark_idle(layout);
        Ok(page)
    }
}

/// The page of a one-page pool, unless it has none or that has `size` bytes already.
fn page_to_resize(layout: &Layout, size: u64) -> Option<u32> {
    layout.pages().find(|page| page.role != Role::Standby && bytes(page.size) != size)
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
