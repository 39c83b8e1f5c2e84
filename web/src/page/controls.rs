//! The controls, and the tour that works them until a visitor does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::Result;
use web_sys::{Event, HtmlInputElement, HtmlSelectElement};
use wgpu_heap::{DefragmentationDescriptor, DefragmentationStrategy};

use super::dom;
use crate::scene::{Scene, Settings, TourStage};

pub struct Controls {
    touring: Rc<Cell<bool>>,
}

impl Controls {
    pub fn install(scene: &Rc<RefCell<Scene>>) -> Self {
        let touring = Rc::new(Cell::new(true));
        for (id, event) in [("controls", "input"), ("compact", "click")] {
            let touring = Rc::clone(&touring);
            dom::listen(&dom::html(id), event, move |_: Event| touring.set(false));
        }
        let scene = Rc::clone(scene);
        dom::listen(&dom::html("compact"), "click", move |_: Event| scene.borrow_mut().compact());
        Self { touring }
    }

    /// The settings for the next frame. It also brings the caption up to date.
    pub fn read(&self, scene: &Scene) -> Result<Settings> {
        let input = dom::element::<HtmlInputElement>;
        let choice = |id| dom::element::<HtmlSelectElement>(id).value();
        let stage = self.touring.get().then(|| scene.tour_stage());
        if let Some(stage) = stage {
            input("defragment").set_checked(stage.defragments());
        }
        let settings = Settings {
            flying: !input("hold").checked(),
            view_distance: input("distance").value_as_number() as f32,
            defragment: input("defragment").checked(),
            defragmentation: DefragmentationDescriptor {
                strategy: match choice("strategy").as_str() {
                    "fast" => DefragmentationStrategy::Fast,
                    "full" => DefragmentationStrategy::Full,
                    _ => DefragmentationStrategy::Balanced,
                },
                max_bytes_to_move: choice("limit").parse()?,
                ..Default::default()
            },
        };
        dom::set_text("distance-value", &settings.view_distance.to_string());
        show_caption(stage, settings.defragment, scene.is_compacting());
        Ok(settings)
    }
}

fn show_caption(stage: Option<TourStage>, defragment: bool, compacting: bool) {
    let (state, text) = match (stage, defragment) {
        _ if compacting => ("on", "A full defragmentation runs to its end, pass by pass."),
        (Some(TourStage::Mountains), _) => {
            ("off", "Mountains take large meshes, so the heap adds pages.")
        }
        (Some(TourStage::Waste), _) => {
            ("off", "The mountains are being freed, but a few small meshes keep their pages alive.")
        }
        (_, true) => {
            ("on", "When enough is wasted, meshes move and pages go back. The picture is the same.")
        }
        (_, false) => ("off", "A page is destroyed only when its last mesh happens to be freed."),
    };
    dom::set_attribute("caption", "data-state", state);
    dom::set_text("caption-title", &format!("Defragmentation {state}"));
    dom::set_text("caption-text", text);
    dom::html("tour").set_hidden(stage.is_none());
}
