//! A headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader, Cursor};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::setup::Browser;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    WebGpu,
    WebGl2,
}

/// How long a condition may take. It only turns a hang into a failure.
const PATIENCE_MILLISECONDS: u32 = 600_000;

/// What scripts can use.
const PRELUDE: &str = "
    const $ = (id) => document.getElementById(id);
    const bytes = (name) => Number($(name + '-bytes').value);
    const frames = () => Number($('scene').dataset.frames ?? 0);";

pub struct Driver {
    http: ureq::Agent,
    /// The session's address.
    session: String,
    process: Child,
}

/// Pixels, row by row.
pub type Picture = Vec<[u8; 3]>;

impl Driver {
    /// For [`Backend::WebGl2`], the browser is one without WebGPU.
    pub fn start(browser: &Browser, backend: Backend) -> Result<Self> {
        let process = Command::new(&browser.driver).arg("--port=0").stdout(Stdio::piped()).spawn();
        let process =
            process.with_context(|| format!("cannot run {}", browser.driver.display()))?;
        let http = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
        let mut driver = Self { http: http.into(), session: String::new(), process };
        let mut lines = BufReader::new(driver.process.stdout.take().context("no pipe")?).lines();
        let port = lines.by_ref().map_while(Result::ok).find_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok()
        });
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(drop));
        driver.session = format!("http://127.0.0.1:{}/session", port.context("no driver started")?);
        let flags = [&browser.flags[..], &["--window-size=1000,760"]].concat();
        let capabilities = json!({
            "goog:chromeOptions": { "binary": browser.program, "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
            "timeouts": { "script": PATIENCE_MILLISECONDS },
        });
        let session =
            driver.post("", json!({ "capabilities": { "alwaysMatch": capabilities } }))?;
        driver.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        if backend == Backend::WebGl2 {
            let script = json!({ "source": "delete Navigator.prototype.gpu" });
            driver.devtools("Page.addScriptToEvaluateOnNewDocument", script)?;
        }
        Ok(driver)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        reply(self.http.post(format!("{}{path}", self.session)).send_json(body)?)
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    /// Loads a page, and waits until it has opened a device.
    pub fn visit(&self, address: &str) -> Result<()> {
        self.post("/url", json!({ "url": address }))?;
        self.wait("$('backend').textContent.startsWith('Web')").map(drop)
    }

    /// Runs the body of a function, which gets `argument` as `arguments[0]`.
    pub fn run(&self, script: &str, argument: Value) -> Result<Value> {
        self.post(
            "/execute/sync",
            json!({ "script": format!("{PRELUDE}{script}"), "args": [argument] }),
        )
    }

    /// Evaluates `condition` after each frame until it is truthy, and returns its value.
    pub fn wait(&self, condition: &str) -> Result<Value> {
        let script = format!(
            "return (async () => {{
                while ($('failure').hidden) {{
                    const value = {condition};
                    if (value) return value;
                    await new Promise(requestAnimationFrame);
                }}
                throw new Error($('failure').textContent);
            }})()"
        );
        self.run(&script, Value::Null).with_context(|| format!("while waiting for {condition}"))
    }

    /// The text of an element, once it has some.
    pub fn text(&self, id: &str) -> Result<String> {
        Ok(serde_json::from_value(self.wait(&format!("$('{id}').textContent"))?)?)
    }

    fn element(&self, selector: &str) -> Result<String> {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }))?;
        let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str().context("no element")?;
        Ok(format!("/element/{id}"))
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.post(&(self.element(selector)? + "/click"), json!({})).map(drop)
    }

    pub fn pick_file(&self, selector: &str, file: &Path) -> Result<()> {
        self.post(&(self.element(selector)? + "/value"), json!({ "text": file })).map(drop)
    }

    /// Moves the mouse to a point of an element, counted from its upper left corner.
    pub fn point_at(&self, id: &str, x: u32, y: u32) -> Result<()> {
        let corner = self.wait(&format!("$('{id}').getBoundingClientRect().toJSON()"))?;
        let [x, y] = [("x", x), ("y", y)]
            .map(|(axis, offset)| corner[axis].as_f64().unwrap_or_default().ceil() as u32 + offset);
        let actions = [json!({ "type": "pointerMove", "x": x, "y": y })];
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
        self.post("/actions", json!({ "actions": [mouse] })).map(drop)
    }

    /// What the browser shows where an element is.
    pub fn screenshot(&self, selector: &str) -> Result<Picture> {
        let address = format!("{}{}/screenshot", self.session, self.element(selector)?);
        let encoded = reply(self.http.get(address).call()?)?;
        let file = BASE64_STANDARD.decode(encoded.as_str().context("no screenshot")?)?;
        let mut reader = png::Decoder::new(Cursor::new(file)).read_info()?;
        let mut samples = vec![0; reader.output_buffer_size().context("a huge screenshot")?];
        let channels = reader.next_frame(&mut samples)?.color_type.samples();
        let pixels =
            samples.chunks_exact(channels).filter_map(|pixel| pixel.first_chunk().copied());
        Ok(pixels.collect())
    }

    /// Fails on any error or warning since the last call. Chromium logs those of WebGPU and of GL
    /// as warnings.
    pub fn expect_clean_console(&self) -> Result<()> {
        let entries = self.post("/se/log", json!({ "type": "browser" }))?;
        let messages = entries.as_array().context("no console log")?.iter();
        let faults: Vec<_> = messages.filter_map(|entry| entry["message"].as_str()).collect();
        ensure!(faults.is_empty(), "the console has:\n{}", faults.join("\n"));
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Ending the session closes the browser, which would outlive its driver.
        _ = self.http.delete(&self.session).call();
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn reply(mut response: ureq::http::Response<ureq::Body>) -> Result<Value> {
    let value = response.body_mut().read_json::<Value>()?["value"].take();
    ensure!(response.status().is_success(), "WebDriver says: {}", value["message"]);
    Ok(value)
}
