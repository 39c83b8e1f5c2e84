//! Creating smaller pages for the contents of a closed page that fit no hole.

use super::placement::Draft;
use super::plan::Plan;
use super::scope::{Scope, Surroundings};
use crate::LeftoverReason::{self, NoRoom, OutOfMemory, PassLimit};
use crate::layout::{NONE, Role};
use crate::policy::Goal;
use crate::span::{WORD, bytes};

/// The bytes that the moves without a destination take when they are packed.
fn unplaced_bytes(draft: &mut Draft) -> u64 {
    bytes(draft.unplaced().fold(0, |end, planned| planned.shape.end_after(end)))
}

/// Creates a page of `size` bytes, and places in it as many of the unplaced moves as fit, in order.
fn fill_new_page(
    draft: &mut Draft,
    size: u64,
    scope: &mut Scope<impl Surroundings>,
) -> Result<u32, LeftoverReason> {
    // Only what would not fit a shared page gets one that takes no other allocations.
    let role = if draft.unplaced().count() == 1 { scope.sizes.role_of(size) } else { Role::Open };
    let page = scope.heap.add_smaller_page(scope.layout, size, role).or(Err(OutOfMemory))?;
    for planned in draft.unplaced() {
        let end = scope.layout.last_block_of(page);
        planned.destination = scope.layout.reserve_in(end, planned.shape).unwrap_or(NONE);
    }
    Ok(scope.layout.pages()[page].buffer)
}

/// Places the rest of a whole page for a process, which must be safe to cancel after any pass.
pub(super) fn place_for_process(
    draft: &mut Draft,
    scope: &mut Scope<impl Surroundings>,
) -> Result<Plan, LeftoverReason> {
    let needed = unplaced_bytes(draft);
    if needed == 0 {
        return Ok(Plan::default());
    }
    let size = scope.sizes.smaller_page(needed, scope.pass.strategy);
    if size >= bytes(scope.layout.pages()[draft.page].size) {
        return Err(NoRoom);
    }
    let cost = size + scope.layout.rules.tail;
    if cost > scope.heap.headroom(scope.layout) {
        let awaited = scope.history.awaited_headroom.get_or_insert(cost);
        *awaited = cost.min(*awaited);
        return Err(NoRoom);
    }
    // Both pages may outlast the pass only if the job has already released as much as the new one.
    let may_take_passes = scope.layout.usage().capacity + size / WORD <= scope.start_capacity;
    if !may_take_passes && !draft.amount.within(scope.pass.limit) {
        return Err(PassLimit);
    }
    let new_buffer = Some(fill_new_page(draft, size, scope)?);
    Ok(Plan { moves: Vec::new(), whole: (!may_take_passes).then_some(draft.amount), new_buffer })
}

/// Places the rest of a piece for `defragment`, in pages that also have room for the later pieces.
///
/// `created` counts the bytes of the pages that were made for this one, which must stay well below
/// its size. `is_last` says that no other page is being emptied, so the pool's spare room goes here.
pub(super) fn place_for_goal(
    draft: &mut Draft,
    created: &mut u64,
    is_last: bool,
    scope: &mut Scope<impl Surroundings>,
) -> Result<Plan, LeftoverReason> {
    let page = scope.layout.pages()[draft.page].clone();
    let listed: u32 = draft.moves.iter().map(|planned| planned.shape.size).sum();
    let later = if draft.rest.is_some() { scope.packed(page.used - listed) * WORD } else { 0 };
    let mut plan = Plan::default();
    while let needed @ 1.. = unplaced_bytes(draft) {
        if later > 0 && scope.pass.limit.bytes < later {
            // A later piece may hold an allocation that is too large to move.
            return Err(PassLimit);
        }
        let (sizes, tail) = (scope.sizes, scope.layout.rules.tail);
        let least = sizes.rounded(needed + later);
        let gainful = (bytes(page.size) - bytes(page.size) / 64).saturating_sub(*created + tail);
        let most = gainful.min(scope.heap.headroom(scope.layout).saturating_sub(tail));
        if least > most {
            return Err(NoRoom);
        }
        let others = (scope.layout.usage().capacity - u64::from(page.size)) * WORD;
        let wanted = match scope.goal {
            Some(Goal::Shrink { capacity, .. }) if is_last => {
                (capacity * WORD).saturating_sub(others).max(sizes.smallest())
            }
            _ => 0,
        };
        let first = draft.unplaced().next().map_or(0, |planned| bytes(planned.shape.size));
        let roomy = sizes.rounded(wanted + 1).min(sizes.rounded(most + 1)) - sizes.rounded(1);
        let size = roomy.max(least).min(sizes.max_shared.max(first));
        plan.new_buffer = Some(fill_new_page(draft, size, scope)?);
        *created += size + tail;
    }
    Ok(plan)
}
