//! `cargo xtask test-web`: the device tests in headless Chromium, on WebGPU and on WebGL2.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup::{self, WASM};

/// How long the whole suite may take, which only a hang should reach.
const TIMEOUT_SECONDS: &str = "1200";

/// Runs the tests whose names contain `filter`, or all of them.
pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    setup::wasm(shell)?;
    let browser = setup::browser(shell)?;
    let capabilities = serde_json::json!({
        "goog:chromeOptions": { "binary": browser.program, "args": browser.flags },
    });
    let settings = shell.current_dir().join("target/webdriver.json");
    shell.write_file(&settings, capabilities.to_string())?;
    Ok(cmd!(shell, "cargo test --target {WASM} --test device --test layout -- {filter...}")
        .env("CHROMEDRIVER", browser.driver)
        .env("WASM_BINDGEN_TEST_WEBDRIVER_JSON", settings)
        .env("WASM_BINDGEN_TEST_TIMEOUT", TIMEOUT_SECONDS)
        .run()?)
}
