//! The state of the defragmentation that a caller runs pass by pass.

use crate::{DefragmentationDescriptor, DefragmentationReport, Error, Result};

#[derive(Default)]
pub(super) struct Process {
    pub stage: Stage,
    pub descriptor: DefragmentationDescriptor,
    /// What the running process has done so far, or else what the last one did.
    pub report: Option<DefragmentationReport>,
    /// The bytes of the pages that it has destroyed.
    pub destroyed_bytes: u64,
    /// The bytes of the pages that the planner had created before it began.
    pub created_earlier: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Idle,
    BetweenPasses,
    InPass,
}

impl Process {
    pub fn is_running(&self) -> bool {
        self.stage != Stage::Idle
    }

    /// Refuses a call that belongs to another stage, and says what has to come first.
    pub fn expect(&self, stage: Stage) -> Result<()> {
        let reason = match (self.stage, stage) {
            (actual, expected) if actual == expected => return Ok(()),
            (_, Stage::Idle) => return Err(Error::DefragmentationInProgress),
            (Stage::Idle, _) => "no defragmentation is running; call begin_defragmentation first",
            (Stage::InPass, _) => "a pass is open; call end_defragmentation_pass first",
            (Stage::BetweenPasses, _) => "no pass is open; call begin_defragmentation_pass first",
        };
        Err(Error::OutOfOrder { reason })
    }
}
