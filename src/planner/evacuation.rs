//! Evacuation: moving everything out of closed pages, and reopening them when that cannot be done.

use std::collections::VecDeque;
use std::slice;

use super::history::History;
use super::pass::Amount;
use super::placement::{self, Draft};
use super::plan::Plan;
use super::replacement;
use super::scope::{Progress, Scope, Surroundings};
use crate::LeftoverReason;
use crate::layout::{Cursor, Layout, NONE, Role};

/// How many passes' worth of moves are planned together. Packing is tighter the more blocks are
/// sorted at once, and the pass that plans them takes longer.
const BATCH_PASSES: u64 = 4;
/// The fewest allocations that `defragment` plans at once, however few it may move in a pass.
const MIN_PIECE: u64 = 1024;
/// How many holes of closed pages the searches for one piece may set aside.
const SEARCH_EFFORT: u32 = 1536;
/// What planning a piece costs besides its blocks, counted in blocks.
const PLANNING_EFFORT: u32 = 16;

/// The closed pages, in the order in which they are emptied.
#[derive(Clone, Default)]
pub(super) struct Evacuations(VecDeque<Evacuation>);

#[derive(Clone)]
struct Evacuation {
    /// The number of the page, which may be destroyed meanwhile.
    page: u64,
    kind: Kind,
    /// The role that the page has again if it stays.
    role: Role,
    /// Where the part of the page starts that is not planned yet, if there is one.
    rest: Option<Cursor>,
    /// The bytes of the pages that were created for its contents.
    created: u64,
    plan: Option<Plan>,
}

/// Where the contents of a page go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// All go into the holes of other pages.
    IntoHoles,
    /// What fits no hole goes into a new, smaller page.
    Shrink,
    /// Only as much goes into holes as leaves this many words of the page free.
    Until(u32),
}

