//! Evacuation: moving everything out of closed pages, and reopening them when that cannot be done.

use std::collections::VecDeque;

use super::history::History;
use super::pass::Amount;
use super::placement::{self, Draft, PlannedMove};
use super::scope::{Progress, Scope, Surroundings};
use crate::LeftoverReason;
use crate::layout::{Layout, NONE, Role};
use crate::span::{WORD, bytes};

/// How many passes' worth of moves are planned together. Packing is tighter the more blocks are
/// sorted at once, and the pass that plans them takes longer.
const BATCH_PASSES: u64 = 4;

/// The closed pages, in the order in which they are emptied.
#[derive(Clone, Default)]
pub(super) struct Evacuations(VecDeque<Evacuation>);

#[derive(Clone)]
struct Evacuation {
    /// The number of the page, which may be destroyed meanwhile.
    page: u64,
    /// Whether what fits no hole may go into a new, smaller page.
    shrinks: bool,
    plan: Option<Plan>,
}

#[derive(Clone, Default)]
struct Plan {
    /// The moves still to make, the next one last.
    moves: Vec<PlannedMove>,
    /// Their amount, if they must all be made in one pass.
    whole: Option<Amount>,
    /// The buffer that was created for them, until it is ready.
    new_buffer: Option<u32>,
}

impl Evacuations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, page: u64) -> bool {
        self.0.iter().any(|evacuation| evacuation.page == page)
    }

    /// Closes a page, and queues it.
    pub fn push(&mut self, layout: &mut Layout, page: u32, shrinks: bool) {
        layout.set_role(page, Role::Closed);
        self.0.push_back(Evacuation { page: layout.pages()[page].number, shrinks, plan: None });
    }

    /// Works through the queue as far as the pass allows, and plans one batch of pages at most.
    pub fn advance(&mut self, scope: &mut Scope<impl Surroundings>) -> Progress {
        let mut has_planned = false;
        while let Some(evacuation) = self.0.front_mut() {
            let Some(plan) = &mut evacuation.plan else {
                if std::mem::replace(&mut has_planned, true) {
                    break;
                } else if !scope.is_ready() {
                    return Progress::Waiting;
                } else if !evacuation.shrinks {
                    self.plan_batch(scope);
                } else if scope.pass.spent.moves == 0 {
                    self.plan_shrinking(scope);
                } else {
                    // Shrinking may need a whole pass, and creates its page only once it has one.
                    return Progress::Paused;
                }
                continue;
            };
            let page = scope.layout.pages().slot(evacuation.page);
            if plan.execute(page, scope) == Progress::Paused {
                return Progress::Paused;
            }
            self.0.pop_front();
            if let Some(page) = page.filter(|&page| scope.layout.pages()[page].used > 0) {
                reopen(scope.layout, scope.history, page, LeftoverReason::InUse);
                // The ranges that it has vacated must not become destinations in this pass.
                return Progress::Paused;
            }
            (scope.history.failed_evacuations, scope.history.failed_room) = (0, 0);
        }
        Progress::Done
    }

    /// Plans the pages at the front of the queue, and reopens those that cannot be emptied.
    fn plan_batch(&mut self, scope: &mut Scope<impl Surroundings>) {
        let batch = Amount {
            bytes: scope.pass.pace.bytes.saturating_mul(BATCH_PASSES),
            moves: scope.pass.pace.moves.saturating_mul(BATCH_PASSES),
        };
        let (mut drafts, mut total) = (Vec::new(), Amount::default());
        while total.within(batch) && !self.is_empty() {
            if let Some(draft) = self.draft_next(scope) {
                total = total.plus(draft.amount);
                drafts.push(draft);
            }
        }

        let Scope { layout, history, .. } = scope;
        if !(placement::has_ample_room(layout) && placement::place_in_order(layout, &mut drafts)) {
            // A page that cannot be emptied reopens at once, as the others may need its holes.
            placement::place_largest_first(layout, &mut drafts, |layout, draft| {
                abandon(layout, history, draft, LeftoverReason::NoRoom);
            });
        }
        history.failed_evacuations += u32::from(drafts.iter().any(|draft| draft.failure.is_some()));
        for draft in drafts.into_iter().rev().filter(|draft| draft.failure.is_none()) {
            self.push_planned(layout, draft, Plan::default());
        }
    }

    /// Plans a page whose contents go to a new, smaller page where they fit no hole.
    fn plan_shrinking(&mut self, scope: &mut Scope<impl Surroundings>) {
        let Some(mut draft) = self.draft_next(scope) else { return };
        placement::place_largest_first(scope.layout, std::slice::from_mut(&mut draft), |_, _| {});
        match place_in_new_page(&mut draft, scope) {
            Ok(plan) => self.push_planned(scope.layout, draft, plan),
            Err(reason) => abandon(scope.layout, scope.history, &mut draft, reason),
        }
    }

    /// Takes the next page off the queue and lists its allocations, unless one cannot move.
    fn draft_next(&mut self, scope: &mut Scope<impl Surroundings>) -> Option<Draft> {
        let page = scope.layout.pages().slot(self.0.pop_front()?.page)?;
        let draft = Draft::new(scope.layout, page, scope.pass);
        if let Some(reason) = draft.failure {
            reopen(scope.layout, scope.history, page, reason);
            return None;
        }
        Some(draft)
    }

    fn push_planned(&mut self, layout: &Layout, mut draft: Draft, plan: Plan) {
        draft.moves.reverse();
        let plan = Some(Plan { moves: draft.moves, ..plan });
        self.0.push_front(Evacuation {
            page: layout.pages()[draft.page].number,
            shrinks: false,
            plan,
        });
    }

    /// Reopens every queued page. Returns whether there was one.
    pub fn withdraw_all(&mut self, layout: &mut Layout, history: &mut History) -> bool {
        let any = !self.is_empty();
        self.0.drain(..).for_each(|evacuation| evacuation.withdraw(layout, history));
        any
    }

    /// Reopens the queued page that has been worked on least, among those with `size` words free.
    /// Returns whether there was one.
    pub fn withdraw_one(&mut self, size: u32, layout: &mut Layout, history: &mut History) -> bool {
        let pages = layout.pages();
        let has_room =
            |one: &Evacuation| pages.slot(one.page).is_some_and(|at| pages[at].free() >= size);
        let found = self.0.iter().rposition(has_room).and_then(|position| self.0.remove(position));
        found.map(|evacuation| evacuation.withdraw(layout, history)).is_some()
    }
}

