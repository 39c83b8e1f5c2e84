//! Choosing the next round of a job. The strategies differ only here.

use std::collections::BTreeSet;

use super::job::Job;
use super::pass::{Amount, Pass};
use crate::virtual_heap::blocks::{WORD, bytes};
use crate::virtual_heap::growth::MIN_PAGE_BYTES;
use crate::virtual_heap::lifecycle::Context;
use crate::virtual_heap::pages::{Page, Role};
use crate::virtual_heap::pool::PoolState;
use crate::{DefragmentationStrategy as Strategy, LeftoverReason};

/// How many attempts of one kind may fail in a row. The emptiest pages come first, so later ones
/// are unlikely to fare better.
const MAX_FAILURES: u32 = 3;
/// How many bytes `Balanced` compacts, at most, for each byte that this releases: in a process, and
/// in `defragment`.
const MAX_COMPACTION_COST: u64 = 16;
const MAX_AUTOMATIC_COMPACTION_COST: u64 = 3;
/// `Full` sizes its pages in these units.
const TIGHT_UNIT: u64 = 64 << 10;

impl PoolState {
    /// Queues the most rewarding round that has not been tried. Returns false if there is none.
    pub(super) fn choose_round(
        &mut self,
        job: &mut Job,
        pass: &Pass,
        context: &mut Context,
    ) -> bool {
        // Moving data into an empty page would only keep that one instead of another.
        self.space.pages.for_each_mut(|page| {
            if page.role == Role::Open && page.used == 0 {
                page.role = Role::Closed;
            }
        });
        self.mark_idle(context);
        let pages = self.open_pages_by_cost();
        let free: u64 = pages.iter().map(|&page| u64::from(self.space.pages[page].free())).sum();
        let slack = free.saturating_sub(self.spare_room(pass));

        if let Some(page) = self.page_to_swap_first(&pages, slack, pass) {
            self.queue_swap(page);
            return true;
        }
        if job.failed_evacuations < MAX_FAILURES && self.choose_victims(&pages, slack, pass) {
            return true;
        }
        if pass.strategy == Strategy::Fast {
            return false;
        }
        if job.failed_room < MAX_FAILURES && self.make_room_for_a_page(&pages, slack, pass) {
            job.failed_room += 1;
            return true;
        }
        // The others are compacted first, so that they can take more of the oversized page.
        let oversized = pages.iter().copied().find(|&page| self.is_oversized(page, pass));
        if self.choose_splintered(&pages, oversized, slack, pass) {
            return true;
        }
        oversized.inspect(|&page| self.queue_swap(page)).is_some()
    }

    /// The free words that the job must not count on.
    fn spare_room(&self, pass: &Pass) -> u64 {
        if pass.automatic && self.defragmenter.trigger.refused.is_none() {
            self.working_room()
        } else {
            0
        }
    }

    /// Whether any page is worth releasing, however marginal.
    fn is_thorough(&self, pass: &Pass) -> bool {
        pass.strategy == Strategy::Full || self.defragmenter.trigger.refused.is_some()
    }

    /// The open pages, those that release the most for what they hold first.
    fn open_pages_by_cost(&self) -> Vec<u32> {
        // A fixed charge for each page makes a large one go before a small one that is as full.
        let cost = |page: &Page| {
            ((u64::from(page.used) + MIN_PAGE_BYTES / WORD) << 30) / u64::from(page.size)
        };
        let open = self.space.pages.iter().filter(|(_, page)| page.role == Role::Open);
        let mut pages: Vec<_> = open.map(|(slot, page)| (cost(page), slot)).collect();
        pages.sort_unstable();
        pages.into_iter().map(|(_, slot)| slot).collect()
    }

    /// A page that cannot go, and would be mostly empty even with all the others emptied into it.
    /// Swapping it last would move their contents twice.
    fn page_to_swap_first(&self, pages: &[u32], slack: u64, pass: &Pass) -> Option<u32> {
        let slot = *pages.first().filter(|_| pass.strategy != Strategy::Fast)?;
        let page = &self.space.pages[slot];
        let cavernous = u64::from(page.size) > slack.max(2 * self.space.used);
        // Nothing has been released yet, so the swap has to fit one pass.
        let fits_a_pass = || {
            let amounts = self.space.live_blocks_of(slot).map(|(_, block)| Amount::of(block));
            amounts.fold(Amount::default(), Amount::plus).within(pass.pace)
        };
        (cavernous && self.is_oversized(slot, pass) && fits_a_pass()).then_some(slot)
    }

    /// Closes as many pages as the free space of the others could take.
    fn choose_victims(&mut self, pages: &[u32], mut slack: u64, pass: &Pass) -> bool {
        for &slot in pages {
            let page = &mut self.space.pages[slot];
            let moved_once = pass.strategy == Strategy::Fast && page.marks.received;
            if page.marks.tried_evacuating || moved_once || u64::from(page.size) > slack {
                continue;
            }
            page.marks.tried_evacuating = true;
            if page.pinned > 0 {
                page.marks.left = Some(LeftoverReason::Pinned);
                continue;
            }
            slack -= u64::from(page.size);
            self.queue_victim(slot);
        }
        !self.defragmenter.victims.is_empty()
    }

