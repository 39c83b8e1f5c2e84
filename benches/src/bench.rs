//! The settings, devices and inputs of one run.

use crate::allocators::Vulkan;
use crate::device::Gpu;
use crate::traces::Inputs;

/// What every row works with.
pub struct Bench {
    pub seed: u64,
    pub rounds: usize,
    pub smoke: bool,
    pub gpus: Vec<Gpu>,
    /// The device of VMA and gpu-allocator, if this machine has Vulkan.
    pub vulkan: Option<Vulkan>,
    pub inputs: Inputs,
}

impl Bench {
    /// `full`, or `tiny` in a smoke run.
    pub fn scaled<T>(&self, full: T, tiny: T) -> T {
        if self.smoke { tiny } else { full }
    }

    /// Every call gives the same sequence, so that contenders get the same work.
    pub fn random(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed)
    }
}
