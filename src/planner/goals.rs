//! Choosing the next round for a goal of `defragment`. This looks at pages, and never at blocks.

use std::cmp::Reverse;

use super::evacuation::Kind;
use super::history::Tried;
use super::round::{Round, close_empty_pages};
use super::scope::{Scope, Surroundings};
use crate::layout::{Page, Role, Shape, State};
use crate::policy::{Goal, MIN_PAGE_BYTES};
use crate::span::WORD;
use crate::{DefragmentationStrategy as Strategy, LeftoverReason};

/// After this many pages in a row could not be emptied, others are compacted to make room.
const MAX_FAILURES: u32 = 3;
/// The most words that are compacted for each that this releases, unless the budget needs the room.
const MAX_COMPACTION_COST: u64 = 4;

/// A page that could be worked on. Sizes are in words.
#[derive(Clone, Copy)]
struct Candidate {
    slot: u32,
    size: u64,
    /// What its contents take when they are packed, and what that leaves.
    used: u64,
    free: u64,
    is_shared: bool,
    obstacle: Option<LeftoverReason>,
    tried: Tried,
}

/// Whether the pool has met a goal, counting the pages that are about to go.
pub(super) fn is_met(scope: &Scope<impl Surroundings>, goal: Goal) -> bool {
    match goal {
        Goal::Shrink { capacity, .. } | Goal::Yield { capacity } => excess(scope, capacity) == 0,
        Goal::Hole(_) => false,
    }
}

fn excess(scope: &Scope<impl Surroundings>, capacity: u64) -> u64 {
    let closed = scope.layout.empty_pages().filter(|(_, page)| page.role == Role::Closed);
    let going: u64 = closed.map(|(_, page)| u64::from(page.size)).sum();
    (scope.layout.usage().capacity - going).saturating_sub(capacity)
}

/// Returns the cheapest round towards a goal that has not been tried, if there is one.
pub(super) fn next_round(scope: &mut Scope<impl Surroundings>, goal: Goal) -> Option<Round> {
    let is_one_page = scope.sizes.is_one_page();
    if !is_one_page && !matches!(goal, Goal::Hole(_)) {
        close_empty_pages(scope.layout);
    }
    let pages = &candidates(scope);
    let may_compact = scope.pass.strategy != Strategy::Fast;
    let (capacity, spare) = match goal {
        Goal::Hole(shape) => return may_compact.then(|| make_hole(scope, pages, shape))?,
        // The only page of a pool cannot go, but its free space can be joined.
        _ if is_one_page => return may_compact.then(|| compact(scope, pages, u64::MAX))?,
        Goal::Shrink { capacity, spare } => (capacity, Some(spare)),
        Goal::Yield { capacity } => (capacity, None),
    };
    let excess = Some(excess(scope, capacity)).filter(|&excess| excess > 0)?;
    let free: u64 = pages.iter().filter(|page| page.is_shared).map(|page| page.free).sum();
    let slack = free.saturating_sub(spare.unwrap_or(0));
    let make_room = |scope: &mut _| {
        may_compact.then(|| make_room(scope, pages, excess, slack, spare.is_none()))?
    };
    if scope.history.failed_evacuations >= MAX_FAILURES
        && let Some(round) = make_room(scope)
    {
        return Some(round);
    }
    evacuate(scope, pages, excess, slack, spare.is_none()).or_else(|| make_room(scope))
}

/// The pages in service, beginning with those that release the most for what they hold.
fn candidates(scope: &mut Scope<impl Surroundings>) -> Vec<Candidate> {
    let is_candidate =
        |page: &Page| page.role == Role::Open || page.role == Role::Large && page.used > 0;
    let pages = scope.layout.pages().iter().filter(|(_, page)| is_candidate(page));
    let mut pages: Vec<_> = pages
        .map(|(slot, page)| {
            let (size, history) = (u64::from(page.size), scope.history.of(slot, page));
            let used = scope.packed(page.used).min(size);
            let too_large = history.left.filter(|&reason| reason == LeftoverReason::PassLimit);
            let obstacle = scope.pass.obstacle_in(page).or(too_large);
            Candidate {
                slot,
                size,
                used,
                free: size - used,
                is_shared: page.role == Role::Open,
                obstacle,
                tried: history.tried,
            }
        })
        .collect();
    // A fixed charge for each page makes a large one go before a small one that is as full.
    let charge = (MIN_PAGE_BYTES / WORD).min(scope.layout.usage().capacity / 256);
    pages.sort_by_cached_key(|page| ((page.used + charge) << 30) / page.size);
    scope.layout.spend(pages.len() as u32 / 2);
    pages
}

