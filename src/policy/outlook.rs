//! What moving could recover, and from that, whether a request gets a page and what a refusal says.
//!
//! A page can always be replaced by one that just fits its contents, provided that the budget has
//! room for both. So the heap keeps that much of the budget as a *reserve*, and nearly all unused
//! space is then sure to be recoverable, in any number of pools. Sizes here are in bytes.

use super::page_size::PageSizes;
use crate::Remedy;
use crate::layout::{Layout, Role, Sample, Shape};
use crate::span::{WORD, bytes};

/// What could be recovered from one pool. It takes one look at each page.
#[derive(Clone, Copy, Default)]
pub(crate) struct PoolOutlook {
    pub capacity: u64,
    /// What its allocations take when they are packed.
    pub live: u64,
    /// What it can give back without moving anything.
    pub empty: u64,
    /// What moving is sure to give back besides, if the budget has room for replacements.
    pub sure: u64,
    /// The most that moving could give back.
    pub possible: u64,
    /// What would stay out of reach however much of the rest were freed.
    pub loss: u64,
    /// The largest page that might have to be replaced.
    reserve: u64,
    /// The room in the budget with which it can start to give memory back.
    first_step: Option<u64>,
    /// The sizes of the largest holes that it is sure to be able to make, and might be able to.
    sure_hole: u64,
    possible_hole: u64,
}

impl PoolOutlook {
    /// `is_stuck` says that the last attempt to move things in this pool achieved nothing.
    pub fn new(layout: &Layout, sizes: &PageSizes, sample: Sample, is_stuck: bool) -> Self {
        let (usage, tail) = (layout.usage(), layout.rules.tail);
        let gaps = ((sample.gap * layout.allocation_count() as f64) as u64 * WORD)
            .min(usage.unused() * WORD);
        let capacity = layout.reserved_bytes();
        let yieldable = capacity.saturating_sub(layout.rules.min_bytes);
        let mut outlook = Self {
            capacity,
            live: (usage.capacity - usage.unused()) * WORD + gaps,
            ..Self::default()
        };
        if layout.allocation_count() == 0 && !sizes.is_one_page() {
            return Self {
                empty: yieldable,
                loss: layout.rules.min_bytes.min(capacity),
                ..outlook
            };
        }

        let mut unshared_pending = 0;
        // These are about the shared pages in which everything can move.
        let (mut free, mut count, mut smallest, mut largest) = (0, 0, u64::MAX, 0);
        let (mut held_free, mut least_contents) = (0, u64::MAX);
        for (_, page) in layout.pages().iter() {
            let is_shared = matches!(page.role, Role::Open | Role::Closed);
            if page.used == 0 && !sizes.keeps(page) {
                outlook.empty += bytes(page.size) + tail;
            } else if is_shared && page.pinned + page.bound == 0 {
                if page.free() > page.size / 32 {
                    least_contents = least_contents.min(bytes(page.used) + bytes(page.used) / 8);
                }
                (free, count) = (free + bytes(page.free()), count + 1);
                (smallest, largest) =
                    (smallest.min(bytes(page.size)), largest.max(bytes(page.size)));
            } else if is_shared {
                held_free += bytes(page.free());
            } else {
                let pending = layout.pending_in_unshared(page);
                unshared_pending += u64::from(pending);
                match pending == page.used {
                    true => outlook.empty += bytes(page.size) + tail,
                    false => outlook.loss += bytes(page.free() + pending),
                }
            }
        }
        // Freed ranges may lie in pages that cannot go, so they are sure only where there are none.
        let (freed, is_held) = (
            (usage.pending - unshared_pending + usage.destinations) * WORD,
            layout.pages().find(|page| page.pinned + page.bound > 0).is_some(),
        );
        let waste = (free + if is_held { 0 } else { freed }).saturating_sub(gaps);
        let most = (free + held_free + freed).saturating_sub(gaps);
        // When pages cannot be replaced, the end of each may be too short for any allocation.
        let ends = count * bytes(sample.largest);
        let packing_loss = match sizes.fixed {
            _ if sizes.is_one_page() => capacity,
            Some(page) => ends + page,
            None => capacity / 32 + count * tail,
        };
        outlook.loss += held_free + packing_loss;
        outlook.empty = outlook.empty.min(yieldable);
        if is_stuck {
            return outlook;
        }
        (outlook.sure, outlook.possible) = match sizes.fixed {
            _ if sizes.is_one_page() => (0, 0),
            Some(page) => (waste.saturating_sub(ends) / page * page, most / page * page),
            None => (waste.saturating_sub(packing_loss), most),
        };
        outlook.sure = outlook.sure.min(yieldable - outlook.empty);
        outlook.possible = outlook.possible.min(yieldable - outlook.empty);
        outlook.reserve =
            if sizes.fixed.is_none() { largest.min(sizes.max_shared) + tail } else { 0 };
        let has_page_to_spare = sizes.fixed.is_some() || waste / 2 >= smallest;
        let first_step = if has_page_to_spare {
            0
        } else if largest > sizes.max_shared {
            // The reserve does not cover a page from the time of a higher budget.
            least_contents.saturating_add(tail)
        } else {
            outlook.reserve.min(least_contents.saturating_add(tail))
        };
        outlook.first_step = (outlook.sure > 0).then_some(first_step);
        let other_ends = ends.saturating_sub(bytes(sample.largest));
        let doubt = (sample.doubt * layout.allocation_count() as f64).ceil() as u64 * WORD;
        outlook.sure_hole = waste.saturating_sub(other_ends + doubt.max(gaps / 8)).min(largest);
        outlook.possible_hole = most.min(sizes.fixed.unwrap_or(largest));
        outlook
    }

