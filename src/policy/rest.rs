//! Leaving a pool alone after a job that gained nothing, until another could do better.

use crate::layout::Usage;

/// Lesser changes to the pool or the budget end a rest after this many frames.
const REST_FRAMES: u64 = 32;

#[derive(Clone, Default)]
pub(crate) struct Rest(Option<Failure>);

/// The state of things when a job ended in vain.
#[derive(Clone, Copy)]
struct Failure {
    usage: Usage,
    /// The least room that the budget had in any of its passes.
    headroom: u64,
    frame: u64,
    /// Whether it tried everything, at any cost.
    was_urgent: bool,
}

impl Rest {
    pub fn begin(&mut self, usage: Usage, headroom: u64, frame: u64, was_urgent: bool) {
        self.0 = Some(Failure { usage, headroom, frame, was_urgent });
    }

    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Whether a job would fail like the last one. `is_urgent` says that it would try everything.
    pub fn is_resting(&self, usage: Usage, headroom: u64, frame: u64, is_urgent: bool) -> bool {
        self.0.is_some_and(|then| {
            let has_room = usage.unused() > then.usage.unused() + usage.capacity / 32;
            let has_headroom = headroom / 2 > then.headroom;
            let has_changed = usage.changes != then.usage.changes || headroom > then.headroom;
            let is_due = has_changed && frame - then.frame >= REST_FRAMES;
            let is_unpinned = is_urgent && usage.edits != then.usage.edits;
            (then.was_urgent || !is_urgent) && !(has_room || has_headroom || is_due || is_unpinned)
        })
    }
}
