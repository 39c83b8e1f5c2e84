//! Deciding when working memory has gone unused for long enough to be released.

/// Staging, scratch and arena memory is released after this many frames without use.
const IDLE_FRAMES: u64 = 64;

/// The last frame in which something was used. `None` stands for the frame in progress.
#[derive(Default)]
pub(super) struct LastUse(Option<u64>);

impl LastUse {
    #[inline]
    pub fn set_to_now(&mut self) {
        self.0 = None;
    }

    /// Notes that `frame` has ended, and returns whether the last use is long past.
    pub fn is_idle_after(&mut self, frame: u64) -> bool {
        frame - *self.0.get_or_insert(frame) >= IDLE_FRAMES
    }
}
