//! The messages of Vulkan's validation layer, and wgpu's own warnings, which arrive through `log`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, bail, ensure};
use log::{Level, LevelFilter, Log, Metadata, Record};
use support::headless::Gpu;
use wgpu_heap::wgpu;

/// Layers older than WGSL's entry in SPIR-V say this of any shader with debug information.
const FALSE_ALARM: &str = "Invalid source language operand";

struct Listener {
    /// The layer has said that its synchronisation checks are on.
    confirmed: AtomicBool,
    complaints: Mutex<Vec<String>>,
}

static LISTENER: Listener =
    Listener { confirmed: AtomicBool::new(false), complaints: Mutex::new(Vec::new()) };

impl Log for Listener {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let message = record.args().to_string();
        let lowercase = message.to_lowercase();
        if ["validation", "enable", "synchronization"].iter().all(|word| lowercase.contains(word)) {
            self.confirmed.store(true, Ordering::Relaxed);
        }
        // wgpu follows each message of the layer with indented ones that list its objects.
        let is_news = !message.contains(FALSE_ALARM) && !message.starts_with('\t');
        if record.level() <= Level::Warn && is_news {
            self.complaints.lock().unwrap().push(message);
        }
    }

    fn flush(&self) {}
}

/// Opens a device. On Vulkan, fails unless the layer's own report of its settings comes through.
pub fn open() -> Result<Gpu> {
    log::set_logger(&LISTENER).map_err(|error| anyhow!("{error}"))?;
    log::set_max_level(LevelFilter::Debug);
    let gpu = pollster::block_on(Gpu::open()).map_err(|error| anyhow!("{error}"))?;
    log::set_max_level(LevelFilter::Warn);
    // What wgpu says of the drivers that it finds is no fault of the heap.
    LISTENER.complaints.lock().unwrap().clear();
    ensure!(
        gpu.adapter.get_info().backend != wgpu::Backend::Vulkan
            || LISTENER.confirmed.load(Ordering::Relaxed),
        "the validation layer has not reported its synchronisation checks; install it, and set \
         WGPU_VALIDATION=1 and WGPU_DEBUG=1, as `cargo xtask soak` does"
    );
    Ok(gpu)
}

pub fn check() -> Result<()> {
    match &LISTENER.complaints.lock().unwrap()[..] {
        [] => Ok(()),
        complaints => bail!("{}", complaints.join("\n")),
    }
}
