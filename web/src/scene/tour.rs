//! The opening tour, which works the defragmentation switch as a visitor would.

use super::terrain::PERIOD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TourStage {
    /// Large meshes arrive.
    Mountains,
    /// They have been freed, and their pages have not.
    Waste,
    /// Defragmentation is on.
    Recovery,
}

impl TourStage {
    pub(super) fn at(travelled: f32) -> Self {
        match travelled % PERIOD {
            ..9.0 => Self::Mountains,
            ..21.0 => Self::Waste,
            ..32.0 => Self::Recovery,
            _ => Self::Mountains,
        }
    }

    pub fn defragments(self) -> bool {
        self == Self::Recovery
    }
}