impl Evacuation {
    fn withdraw(self, layout: &mut Layout, history: &mut History) {
        placement::cancel(layout, &mut self.plan.unwrap_or_default().moves);
        if let Some(page) = layout.pages().slot(self.page) {
            reopen(layout, history, page, LeftoverReason::InUse);
        }
    }
}

impl Plan {
    /// Makes as many of the moves out of `page` as the pass admits.
    fn execute(&mut self, page: Option<u32>, scope: &mut Scope<impl Surroundings>) -> Progress {
        self.new_buffer.take_if(|buffer| scope.heap.is_ready(*buffer));
        if self.new_buffer.is_some() || self.whole.is_some_and(|all| !scope.pass.admits(all)) {
            return Progress::Paused;
        }
        scope.heap.expect_moves(scope.pass.pace.moves.min(self.moves.len() as u64) as usize);
        while let Some(&planned) = self.moves.last() {
            let block = scope.layout.block(planned.index);
            if planned.still_describes(block, page) && scope.pass.obstacle(block).is_none() {
                let admitted = match self.whole {
                    Some(_) => scope.pass.spent.plus(Amount::of(block)).within(scope.pass.limit),
                    None => scope.pass.admits(Amount::of(block)),
                };
                if !admitted {
                    return Progress::Paused;
                }
                scope.history_of(scope.layout.block(planned.destination).page).received = true;
                let relocation = scope.layout.relocate(planned.index, planned.destination);
                scope.record(relocation);
            } else {
                scope.layout.cancel_reservation(planned.destination);
            }
            self.moves.pop();
        }
        Progress::Done
    }
}

/// Creates a page for the moves that have no destination, and places them there.
fn place_in_new_page(
    draft: &mut Draft,
    scope: &mut Scope<impl Surroundings>,
) -> Result<Plan, LeftoverReason> {
    let unplaced = draft.moves.iter().filter(|planned| planned.destination == NONE);
    let needed = unplaced.fold(0, |end, planned| planned.shape.end_after(end));
    if needed == 0 {
        return Ok(Plan::default());
    }
    let needed = bytes(needed) + scope.spare_room() * WORD;
    let size = scope.policy.sizes.smaller_page(needed, scope.pass.strategy);
    if size >= bytes(scope.layout.pages()[draft.page].size) {
        return Err(LeftoverReason::NoRoom);
    }
    let cost = size + scope.layout.rules.tail;
    if cost > scope.heap.headroom() {
        let awaited = scope.history.awaited_headroom.get_or_insert(cost);
        *awaited = cost.min(*awaited);
        return Err(LeftoverReason::NoRoom);
    }
    // Both pages may outlast the pass only if the job has already released as much as the new one.
    let may_take_passes = scope.layout.usage().capacity + size / WORD <= scope.start_capacity;
    if !may_take_passes && !draft.amount.within(scope.pass.limit) {
        return Err(LeftoverReason::PassLimit);
    }
    let page =
        scope.heap.add_smaller_page(scope.layout, size).or(Err(LeftoverReason::OutOfMemory))?;
    for planned in draft.moves.iter_mut().filter(|planned| planned.destination == NONE) {
        planned.destination = scope.layout.reserve_at_end(page, planned.shape);
    }
    Ok(Plan {
        moves: Vec::new(),
        whole: (!may_take_passes).then_some(draft.amount),
        new_buffer: Some(scope.layout.pages()[page].buffer),
    })
}

fn abandon(layout: &mut Layout, history: &mut History, draft: &mut Draft, reason: LeftoverReason) {
    draft.failure = Some(reason);
    placement::cancel(layout, &mut draft.moves);
    reopen(layout, history, draft.page, reason);
}

/// Gives up on emptying a page that is no longer in the queue.
fn reopen(layout: &mut Layout, history: &mut History, page: u32, reason: LeftoverReason) {
    layout.set_role(page, Role::Open);
    let is_pinned = layout.pages()[page].pinned > 0;
    history.edit(layout, page).left = Some(if is_pinned { LeftoverReason::Pinned } else { reason });
}
