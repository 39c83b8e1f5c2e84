//! Opening a snapshot file, dropped or picked, and saving one.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::Result;
use js_sys::{Array, Uint8Array};
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{Blob, DragEvent, Event, File, FileList, HtmlInputElement, KeyboardEvent, Url};
use wgpu_heap::Snapshot;

use super::dom;
use super::map_view::{MapView, describe_pools};
use crate::map::{Map, file};

#[derive(Clone)]
pub struct Inspector {
    view: Rc<RefCell<MapView>>,
    /// How many files have been chosen. Only the last may be shown, whichever is read first.
    requests: Rc<Cell<u64>>,
}

impl Inspector {
    pub fn install() -> Self {
        let inspector = Self { view: MapView::install("file", 6.0), requests: Rc::default() };
        let on = |target: &web_sys::EventTarget, event, handler: fn(&Self, Event)| {
            let inspector = inspector.clone();
            dom::listen(target, event, move |event| handler(&inspector, event));
        };
        let window = dom::window();
        on(&window, "dragover", |_, event| event.prevent_default());
        on(&window, "drop", |inspector, event| {
            event.prevent_default();
            let transfer = DragEvent::from(wasm_bindgen::JsValue::from(event)).data_transfer();
            inspector.open(transfer.and_then(|transfer| transfer.files()));
        });
        on(&dom::html("file"), "change", |inspector, _| {
            let picker: HtmlInputElement = dom::element("file");
            inspector.open(picker.files());
            // Otherwise picking the same file again would be no change.
            picker.set_value("");
        });
        on(&dom::html("close"), "click", |inspector, _| inspector.show(None));
        on(&dom::html("message"), "click", |_, _| dom::announce("message", ""));
        on(&dom::html("zoom"), "input", |inspector, _| inspector.arrange());
        on(&window, "resize", |inspector, _| inspector.arrange());
        on(&dom::html("file-viewport"), "scroll", |inspector, _| inspector.draw());
        let closing = inspector.clone();
        dom::listen(&window, "keydown", move |event: KeyboardEvent| {
            if event.key() == "Escape" {
                closing.show(None);
            }
        });
        inspector
    }

    pub fn is_open(&self) -> bool {
        self.view.borrow().map.is_some()
    }

    fn open(&self, files: Option<FileList>) {
        let Some(file) = files.and_then(|files| files.get(0)) else { return };
        self.requests.update(|requests| requests + 1);
        let (inspector, request) = (self.clone(), self.requests.get());
        spawn_local(async move {
            let snapshot = read(&file).await;
            match snapshot {
                _ if inspector.requests.get() != request => {}
                Ok(snapshot) => {
                    dom::set_text("file-name", &file.name());
                    dom::set_text("file-totals", &describe_pools(&snapshot.pools));
                    inspector.show(Some(snapshot));
                }
                Err(error) => {
                    dom::announce("message", &format!("Cannot show {}: {error:#}.", file.name()));
                }
            }
        });
    }

    /// Shows a snapshot in place of the live scene, or goes back to that.
    fn show(&self, snapshot: Option<Snapshot>) {
        dom::announce("message", "");
        dom::html("live").set_hidden(snapshot.is_some());
        dom::html("inspector").set_hidden(snapshot.is_none());
        dom::element::<HtmlInputElement>("zoom").set_value("0");
        self.view.borrow_mut().map = snapshot.map(Map::new);
        self.view.borrow_mut().forget_pointer();
        self.view.borrow_mut().arrange(0);
        dom::html("file-viewport").set_scroll_top(0);
        self.draw();
    }

    fn arrange(&self) {
        let zoom = dom::element::<HtmlInputElement>("zoom").value_as_number() as u32;
        self.view.borrow_mut().arrange(zoom);
        self.draw();
    }

    fn draw(&self) {
        report("draw the map", self.view.borrow().draw());
    }
}

async fn read(file: &File) -> Result<Snapshot> {
    file::check_size(file.size() as u64)?;
    let contents = JsFuture::from(file.array_buffer()).await.map_err(dom::thrown)?;
    file::parse(&Uint8Array::new(&contents).to_vec())
}

/// Points the link `#save` at `snapshot`, just before the browser follows it.
pub fn save(snapshot: &Snapshot) {
    let offer = || {
        let json = Array::of1(&serde_json::to_string(snapshot)?.into());
        let blob = Blob::new_with_str_sequence(&json).map_err(dom::thrown)?;
        let earlier = dom::html("save").get_attribute("href").unwrap_or_default();
        Url::revoke_object_url(&earlier).map_err(dom::thrown)?;
        let address = Url::create_object_url_with_blob(&blob).map_err(dom::thrown)?;
        dom::set_attribute("save", "href", address);
        Ok(())
    };
    report("save a snapshot", offer());
}

fn report(action: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        dom::announce("message", &format!("Cannot {action}: {error:#}."));
    }
}
