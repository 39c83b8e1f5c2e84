//! The sizes at which moves and uploads are measured.

use crate::bench::Bench;
use crate::device::{Backend, Gpu};
use crate::report::Target;
use crate::sizes::{KIB, MIB};

/// No size and no back end may be slower than this, against the best peer.
pub const NEVER_SLOWER: Target = Target::AtLeast(0.95);

/// Items of one size, on one back end.
#[derive(Clone, Copy)]
pub struct Batch {
    pub size: u64,
    pub count: usize,
    backend: Backend,
}

impl Batch {
    /// 10,000 items of each size, or as many as fit in 40 MiB.
    pub fn all(bench: &Bench, gpu: &Gpu) -> [Self; 6] {
        let (most_items, most_bytes) = bench.scaled((10_000, 40 * MIB), (200, 2 * MIB));
        [64, 256, KIB, 4 * KIB, 64 * KIB, MIB].map(|size| {
            let count = (most_bytes / size).min(most_items) as usize;
            Self { size, count, backend: gpu.backend }
        })
    }

    pub fn label(self, what: &str) -> String {
        format!("{}, {what} of {:.0}", self.backend, bytesize::ByteSize(self.size))
    }

    /// Small items on Vulkan are where batching has to pay.
    pub fn must_gain(self) -> bool {
        self.backend == Backend::Vulkan && self.size <= 256
    }

    pub fn target(self, gain: f64) -> Target {
        if self.must_gain() { Target::AtLeast(gain) } else { NEVER_SLOWER }
    }
}