    /// Takes a page whose contents fit no holes, and tries compacting others to make room for
    /// them. Returns whether there was one to try.
    fn make_room_for_a_page(&mut self, pages: &[u32], slack: u64, pass: &Pass) -> bool {
        let candidate = pages.iter().copied().find(|&slot| {
            let page = &self.space.pages[slot];
            let size = u64::from(page.size);
            // In a large, nearly packed pool, the last page that could go costs the most.
            let marginal =
                slack < (2 * size).min(self.space.capacity / 16) && !self.is_thorough(pass);
            size <= slack && !marginal && !page.marks.tried_making_room && is_movable(page)
        });
        let Some(victim) = candidate else {
            return false;
        };
        self.space.pages[victim].marks.tried_making_room = true;
        match self.hosts_for(victim, pages, pass) {
            Ok(hosts) => {
                hosts.into_iter().for_each(|host| self.queue_slide(host));
                self.queue_victim(victim);
            }
            Err(reason) => self.space.pages[victim].marks.left = Some(reason),
        }
        true
    }

    /// The pages to compact so that the contents of `victim` fit, if that is possible and pays.
    fn hosts_for(
        &self,
        victim: u32,
        pages: &[u32],
        pass: &Pass,
    ) -> Result<BTreeSet<u32>, LeftoverReason> {
        let mut sizes = Vec::new();
        for (_, block) in self.space.live_blocks_of(victim) {
            if !pass.can_move(block) {
                return Err(LeftoverReason::PassLimit);
            }
            let step = self.rules.shape_of(block).step;
            sizes.push(u64::from(block.size).next_multiple_of(step.into()));
        }
        sizes.sort_unstable();

        let released = bytes(self.space.pages[victim].size);
        let mut allowance = match pass.strategy {
            Strategy::Full => u64::MAX,
            _ if pass.automatic => MAX_AUTOMATIC_COMPACTION_COST * released,
            _ => MAX_COMPACTION_COST * released,
        };
        let mut others = pages.iter().copied().filter(|&page| page != victim);
        let mut rooms = BTreeSet::new();
        let mut hosts = BTreeSet::new();
        for size in sizes.into_iter().rev() {
            let (room, host) = loop {
                if let Some(&fit) = rooms.range((size, 0)..).next() {
                    break fit;
                }
                let page = others.next().ok_or(LeftoverReason::NoRoom)?;
                // A page that is too full for this block is not worth a visit, only an estimate.
                let room = match self.space.pages[page].free() {
                    free if u64::from(free) < size => free,
                    _ => self.forecast(page, pass).largest_hole_after,
                };
                rooms.insert((u64::from(room), page));
            };
            if hosts.insert(host) {
                let cost = self.forecast(host, pass).bytes;
                allowance = allowance.checked_sub(cost).ok_or(LeftoverReason::NoRoom)?;
            }
            rooms.remove(&(room, host));
            rooms.insert((room - size, host));
        }
        Ok(hosts)
    }

    /// Queues the pages, other than `spared`, whose free space is worth joining.
    fn choose_splintered(
        &mut self,
        pages: &[u32],
        spared: Option<u32>,
        slack: u64,
        pass: &Pass,
    ) -> bool {
        let full = pass.strategy == Strategy::Full;
        let splintered_pool = slack >= self.space.capacity / 5;
        let mut visited = Amount::default();
        for &slot in pages.iter().filter(|&&slot| Some(slot) != spared) {
            let page = &mut self.space.pages[slot];
            // Joining less than a fifth would copy over four bytes for each that it joins.
            let roomy = splintered_pool && page.free() >= page.size / 5;
            let refused = self.defragmenter.trigger.refused.filter(|&size| size <= page.free());
            let candidate = page.free() > 0 && (full || roomy || refused.is_some());
            if !candidate || std::mem::replace(&mut page.marks.tried_compacting, true) {
                continue;
            }
            let used = bytes(page.used);
            let forecast = self.forecast(slot, pass);
            if forecast.obstacle.is_some() {
                self.space.pages[slot].marks.left = forecast.obstacle;
            }
            let (before, after) = (forecast.largest_hole, forecast.largest_hole_after);
            // One page with room for what was refused is enough.
            let remedy = self.defragmenter.trigger.refused.take_if(|size| *size <= after);
            let needed = remedy.is_some_and(|size| size > before);
            if forecast.moves > 0 && (full || needed || roomy && after / 2 >= before) {
                self.queue_slide(slot);
            }
            // A round looks no further ahead than one pass could move.
            visited = visited.plus(Amount { bytes: used, moves: forecast.allocations });
            if !visited.within(pass.pace) {
                break;
            }
        }
        visited.moves > 0
    }

    /// Whether a smaller page should take this one's place.
    fn is_oversized(&self, slot: u32, pass: &Pass) -> bool {
        let page = &self.space.pages[slot];
        let worthwhile = match pass.strategy {
            Strategy::Full => bytes(page.free()) >= TIGHT_UNIT.max(bytes(page.size) / 64),
            _ => page.used <= page.size / 2 && bytes(page.size) > MIN_PAGE_BYTES,
        };
        self.rules.page_size.is_none()
            && worthwhile
            && !page.marks.tried_swapping
            && is_movable(page)
    }

    /// The size of a page that replaces a larger one and takes `needed` bytes of its contents.
    pub(super) fn replacement_size(&self, needed: u64, pass: &Pass) -> u64 {
        let needed = needed + self.spare_room(pass) * WORD;
        if pass.strategy == Strategy::Full {
            return needed.next_multiple_of(TIGHT_UNIT);
        }
        // Some room to spare keeps the next allocation from growing the pool again.
        let roomy = (needed + needed / 8).max(MIN_PAGE_BYTES);
        self.rules.fitted(roomy.next_multiple_of(roomy.next_power_of_two() / 16))
    }
}

/// Whether nothing in a page is known to be stuck there.
fn is_movable(page: &Page) -> bool {
    page.pinned == 0 && page.marks.left != Some(LeftoverReason::PassLimit)
}
