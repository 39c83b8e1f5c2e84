//! Moves that have their destinations, and making them.

use super::pass::Amount;
use super::placement::PlannedMove;
use super::scope::{Progress, Scope, Surroundings};

#[derive(Clone, Default)]
pub(super) struct Plan {
    /// The moves still to make, the next one last.
    pub moves: Vec<PlannedMove>,
    /// Their amount, if they must all be made in one pass.
    pub whole: Option<Amount>,
    /// The buffer that was created for them, until it is ready.
    pub new_buffer: Option<u32>,
}

impl Plan {
    /// Makes as many of the moves out of `page` as the pass admits.
    pub fn execute(&mut self, page: Option<u32>, scope: &mut Scope<impl Surroundings>) -> Progress {
        self.new_buffer.take_if(|buffer| scope.heap.is_ready(*buffer));
        if self.new_buffer.is_some() || self.whole.is_some_and(|all| !scope.pass.admits(all)) {
            return Progress::Paused;
        }
        scope.heap.expect_moves(scope.pass.pace.moves.min(self.moves.len() as u64) as usize);
        while let Some(&planned) = self.moves.last() {
            if let Some(block) = planned.unchanged_block(scope.layout, page)
                && scope.pass.obstacle(block).is_none()
            {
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