    /// Whether making a hole of this shape is sure to work, and whether it might.
    pub fn hole_prospects(&self, shape: Shape) -> (bool, bool) {
        let size = bytes(shape.size);
        (size + bytes(shape.alignment - 1) <= self.sure_hole, size <= self.possible_hole)
    }

    /// The remedy for a request of `size` in a pool that has all the `pages` that it may.
    pub fn remedy_when_full(&self, size: u64, sample: Sample, pages: u64) -> Remedy {
        let ends = pages.saturating_sub(1) * bytes(sample.largest);
        let missing = (self.live + self.live / 64 + size + ends).saturating_sub(self.capacity);
        Remedy::Free { bytes: missing.max(size).min(self.live).max(1) }
    }
}

/// The sum of the outlooks of all pools.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapOutlook {
    live: u64,
    empty: u64,
    sure: u64,
    /// The part of `sure` that lies in pools with at least an eighth to give.
    cheap: u64,
    possible: u64,
    loss: u64,
    pub reserve: u64,
    first_step: Option<u64>,
}

/// How a request for a new page stands with the budget.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// The budget, less what is kept for other pools.
    pub budget: u64,
    /// The bytes of all pages.
    pub reserved: u64,
    /// The bytes that are held for earlier requests.
    pub held: u64,
    /// The least that the new page takes.
    pub needed: u64,
}

impl HeapOutlook {
    pub fn add(&mut self, pool: &PoolOutlook) {
        self.live += pool.live;
        self.empty += pool.empty;
        self.sure += pool.sure;
        self.cheap += if pool.possible >= pool.capacity / 8 { pool.sure } else { 0 };
        self.possible += pool.possible;
        self.loss += pool.loss;
        self.reserve = self.reserve.max(pool.reserve);
        self.first_step = self.first_step.into_iter().chain(pool.first_step).min();
    }

    /// The bytes of the budget that are left once the empty pages and `more` have gone.
    fn left_with(&self, more: u64, room: Room) -> u64 {
        room.budget.saturating_sub(room.reserved.saturating_sub(self.empty + more))
    }

    /// What moving is sure to recover, at any cost.
    fn recoverable(&self, room: Room) -> u64 {
        let can_start = self.first_step.is_some_and(|step| self.left_with(0, room) >= step);
        if can_start { self.sure } else { 0 }
    }

    /// The bytes that a request has to leave untouched. It may have the reserve only if moving could
    /// not make room for it anyway, so that the whole budget can be used.
    pub fn untouchable(&self, room: Room) -> u64 {
        let wanted = room.held + room.needed + self.reserve;
        let can_keep = self.sure > 0 && self.left_with(self.sure, room) >= wanted;
        room.held + if can_keep { self.reserve } else { 0 }
    }

    /// Above seven eighths of the budget, room costs more than seven bytes moved for each recovered.
    pub fn is_crowded(&self, room: Room) -> bool {
        self.live > room.budget - room.budget / 8
    }

    /// The bytes that `defragment` promises to recover, and whether they make room for the request.
    pub fn promise(&self, room: Room) -> (u64, bool) {
        // A crowded heap may never get to replace its larger pages, unless it has its reserve throughout.
        let has_reserve = self.left_with(0, room) >= self.reserve
            && self.left_with(self.cheap, room) >= room.held + room.needed + self.reserve;
        let worthwhile = match self.is_crowded(room) {
            false => self.sure,
            true if has_reserve => self.cheap,
            true => 0,
        };
        let moved = self.recoverable(room).min(worthwhile);
        (self.empty + moved, self.left_with(moved, room) >= self.untouchable(room) + room.needed)
    }

    /// Whether moving might make room for the request.
    pub fn is_possible(&self, room: Room) -> bool {
        self.left_with(self.possible, room) >= room.held + room.needed
    }

    /// The remedy for a request that `defragment` cannot promise room for.
    pub fn remedy(&self, room: Room) -> Remedy {
        if room.needed > room.budget {
            return Remedy::Never;
        }
        let wanted = room.held + room.needed + self.reserve + self.loss;
        let most = room.budget.saturating_sub(wanted).min(room.budget - room.budget / 8);
        // The estimates change a little with what is freed, so this leaves a margin.
        let most = most.saturating_sub(room.budget / 64);
        // The room that is held for earlier requests is about to be live, or else to be given up.
        match self.live + room.held {
            0 => Remedy::Never,
            all => Remedy::Free { bytes: self.live.saturating_sub(most).max(room.needed).min(all) },
        }
    }
}
