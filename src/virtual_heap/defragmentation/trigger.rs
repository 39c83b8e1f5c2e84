//! When `defragment` should start a job in a pool. Sizes are in words.

use crate::virtual_heap::blocks::WORD;
use crate::virtual_heap::lifecycle::Ledger;
use crate::virtual_heap::pool::{PoolState, Tally};

/// A job that has had no step for this many frames gives back what it has reserved.
const PATIENCE_FRAMES: u64 = 16;
/// Growth within this many frames of a job shows that the job released what was still needed.
const REGRET_FRAMES: u64 = 32;
/// The shortest and longest rest between jobs in a pool whose use has not fallen.
const MIN_REST_FRAMES: u64 = 64;
const MAX_REST_FRAMES: u64 = 1 << 14;

#[derive(Clone, Default)]
pub(super) struct Trigger {
    /// The size of an allocation that was refused although the pool had that much unused.
    pub refused: Option<u32>,
    /// The most that was in use since the last job.
    peak: u64,
    /// The size of the last page that allocations added. Its free space is only room to grow.
    newest_page: u64,
    /// What had been allocated when the last frame ended, and how much each of the last two did.
    allocated: Tally,
    turnover: [u64; 2],
    last_job: Option<LastJob>,
    regret: Option<Regret>,
}

/// What a pool has learnt from jobs whose work it undid at once: its use swings.
#[derive(Clone, Copy)]
struct Regret {
    /// How long it rests between jobs. This grows with each one that is regretted.
    rest: u64,
    /// The lowest use at which one was. Only a fall below it is news.
    trough: u64,
}

impl Regret {
    const NONE: Self = Self { rest: MIN_REST_FRAMES, trough: u64::MAX };
}

#[derive(Clone, Copy)]
struct LastJob {
    frame: u64,
    used: u64,
    changes: u64,
    /// The capacity at which half of what it released is back.
    undone_at: u64,
    /// Whether the pool has grown to that since.
    grown: bool,
}

impl PoolState {
    /// For when a block of `size` is refused.
    pub fn note_refusal(&mut self, size: u32) {
        if self.unused_size() >= size.into() && self.defragmenter.trigger.refused.is_none() {
            self.defragmenter.trigger.refused = Some(size);
            // What is known about the outcome of a job is out of date.
            self.edited += 1;
        }
    }

    /// For the end of each frame, before its frees take effect.
    #[inline]
    pub fn note_frame(&mut self, frame: u64, manual: bool) {
        let defragmenter = &mut self.defragmenter;
        let used = self.space.used - defragmenter.planned_size;
        defragmenter.trigger.peak = defragmenter.trigger.peak.max(used);
        let earlier = std::mem::replace(&mut defragmenter.trigger.allocated, self.allocated);
        let [last, _] = defragmenter.trigger.turnover;
        defragmenter.trigger.turnover = [self.allocated.bytes_since(earlier) / WORD, last];
        if !manual && defragmenter.job.is_some_and(|job| frame - job.frame > PATIENCE_FRAMES) {
            self.abandon_job();
        }
    }

    /// For when allocations have made the pool add a page.
    pub fn note_growth(&mut self, size: u64, frame: u64) {
        let trigger = &mut self.defragmenter.trigger;
        trigger.peak = trigger.peak.max(self.space.used);
        trigger.newest_page = size;
        let undoes = |last: &&mut LastJob| !last.grown && self.space.capacity >= last.undone_at;
        if let Some(last) = trigger.last_job.as_mut().filter(undoes) {
            last.grown = true;
            let Regret { rest, trough } = trigger.regret.unwrap_or(Regret::NONE);
            trigger.regret = (frame - last.frame <= REGRET_FRAMES).then(|| Regret {
                rest: (4 * rest).min(MAX_REST_FRAMES),
                // One regret may be chance.
                trough: if rest == MIN_REST_FRAMES { trough } else { trough.min(last.used) },
            });
        }
    }

    pub(super) fn note_finished_job(&mut self, frame: u64, earlier_capacity: u64) {
        let (used, changes) = (self.space.used, self.changes());
        let undone_at = earlier_capacity.midpoint(self.space.capacity);
        let last_job = LastJob { frame, used, changes, undone_at, grown: false };
        let trigger = &mut self.defragmenter.trigger;
        let lasted = |last: LastJob| !last.grown && frame - last.frame > REGRET_FRAMES;
        let vindicated = trigger.last_job.is_some_and(lasted);
        *trigger = Trigger {
            peak: self.space.used,
            last_job: Some(last_job),
            regret: trigger.regret.filter(|_| !vindicated),
            allocated: trigger.allocated,
            turnover: trigger.turnover,
            ..Trigger::default()
        };
    }

    /// The free space that `defragment` leaves, so that the next frames need not grow the pool
    /// again: they allocate before their frees take effect. One busy frame alone is no habit.
    pub(super) fn working_room(&self) -> u64 {
        let [last, before] = self.defragmenter.trigger.turnover;
        2 * last.min(before)
    }

    pub(super) fn is_wasteful(&self) -> bool {
        let waste = self.space.capacity - self.space.used;
        waste.saturating_sub(self.working_room()) >= self.space.capacity / 4
    }

    /// Whether the pool's waste is worth the copying. Takes constant time.
    pub(super) fn is_worth_a_job(&self, ledger: &Ledger) -> bool {
        let trigger = &self.defragmenter.trigger;
        let (capacity, used) = (self.space.capacity, self.space.used);
        if trigger.refused.is_some() {
            return true;
        }
        let waste = capacity - used;
        // Room that was never needed yet is not waste: a growing pool is about to fill it.
        let fallen = trigger.peak.saturating_sub(used);
        let excess = fallen.max(waste.saturating_sub(trigger.newest_page));
        if used == 0 || !self.is_wasteful() || excess < capacity / 8 {
            return false;
        }
        trigger.last_job.is_none_or(|last| {
            let Regret { rest, trough } = trigger.regret.unwrap_or(Regret::NONE);
            let unloaded = fallen >= trigger.peak / 4 && used <= trough - trough / 4;
            let news = last.changes != self.changes() || self.has_awaited_headroom(ledger);
            news && (unloaded || ledger.frame - last.frame >= rest)
        })
    }
}
