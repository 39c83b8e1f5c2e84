//! A flight over terrain whose meshes live in a heap. Lengths are in chunks, and the flight
//! follows the z axis.

mod camera;
mod mesh;
mod renderer;
mod screen;
mod streaming;
mod terrain;
mod tour;

use anyhow::Result;
use camera::Camera;
use renderer::Renderer;
pub use screen::Screen;
use streaming::World;
pub use tour::TourStage;
use wgpu_heap::{
    DefragmentationDescriptor, DefragmentationStrategy, Fence, Heap, HeapDescriptor, Move, Pool,
};

/// A slow frame slows the flight down, so that it does not have ever more to load.
pub const LONGEST_FRAME_SECONDS: f32 = 0.25;

/// What a visitor can change.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub flying: bool,
    pub view_distance: f32,
    pub defragment: bool,
    pub defragmentation: DefragmentationDescriptor,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            flying: true,
            view_distance: 13.0,
            defragment: false,
            // Far lower than a real program's limit, so that there is time to watch.
            defragmentation: DefragmentationDescriptor {
                max_bytes_to_move: 32 << 10,
                ..Default::default()
            },
        }
    }
}

pub struct Scene {
    screen: Screen,
    renderer: Renderer,
    camera: Camera,
    world: World,
    heap: Heap,
    /// The fence of the latest frame.
    latest: Option<Fence>,
    /// The fence of the frame before that, which the next one waits for.
    awaited: Option<Fence>,
    /// The fence of the open pass, while a whole defragmentation runs.
    pass: Option<Fence>,
    wants_process: bool,
}

impl Scene {
    pub fn new(screen: Screen) -> Result<Self> {
        let Screen { adapter, device, queue, .. } = &screen;
        let mut heap = Heap::new(adapter, device, queue, &HeapDescriptor::default());
        Ok(Self {
            renderer: Renderer::new(&screen),
            camera: Camera::default(),
            world: World::new(&mut heap)?,
            heap,
            screen,
            latest: None,
            awaited: None,
            pass: None,
            wants_process: false,
        })
    }

    /// Advances by `seconds`, and draws at `size` pixels. Returns what defragmentation moved.
    pub fn frame(
        &mut self,
        settings: &Settings,
        seconds: f32,
        size: (u32, u32),
    ) -> Result<Vec<Move>> {
        if settings.flying {
            self.camera.fly(seconds.min(LONGEST_FRAME_SECONDS));
        }
        self.camera.view_distance = settings.view_distance;
        self.world.stream(&mut self.heap, &self.camera)?;
        if let Some(target) = self.screen.acquire(size)? {
            let commands = self.renderer.record(
                &self.screen,
                &target,
                &self.camera,
                &self.heap,
                &self.world,
            )?;
            let fence = self.heap.submit([commands]);
            self.awaited = self.latest.replace(fence);
            self.screen.queue.present(target.texture);
        }
        self.end_frame(settings)
    }

    /// The draw list follows its meshes, so nothing has to be patched after a move.
    fn end_frame(&mut self, settings: &Settings) -> Result<Vec<Move>> {
        if self.pass.is_none() && std::mem::take(&mut self.wants_process) {
            self.heap.begin_defragmentation(&DefragmentationDescriptor {
                strategy: DefragmentationStrategy::Full,
                ..settings.defragmentation
            })?;
            return self.begin_pass();
        }
        // A browser cannot wait for a pass, so it stays open across frames until its fence is done.
        if self.pass.take_if(|fence| fence.is_complete()).is_some()
            && !self.heap.end_defragmentation_pass()?
        {
            return self.begin_pass();
        }
        if settings.defragment && self.pass.is_none() {
            return Ok(self.heap.defragment(&settings.defragmentation)?.moves);
        }
        self.heap.end_frame();
        Ok(Vec::new())
    }

    fn begin_pass(&mut self) -> Result<Vec<Move>> {
        let pass = self.heap.begin_defragmentation_pass()?;
        self.pass = Some(pass.fence());
        Ok(pass.moves().to_vec())
    }

    /// Has the next frames run a `Full` defragmentation to its end, however little is wasted.
    pub fn compact(&mut self) {
        self.wants_process = true;
    }

    pub fn is_compacting(&self) -> bool {
        self.wants_process || self.pass.is_some()
    }

    /// Whether the GPU is at most one frame behind. A browser lets frames queue up without limit.
    pub fn is_ready(&self) -> bool {
        self.awaited.as_ref().is_none_or(Fence::is_complete)
    }

    pub fn tour_stage(&self) -> TourStage {
        TourStage::at(self.camera.travelled)
    }

    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// The pools, in the order of a snapshot.
    pub fn pools(&self) -> Vec<Pool> {
        self.world.list.pools()
    }
}
