//! One step of a job: the pages to work on next.

use super::evacuation::Kind;
use crate::layout::{Layout, Role, Shape};

/// Pages by slot. It is empty if a page was tried and nothing came of it.
#[derive(Default)]
pub(super) struct Round {
    /// The pages to compact. They come first, since the others may need the room.
    pub compact: Vec<u32>,
    /// Compaction stops as soon as it has made a hole of this shape.
    pub hole: Option<Shape>,
    pub evacuate: Vec<(u32, Kind)>,
}

/// Closes the empty pages, since moving data into one would only keep it instead of another.
pub(super) fn close_empty_pages(layout: &mut Layout) {
    let empty = layout.empty_pages().filter(|(_, page)| page.role == Role::Open);
    for slot in empty.map(|(slot, _)| slot).collect::<Vec<_>>() {
        layout.set_role(slot, Role::Closed);
    }
}