impl Evacuations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, page: u64) -> bool {
        self.0.iter().any(|evacuation| evacuation.page == page)
    }

    /// Closes a page, and queues it.
    pub fn push(&mut self, layout: &mut Layout, page: u32, kind: Kind) {
        let role = layout.pages()[page].role;
        layout.set_role(page, Role::Closed);
        self.0.push_back(Evacuation {
            page: layout.pages()[page].number,
            kind,
            role,
            rest: Some(Cursor::default()),
            created: 0,
            plan: None,
        });
    }

    /// Works through the queue as far as the pass allows.
    pub fn advance(&mut self, scope: &mut Scope<impl Surroundings>) -> Progress {
        let mut has_planned = false;
        while let Some(evacuation) = self.0.front_mut() {
            let page = scope.layout.pages().slot(evacuation.page);
            if let Some(plan) = &mut evacuation.plan {
                if plan.execute(page, scope) == Progress::Paused {
                    return Progress::Paused;
                }
                evacuation.plan = None;
            }
            let Some(page) = page.filter(|&page| scope.layout.pages()[page].used > 0) else {
                self.0.pop_front();
                (scope.history.failed_evacuations, scope.history.failed_room) = (0, 0);
                continue;
            };
            let has_enough = matches!(evacuation.kind, Kind::Until(free) if scope.layout.pages()[page].free() >= free);
            if evacuation.rest.is_none() || has_enough {
                self.give_up_first(scope, LeftoverReason::InUse);
                // The ranges that it has vacated must not become destinations in this pass.
                return Progress::Paused;
            }
            if !scope.is_ready() {
                return Progress::Waiting;
            }
            if scope.pass.automatic {
                if self.plan_piece(page, scope) == Progress::Paused {
                    return Progress::Paused;
                }
            } else if std::mem::replace(&mut has_planned, true) {
                break;
            } else if evacuation.kind == Kind::IntoHoles {
                self.plan_batch(scope);
            } else if scope.pass.spent.moves == 0 {
                self.plan_shrinking(page, scope);
            } else {
                // Shrinking may need a whole pass, and creates its page only once it has one.
                return Progress::Paused;
            }
        }
        Progress::Done
    }

    /// For a process: plans whole pages from the front of the queue, all together.
    fn plan_batch(&mut self, scope: &mut Scope<impl Surroundings>) {
        let batch = Amount {
            bytes: scope.pass.pace.bytes.saturating_mul(BATCH_PASSES),
            moves: scope.pass.pace.moves.saturating_mul(BATCH_PASSES),
        };
        let Scope { layout, history, pass, .. } = scope;
        let (mut drafts, mut evacuations, mut total) = (Vec::new(), Vec::new(), Amount::default());
        while total.within(batch)
            && let Some(evacuation) = self.0.pop_front()
        {
            let Some(page) = layout.pages().slot(evacuation.page) else { continue };
            let draft = Draft::new(layout, page, pass, Cursor::default(), u64::MAX, u64::MAX);
            if let Some(reason) = draft.failure {
                evacuation.give_up(layout, history, reason);
            } else {
                total = total.plus(draft.amount);
                drafts.push(draft);
                evacuations.push(evacuation);
            }
        }

        if !(placement::has_ample_room(layout) && placement::place_in_order(layout, &mut drafts)) {
            // A page that cannot be emptied reopens at once, as the others may need its holes.
            placement::place_largest_first(layout, &mut drafts, |layout, draft| {
                draft.failure = Some(LeftoverReason::NoRoom);
                placement::cancel(layout, &mut draft.moves);
                reopen(layout, history, draft.page, Role::Open, LeftoverReason::NoRoom);
            });
        }
        history.failed_evacuations += u32::from(drafts.iter().any(|draft| draft.failure.is_some()));
        for (draft, evacuation) in drafts.into_iter().zip(evacuations).rev() {
            if draft.failure.is_none() {
                self.0.push_front(evacuation);
                self.conclude_first(draft, Ok(Plan::default()), scope);
            }
        }
    }

    /// For a process: plans the whole of the first page, which a smaller one is to replace.
    fn plan_shrinking(&mut self, page: u32, scope: &mut Scope<impl Surroundings>) {
        let mut draft =
            Draft::new(scope.layout, page, scope.pass, Cursor::default(), u64::MAX, u64::MAX);
        let plan = draft.failure.map_or(Ok(()), Err).and_then(|()| {
            placement::place_largest_first(scope.layout, slice::from_mut(&mut draft), |_, _| {});
            replacement::place_for_process(&mut draft, scope)
        });
        self.conclude_first(draft, plan, scope);
    }

    /// For `defragment`: plans as much of the first page as one pass could move.
    fn plan_piece(&mut self, page: u32, scope: &mut Scope<impl Surroundings>) -> Progress {
        if scope.pass.is_over() || scope.layout.effort() == 0 {
            return Progress::Paused;
        }
        let is_last = self.0.len() == 1;
        let Evacuation { kind, rest, created, .. } = &mut self.0[0];
        let (cursor, free) = (rest.unwrap_or_default(), scope.layout.pages()[page].free());
        let size = if let Kind::Until(wanted) = kind { (*wanted - free).into() } else { u64::MAX };
        let mut draft = Draft::new(
            scope.layout,
            page,
            scope.pass,
            cursor,
            scope.pass.pace.moves.max(MIN_PIECE),
            size,
        );

        // The searches get effort of their own, so that a piece which was listed can be placed.
        let effort = scope.layout.effort();
        scope.layout.set_effort(SEARCH_EFFORT);
        let drafts = slice::from_mut(&mut draft);
        if drafts[0].failure.is_none()
            && !(placement::has_ample_room(scope.layout)
                && placement::place_in_order(scope.layout, drafts))
        {
            placement::place_largest_first(scope.layout, drafts, |_, _| {});
        }
        let was_cut_short = scope.layout.effort() == 0;
        let searched =
            SEARCH_EFFORT - scope.layout.effort() + draft.moves.len() as u32 + PLANNING_EFFORT;
        scope.layout.set_effort(effort.saturating_sub(searched));

        let plan = match (draft.failure, *kind) {
            (Some(reason), _) => Err(reason),
            _ if draft.unplaced().next().is_none() => Ok(Plan::default()),
            _ if was_cut_short => Err(LeftoverReason::NoRoom),
            (_, Kind::IntoHoles) => Err(LeftoverReason::NoRoom),
            (_, Kind::Shrink) => replacement::place_for_goal(&mut draft, created, is_last, scope),
            (_, Kind::Until(_)) => {
                draft.moves.retain(|planned| planned.destination != NONE);
                Ok(Plan::default())
            }
        };
        // The pages that this pass has emptied may give the budget the room that is missing.
        let may_fit_later = was_cut_short || *kind == Kind::Shrink && scope.pass.spent.moves > 0;
        if may_fit_later && matches!(plan, Err(LeftoverReason::NoRoom)) {
            placement::cancel(scope.layout, &mut draft.moves);
            return Progress::Paused;
        }
        // The ranges that earlier pieces vacated must not become destinations in this pass.
        let must_pause = plan.is_err() && cursor.offset > 0;
        scope.history.failed_evacuations += u32::from(plan.is_err());
        self.conclude_first(draft, plan, scope);
        if must_pause { Progress::Paused } else { Progress::Done }
    }

    /// Gives the first page its plan, or else gives up on it.
    fn conclude_first(
        &mut self,
        mut draft: Draft,
        plan: Result<Plan, LeftoverReason>,
        scope: &mut Scope<impl Surroundings>,
    ) {
        match plan {
            Ok(plan) => {
                draft.moves.reverse();
                (self.0[0].rest, self.0[0].plan) =
                    (draft.rest, Some(Plan { moves: draft.moves, ..plan }));
            }
            Err(reason) => {
                placement::cancel(scope.layout, &mut draft.moves);
                self.give_up_first(scope, reason);
            }
        }
    }

    fn give_up_first(&mut self, scope: &mut Scope<impl Surroundings>, reason: LeftoverReason) {
        if let Some(evacuation) = self.0.pop_front() {
            evacuation.give_up(scope.layout, scope.history, reason);
        }
    }

    /// Reopens every queued page. Returns whether there was one.
    pub fn withdraw_all(&mut self, layout: &mut Layout, history: &mut History) -> bool {
        let any = !self.is_empty();
        self.0
            .drain(..)
            .for_each(|evacuation| evacuation.give_up(layout, history, LeftoverReason::InUse));
        any
    }

    /// Reopens the queued page that has been worked on least, among those with `size` words free.
    /// Returns whether there was one.
    pub fn withdraw_one(&mut self, size: u32, layout: &mut Layout, history: &mut History) -> bool {
        let pages = layout.pages();
        let has_room =
            |one: &Evacuation| pages.slot(one.page).is_some_and(|at| pages[at].free() >= size);
        let found = self.0.iter().rposition(has_room).and_then(|position| self.0.remove(position));
        found.map(|evacuation| evacuation.give_up(layout, history, LeftoverReason::InUse)).is_some()
    }
}

impl Evacuation {
    fn give_up(self, layout: &mut Layout, history: &mut History, reason: LeftoverReason) {
        placement::cancel(layout, &mut self.plan.unwrap_or_default().moves);
        if let Some(page) = layout.pages().slot(self.page) {
            reopen(layout, history, page, self.role, reason);
        }
    }
}

/// Puts a page that is no longer in the queue back into service.
fn reopen(
    layout: &mut Layout,
    history: &mut History,
    page: u32,
    role: Role,
    reason: LeftoverReason,
) {
    // Opening it joins its free space, which a large page needs too.
    layout.set_role(page, Role::Open);
    if role != Role::Open {
        layout.set_role(page, role);
    }
    let is_pinned = layout.pages()[page].pinned > 0;
    history.edit(layout, page).left = Some(if is_pinned { LeftoverReason::Pinned } else { reason });
}
