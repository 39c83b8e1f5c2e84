//! Finding destinations for the contents of closed pages, before any of it moves.
//!
//! A page is emptied only if all of it has a place, so that no copy is made in vain.

use super::compact::obstacle;
use super::evacuate::{Plan, Step, Victim};
use super::job::Job;
use super::pass::{Amount, Pass};
use crate::LeftoverReason;
use crate::virtual_heap::blocks::{Block, NONE, State, WORD, bytes};
use crate::virtual_heap::lifecycle::Context;
use crate::virtual_heap::pages::Role;
use crate::virtual_heap::pool::PoolState;
use crate::virtual_heap::request::Shape;

/// How many passes' worth of moves are planned together. Packing is tighter the more blocks are
/// sorted at once, and the pass that plans them takes longer.
const BATCH_PASSES: u64 = 4;
/// How many holes of a bin a run tries before it takes a larger one.
const PROBES: usize = 4;

/// The fewest blocks of one shape that are worth putting in order.
const MIN_REORDERED: usize = 16;

/// A victim that is being planned.
struct Draft {
    page: u32,
    steps: Vec<Step>,
    amount: Amount,
    failed: bool,
    /// The buffer of the page that was created for it.
    new_buffer: Option<u32>,
}

/// A step of a draft, in the order of placing.
#[derive(Clone, Copy)]
struct Turn {
    shape: Shape,
    draft: u32,
    at: u32,
}

impl PoolState {
    /// Plans the victims at the front of the queue, and reopens those that cannot be emptied.
    pub(super) fn plan_batch(&mut self, job: &mut Job, pass: &Pass) {
        let batch = Amount {
            bytes: pass.pace.bytes.saturating_mul(BATCH_PASSES),
            moves: pass.pace.moves.saturating_mul(BATCH_PASSES),
        };
        let mut drafts = Vec::new();
        let mut total = Amount::default();
        while total.within(batch) {
            let Some(victim) = self.defragmenter.victims.pop_front() else {
                break;
            };
            if let Some(draft) = self.draft(&victim, pass) {
                total = total.plus(draft.amount);
                drafts.push(draft);
            }
        }

        if !(self.has_ample_room() && self.place_in_order(&mut drafts)) {
            self.place_largest_first(&mut drafts, |pool, draft| {
                // Its holes may be just what the other victims need.
                draft.failed = true;
                pool.reopen(draft.page, &mut draft.steps, LeftoverReason::NoRoom);
            });
        }
        job.failed_evacuations += u32::from(drafts.iter().any(|draft| draft.failed));
        for draft in drafts.into_iter().rev().filter(|draft| !draft.failed) {
            self.queue_plan(draft, None);
        }
    }

    /// Plans a victim whose contents go to a new, smaller page where they fit no hole.
    pub(super) fn plan_swap(&mut self, job: &Job, pass: &Pass, context: &mut Context) {
        let victim = self.defragmenter.victims.pop_front();
        let Some(mut draft) = victim.and_then(|victim| self.draft(&victim, pass)) else {
            return;
        };
        self.place_largest_first(std::slice::from_mut(&mut draft), |_, _| {});
        match self.place_in_new_page(&mut draft, job, pass, context) {
            Ok(whole) => self.queue_plan(draft, whole),
            Err(reason) => self.reopen(draft.page, &mut draft.steps, reason),
        }
    }

    /// Lists a victim's allocations, or reopens it if one of them cannot move.
    fn draft(&mut self, victim: &Victim, pass: &Pass) -> Option<Draft> {
        let page = self.space.pages.slot(victim.page)?;
        let mut steps = Vec::with_capacity(256);
        let mut amount = Amount::default();
        let mut stuck = None;
        self.space.abandon_holes(page, |index, block| {
            if block.is(State::Live) {
                amount = amount.plus(Amount::of(block));
                steps.push(Step::new(index, block, self.rules.shape_of(block)));
                stuck = stuck.or((!pass.can_move(block)).then(|| obstacle(block)));
            }
        });
        if let Some(reason) = stuck {
            self.reopen(page, &mut steps, reason);
            return None;
        }
        Some(Draft { page, steps, amount, failed: false, new_buffer: None })
    }

    fn queue_plan(&mut self, draft: Draft, whole: Option<Amount>) {
        let mut steps = draft.steps;
        steps.reverse();
        self.defragmenter.victims.push_front(Victim {
            page: self.space.pages[draft.page].key,
            plan: Plan::Ready { steps, whole, new_buffer: draft.new_buffer },
        });
    }

    /// Whether the open pages have twice the room that the closed ones need.
    fn has_ample_room(&self) -> bool {
        let (mut room, mut needed) = (0, 0);
        for (_, page) in self.space.pages.iter() {
            match page.role {
                Role::Open => room += u64::from(page.free()),
                Role::Closed => needed += u64::from(page.used),
                Role::Dedicated | Role::Successor => {}
            }
        }
        room >= 2 * needed
    }

    #[inline(always)]
    fn reserve(&mut self, step: &mut Step, hole: u32) {
        step.destination = self.space.carve(hole, step.shape);
        self.space.blocks[step.destination].set_state(State::Planned);
        self.defragmenter.planned_size += u64::from(step.shape.size);
    }

