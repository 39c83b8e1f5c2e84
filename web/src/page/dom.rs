//! The few DOM calls that the page needs. None of them parses markup.

use anyhow::anyhow;
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Event, EventTarget, HtmlElement, MessageChannel, UrlSearchParams, Window};

pub fn window() -> Window {
    web_sys::window().expect("a page has a window")
}

pub fn element<T: JsCast>(id: &str) -> T {
    let found = window().document().and_then(|document| document.get_element_by_id(id));
    found.and_then(|found| found.dyn_into().ok()).unwrap_or_else(|| panic!("the page lacks #{id}"))
}

pub fn html(id: &str) -> HtmlElement {
    element(id)
}

/// Leaves equal text alone, which spares a layout and keeps screen readers quiet.
pub fn set_text(id: &str, text: &str) {
    let element = html(id);
    if element.text_content().as_deref() != Some(text) {
        element.set_text_content(Some(text));
    }
}

pub fn set_attribute(id: &str, name: &str, value: impl ToString) {
    let set = element::<web_sys::Element>(id).set_attribute(name, &value.to_string());
    set.expect("the attribute's name is valid");
}

pub fn set_pixels(element: &HtmlElement, property: &str, pixels: f64) {
    let set = element.style().set_property(property, &format!("{pixels}px"));
    set.expect("an element's own style can be changed");
}

/// Shows `text` in an element, or hides the element if `text` is empty.
pub fn announce(id: &str, text: &str) {
    set_text(id, text);
    html(id).set_hidden(text.is_empty());
}

/// Calls `handler` for as long as the page lives.
pub fn listen<E: JsCast>(target: &EventTarget, event: &str, mut handler: impl FnMut(E) + 'static) {
    let closure =
        Closure::<dyn FnMut(Event)>::new(move |event: Event| handler(event.unchecked_into()));
    let added =
        target.add_event_listener_with_callback(event, closure.into_js_value().unchecked_ref());
    added.expect("the listener is a function");
}

/// A parameter in the page's address.
pub fn parameter(name: &str) -> Option<String> {
    UrlSearchParams::new_with_str(&window().location().search().ok()?).ok()?.get(name)
}

pub fn seconds() -> f64 {
    window().performance().expect("a window has a clock").now() / 1000.0
}

pub async fn next_frame() {
    let frame = Promise::new(&mut |resolve, _| _ = window().request_animation_frame(&resolve));
    _ = JsFuture::from(frame).await;
}

/// Returns to the event loop once. Unlike a chain of timers, a message is never delayed.
pub async fn next_task() {
    let channel = MessageChannel::new().expect("a window has channels");
    let message = Promise::new(&mut |resolve, _| channel.port1().set_onmessage(Some(&resolve)));
    _ = channel.port2().post_message(&JsValue::NULL);
    _ = JsFuture::from(message).await;
    channel.port1().close();
}

/// For `map_err`: a thrown value is no `Error`.
pub fn thrown(value: JsValue) -> anyhow::Error {
    anyhow!("{}", js_sys::Error::from(value).message())
}