/// Empties or shrinks the emptiest pages, until they make up the `excess`.
fn evacuate(
    scope: &mut Scope<impl Surroundings>,
    pages: &[Candidate],
    excess: u64,
    mut slack: u64,
    is_urgent: bool,
) -> Option<Round> {
    let may_shrink = scope.sizes.fixed.is_none() && scope.pass.strategy != Strategy::Fast;
    let (mut round, mut gain) = (Round::default(), 0);
    for page in pages.iter().filter(|page| !page.tried.contains(Tried::EVACUATING)) {
        let can_go = page.is_shared && page.size <= slack;
        let worthwhile = if is_urgent { page.size / 48 } else { page.size / 12 };
        let is_small = !is_urgent && page.size * WORD <= scope.sizes.smallest();
        if gain >= excess {
            break;
        } else if !(can_go || may_shrink && page.free > worthwhile && !is_small) {
            continue;
        }
        let history = scope.history_of(page.slot);
        history.tried |= Tried::EVACUATING;
        if page.obstacle.is_some() {
            history.left = page.obstacle;
            continue;
        }
        gain += if can_go { page.size } else { page.free };
        slack = slack.saturating_sub(if page.is_shared { page.size } else { 0 });
        round.evacuate.push((page.slot, if may_shrink { Kind::Shrink } else { Kind::IntoHoles }));
    }
    (!round.evacuate.is_empty()).then_some(round)
}

/// Takes pages whose contents fit no holes, and compacts others to make room for them.
fn make_room(
    scope: &mut Scope<impl Surroundings>,
    pages: &[Candidate],
    excess: u64,
    mut slack: u64,
    is_urgent: bool,
) -> Option<Round> {
    if scope.history.failed_room >= MAX_FAILURES {
        return None;
    }
    let (mut sources, mut others) = (Vec::new(), Vec::new());
    let (mut gain, mut needed) = (0, 0);
    for &page in pages.iter().filter(|page| page.is_shared) {
        let is_untried = page.obstacle.is_none() && !page.tried.contains(Tried::MAKING_ROOM);
        // Once one page has gone, the others may do without compaction, so half the slack is enough.
        if is_untried && gain < excess && page.size + gain <= slack {
            (gain, needed, slack) = (gain + page.size, needed + page.used, slack - page.size);
            sources.push(page.slot);
        } else {
            others.push(page);
        }
    }
    // The free space around allocations that cannot move may not join, so such pages come last.
    others.sort_by_key(|page| page.obstacle.is_some());
    let mut round = compact(scope, &others, needed + needed / 4).filter(|_| gain > 0)?;
    let cost: u64 =
        round.compact.iter().map(|&slot| u64::from(scope.layout.pages()[slot].used)).sum();
    if !is_urgent && scope.pass.strategy != Strategy::Full && cost > MAX_COMPACTION_COST * gain {
        return None;
    }
    scope.history.failed_room += 1;
    let kind = if scope.sizes.fixed.is_none() { Kind::Shrink } else { Kind::IntoHoles };
    for slot in sources {
        scope.history_of(slot).tried |= Tried::MAKING_ROOM;
        round.evacuate.push((slot, kind));
    }
    Some(round)
}

/// Compacts the emptiest pages that have not been yet, until they have `wanted` free in all.
fn compact(
    scope: &mut Scope<impl Surroundings>,
    pages: &[Candidate],
    wanted: u64,
) -> Option<Round> {
    let (mut round, mut free) = (Round::default(), 0);
    for page in pages.iter().filter(|page| page.free > 0 && !page.tried.contains(Tried::COMPACTING))
    {
        if free >= wanted {
            break;
        }
        scope.history_of(page.slot).tried |= Tried::COMPACTING;
        round.compact.push(page.slot);
        free += page.free;
    }
    (free > 0).then_some(round)
}

/// Makes a hole in the page with the most free space. If that is too little, some of its contents
/// first go to the other pages, which are compacted for them if need be.
fn make_hole(
    scope: &mut Scope<impl Surroundings>,
    pages: &[Candidate],
    shape: Shape,
) -> Option<Round> {
    let size = u64::from(shape.size);
    let mut pages: Vec<_> = pages.iter().copied().filter(|page| page.is_shared).collect();
    pages.sort_by_key(|page| (page.size < size, page.obstacle.is_some(), Reverse(page.free)));
    let is_untried =
        |page: &&Candidate| page.free >= size && !page.tried.contains(Tried::MAKING_HOLE);
    if let Some(page) = pages.iter().find(is_untried) {
        scope.history_of(page.slot).tried |= Tried::MAKING_HOLE;
        return Some(Round { compact: vec![page.slot], hole: Some(shape), evacuate: Vec::new() });
    }
    let (page, others) = pages.split_first().filter(|(page, others)| {
        page.size >= size && page.obstacle.is_none() && !others.is_empty()
    })?;
    // Some more than is needed goes, since the caller's allocations may take a part meanwhile.
    let wanted = (size + size / 8 + u64::from(shape.alignment)).min(page.size);
    // Once the page has been compacted, the hole at its end is known and needs no estimate.
    let last = scope.layout.block(scope.layout.last_block_of(page.slot));
    let is_measured = page.tried.contains(Tried::MAKING_HOLE) && last.is(State::Free);
    let free = if is_measured { page.free.min(last.size.into()) } else { page.free };
    let missing = wanted.checked_sub(free)?;
    let mut round = match page.tried.contains(Tried::EVACUATING) {
        true => compact(scope, others, missing + missing / 4)?,
        false => Round::default(),
    };
    let history = scope.history_of(page.slot);
    history.tried = (history.tried | Tried::EVACUATING) - Tried::MAKING_HOLE;
    // The gaps that alignment leaves count as free space, but are no part of the hole.
    let gaps = u64::from(scope.layout.pages()[page.slot].free()) - free;
    round.evacuate.push((page.slot, Kind::Until((wanted + gaps).min(page.size) as u32)));
    Some(round)
}
