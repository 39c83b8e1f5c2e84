//! Signs of life on stderr. They are plain lines, so that they also show in a log.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Progress {
    started: Instant,
    shown: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { started: Instant::now(), shown: Instant::now() }
    }

    /// Prints `state` if nothing was printed for a while, so a short run prints nothing.
    pub fn show(&mut self, state: Arguments) {
        if self.shown.elapsed() >= INTERVAL {
            eprintln!("{:>4} s  {state}", self.started.elapsed().as_secs());
            self.shown = Instant::now();
        }
    }
}
