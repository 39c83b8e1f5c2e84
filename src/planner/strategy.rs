//! Choosing the next round of a process. The strategies differ only here.

use std::collections::BTreeSet;

use super::compaction::Forecast;
use super::evacuation::Kind;
use super::history::Tried;
use super::pass::Amount;
use super::round::{Round, close_empty_pages};
use super::scope::{Scope, Surroundings};
use crate::layout::{Page, Role};
use crate::policy::MIN_PAGE_BYTES;
use crate::span::{WORD, bytes};
use crate::{DefragmentationStrategy as Strategy, LeftoverReason};

/// How many attempts of one kind may fail in a row. The emptiest pages come first, so later ones
/// are unlikely to fare better.
const MAX_FAILURES: u32 = 3;
/// The most bytes that a `Balanced` process compacts for each byte that this releases.
const MAX_COMPACTION_COST: u64 = 16;

/// Returns the most rewarding round that has not been tried, if there is one.
pub(super) fn next_round(scope: &mut Scope<impl Surroundings>) -> Option<Round> {
    if !scope.sizes.is_one_page() {
        close_empty_pages(scope.layout);
    } else if scope.layout.allocation_count() == 0 {
        // The only page of a pool stays in service while it is empty.
        return None;
    }

    // A fixed charge for each page makes a large one go before a small one that is as full.
    let cost =
        |page: &Page| ((u64::from(page.used) + MIN_PAGE_BYTES / WORD) << 30) / u64::from(page.size);
    let open = || scope.layout.pages().iter().filter(|(_, page)| page.role == Role::Open);
    let mut pages: Vec<_> = open().map(|(slot, page)| (cost(page), slot)).collect();
    pages.sort_unstable();
    let pages = pages.into_iter().map(|(_, slot)| slot).collect();
    let slack = open().map(|(_, page)| u64::from(page.free())).sum();
    Chooser { scope, pages, slack }.choose()
}

struct Chooser<'a, 'b, S> {
    scope: &'a mut Scope<'b, S>,
    /// The open pages, beginning with those that release the most for what they hold.
    pages: Vec<u32>,
    /// The free words of those pages that the job may use up.
    slack: u64,
}

impl<S: Surroundings> Chooser<'_, '_, S> {
    fn choose(&mut self) -> Option<Round> {
        if self.scope.pass.strategy == Strategy::Fast {
            return self.evacuate();
        }
        self.shrink_first().or_else(|| self.evacuate()).or_else(|| self.make_room()).or_else(|| {
            // The others are compacted first, so that they can take more of the oversized page.
            let oversized = self.pages.iter().copied().find(|&page| self.is_oversized(page));
            self.compact(oversized).or_else(|| Some(self.shrink(oversized?)))
        })
    }

    fn page(&self, slot: u32) -> &Page {
        &self.scope.layout.pages()[slot]
    }

    /// Whether a kind of round is untried on a page, in which nothing is known to be stuck.
    fn may_try(&self, slot: u32, round: Tried) -> bool {
        let page = self.page(slot);
        let history = self.scope.history.of(slot, page);
        let is_stuck = self.scope.pass.obstacle_in(page).is_some()
            || history.left == Some(LeftoverReason::PassLimit);
        !history.tried.contains(round) && !is_stuck
    }

    fn is_oversized(&self, slot: u32) -> bool {
        self.scope.sizes.is_oversized(self.page(slot), self.scope.pass.strategy)
            && self.may_try(slot, Tried::SHRINKING)
    }

    fn shrink(&mut self, slot: u32) -> Round {
        self.scope.history_of(slot).tried |= Tried::SHRINKING;
        Round { evacuate: vec![(slot, Kind::Shrink)], ..Round::default() }
    }

    /// Shrinks a page that cannot go, and would be mostly empty even with all the others emptied
    /// into it. Shrinking it last would move their contents twice.
    fn shrink_first(&mut self) -> Option<Round> {
        let (slot, layout) = (*self.pages.first()?, &*self.scope.layout);
        let stays_empty = u64::from(self.page(slot).size) > self.slack.max(2 * layout.usage().used);
        // Nothing has been released yet, so the old and the new page may not both outlast the pass.
        let fits_a_pass = || {
            let amounts = layout.live_blocks_of(slot).map(|(_, block)| Amount::of(block));
            amounts.fold(Amount::default(), Amount::plus).within(self.scope.pass.pace)
        };
        (stays_empty && self.is_oversized(slot) && fits_a_pass()).then(|| self.shrink(slot))
    }

    /// Empties as many pages as the free space of the others could take.
    fn evacuate(&mut self) -> Option<Round> {
        if self.scope.history.failed_evacuations >= MAX_FAILURES {
            return None;
        }
        let moves_once = self.scope.pass.strategy == Strategy::Fast;
        let (mut round, mut slack) = (Round::default(), self.slack);
        for &slot in &self.pages {
            let (size, obstacle) =
                (u64::from(self.page(slot).size), self.scope.pass.obstacle_in(self.page(slot)));
            let history = self.scope.history_of(slot);
            let is_tried = history.tried.contains(Tried::EVACUATING);
            if is_tried || moves_once && history.received || size > slack {
                continue;
            }
            history.tried |= Tried::EVACUATING;
            if obstacle.is_some() {
                history.left = obstacle;
            } else {
                slack -= size;
                round.evacuate.push((slot, Kind::IntoHoles));
            }
        }
        (!round.evacuate.is_empty()).then_some(round)
    }