    /// Places each run of neighbours in one hole where one is large enough, so that their copies
    /// merge. If anything is left over, undoes it all and returns false.
    fn place_in_order(&mut self, drafts: &mut [Draft]) -> bool {
        let neighbours = |low: &Step, high: &Step| low.offset + low.shape.size == high.offset;
        let mut runs = drafts.iter_mut().flat_map(|draft| draft.steps.chunk_by_mut(neighbours));
        let placed = runs.all(|run| self.place_run(run));
        if !placed {
            drafts.iter_mut().for_each(|draft| self.unreserve(&mut draft.steps));
        }
        placed
    }

    fn place_run(&mut self, run: &mut [Step]) -> bool {
        let mut rest: u32 = run.iter().map(|step| step.shape.size).sum();
        let mut following = NONE;
        for step in run {
            let shape = step.shape;
            let next = &self.space.blocks[following];
            let hole = (next.is(State::Free) && shape.fits(next))
                .then_some(following)
                .or_else(|| self.space.search(Shape { size: rest, ..shape }, PROBES))
                .or_else(|| self.space.search(shape, PROBES));
            let Some(hole) = hole else {
                return false;
            };
            self.reserve(step, hole);
            following = self.space.blocks[step.destination].above;
            rest -= step.shape.size;
        }
        true
    }

    /// Best fit, largest first, which packs tightest. Calls `unplaced` for what fits nowhere.
    fn place_largest_first(
        &mut self,
        drafts: &mut [Draft],
        mut unplaced: impl FnMut(&mut Self, &mut Draft),
    ) {
        let mut order = Vec::with_capacity(drafts.iter().map(|draft| draft.steps.len()).sum());
        for (draft, Draft { steps, .. }) in (0..).zip(&*drafts) {
            order.extend((0..).zip(steps).map(|(at, step)| Turn { shape: step.shape, draft, at }));
        }
        radsort::sort_by_key(&mut order, |turn| !turn.shape.size);
        let mut destinations = Vec::new();
        for alike in order.chunk_by(|first, second| first.shape == second.shape) {
            for turn in alike {
                let draft = &mut drafts[turn.draft as usize];
                if draft.failed {
                    continue;
                }
                match self.space.search_briefly(turn.shape) {
                    Some(hole) => self.reserve(&mut draft.steps[turn.at as usize], hole),
                    None => unplaced(self, draft),
                }
            }
            if alike.len() >= MIN_REORDERED {
                self.keep_in_order(alike, drafts, &mut destinations);
            }
        }
    }

    /// Blocks of one shape can trade destinations for free. In address order at both ends, their
    /// copies join few pairs of pages, and neighbours that share a hole stay neighbours.
    fn keep_in_order(
        &self,
        alike: &[Turn],
        drafts: &mut [Draft],
        destinations: &mut Vec<(u64, u32)>,
    ) {
        destinations.clear();
        for turn in alike {
            let index = drafts[turn.draft as usize].steps[turn.at as usize].destination;
            let Block { page, offset, .. } = self.space.blocks[index];
            destinations.extend(
                (index != NONE).then_some(((u64::from(page) << 32) + u64::from(offset), index)),
            );
        }
        destinations.sort_unstable_by_key(|&(position, _)| position);
        let mut destinations = destinations.iter();
        for turn in alike {
            let step = &mut drafts[turn.draft as usize].steps[turn.at as usize];
            if step.destination != NONE {
                step.destination = destinations.next().map_or(NONE, |&(_, index)| index);
            }
        }
    }

    /// Creates a page for the steps that have no destination, and places them there. Returns the
    /// amount that has to move in a single pass, if the pool may not stay at its larger size.
    fn place_in_new_page(
        &mut self,
        draft: &mut Draft,
        job: &Job,
        pass: &Pass,
        context: &mut Context,
    ) -> Result<Option<Amount>, LeftoverReason> {
        let homeless = draft.steps.iter().filter(|step| step.destination == NONE);
        let needed = homeless.fold(0, |end, step| end + step.shape.gap(end) + step.shape.size);
        if needed == 0 {
            return Ok(None);
        }
        let size = self.replacement_size(bytes(needed), pass);
        if size >= bytes(self.space.pages[draft.page].size) {
            return Err(LeftoverReason::NoRoom);
        }
        if size > context.ledger.headroom() {
            let awaited = self.defragmenter.awaited_headroom.get_or_insert(size);
            *awaited = size.min(*awaited);
            return Err(LeftoverReason::NoRoom);
        }
        let on_credit = self.space.capacity + size / WORD <= job.capacity;
        if !on_credit && !draft.amount.within(pass.limit) {
            return Err(LeftoverReason::PassLimit);
        }
        let page =
            self.create_page(size, Role::Open, context).or(Err(LeftoverReason::OutOfMemory))?;
        context.ledger.replacement_bytes += size;
        draft.new_buffer = Some(self.space.pages[page].buffer);
        for step in draft.steps.iter_mut().filter(|step| step.destination == NONE) {
            self.reserve(step, self.space.last_block_of(page));
        }
        Ok((!on_credit).then_some(draft.amount))
    }
}
