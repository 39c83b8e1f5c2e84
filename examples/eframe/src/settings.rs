//! What the controls set, and what `--check` sets in their place.

#[derive(Clone, Copy)]
pub struct Settings {
    /// The share of cells that should have a flower.
    pub density: f32,
    pub stream: bool,
    pub defragment: bool,
}