    /// Takes a page whose contents fit no holes, and compacts others to make room for them.
    fn make_room(&mut self) -> Option<Round> {
        if self.scope.history.failed_room >= MAX_FAILURES {
            return None;
        }
        let is_thorough = self.scope.pass.strategy == Strategy::Full;
        let capacity = self.scope.layout.usage().capacity;
        let slot = self.pages.iter().copied().find(|&slot| {
            let size = u64::from(self.page(slot).size);
            // In a large, nearly packed pool, the last page that could go costs the most.
            let is_marginal = self.slack < (2 * size).min(capacity / 16) && !is_thorough;
            size <= self.slack && !is_marginal && self.may_try(slot, Tried::MAKING_ROOM)
        })?;
        self.scope.history.failed_room += 1;
        self.scope.history_of(slot).tried |= Tried::MAKING_ROOM;
        Some(match self.pages_to_compact_for(slot) {
            Ok(compact) => Round { compact, evacuate: vec![(slot, Kind::IntoHoles)], hole: None },
            Err(reason) => {
                self.scope.history_of(slot).left = Some(reason);
                Round::default()
            }
        })
    }

    /// The pages to compact so that the contents of `source` fit, if that is possible and pays.
    fn pages_to_compact_for(&self, source: u32) -> Result<Vec<u32>, LeftoverReason> {
        let Scope { layout, pass, .. } = &*self.scope;
        let mut sizes = Vec::new();
        for (_, block) in layout.live_blocks_of(source) {
            pass.obstacle(block).map_or(Ok(()), Err)?;
            let alignment = layout.rules.shape_of(block).alignment;
            sizes.push(u64::from(block.size).next_multiple_of(alignment.into()));
        }
        sizes.sort_unstable();

        let released = bytes(self.page(source).size);
        let mut allowance = match pass.strategy {
            Strategy::Full => u64::MAX,
            _ => MAX_COMPACTION_COST * released,
        };
        let mut others = self.pages.iter().copied().filter(|&page| page != source);
        let (mut rooms, mut chosen) = (BTreeSet::new(), BTreeSet::new());
        for size in sizes.into_iter().rev() {
            let (room, page) = loop {
                if let Some(&fit) = rooms.range((size, 0)..).next() {
                    break fit;
                }
                let page = others.next().ok_or(LeftoverReason::NoRoom)?;
                // A page that is too full for this block is not worth a visit, only an estimate.
                let room = match self.page(page).free() {
                    free if u64::from(free) < size => free,
                    _ => Forecast::new(layout, page, pass).largest_hole_after,
                };
                rooms.insert((u64::from(room), page));
            };
            if chosen.insert(page) {
                let cost = Forecast::new(layout, page, pass).cost.bytes;
                allowance = allowance.checked_sub(cost).ok_or(LeftoverReason::NoRoom)?;
            }
            rooms.remove(&(room, page));
            rooms.insert((room - size, page));
        }
        Ok(chosen.into_iter().collect())
    }

    /// Compacts the pages, other than `spared`, whose free space is worth joining.
    fn compact(&mut self, spared: Option<u32>) -> Option<Round> {
        let scope = &mut *self.scope;
        let is_full = scope.pass.strategy == Strategy::Full;
        let is_pool_roomy = self.slack >= scope.layout.usage().capacity / 5;
        let (mut round, mut visited) = (Round::default(), Amount::default());
        for &slot in self.pages.iter().filter(|&&slot| Some(slot) != spared) {
            let page = &scope.layout.pages()[slot];
            let (free, used) = (page.free(), page.used);
            // Joining less than a fifth would copy over four bytes for each that it joins.
            let is_roomy = is_pool_roomy && free >= page.size / 5;
            let is_tried = scope.history_of(slot).tried.contains(Tried::COMPACTING);
            if is_tried || free == 0 || !(is_full || is_roomy) {
                continue;
            }
            let forecast = Forecast::new(scope.layout, slot, scope.pass);
            let history = scope.history_of(slot);
            history.tried |= Tried::COMPACTING;
            history.left = forecast.obstacle.or(history.left);
            let (before, after) = (forecast.largest_hole, forecast.largest_hole_after);
            if forecast.cost.moves > 0 && (is_full || is_roomy && after / 2 >= before) {
                round.compact.push(slot);
            }
            // A round looks no further ahead than one pass could move.
            visited = visited.plus(Amount { bytes: bytes(used), moves: forecast.allocations });
            if !visited.within(scope.pass.pace) {
                break;
            }
        }
        (visited.moves > 0).then_some(round)
    }
}
