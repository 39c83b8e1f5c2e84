//! Tests of opening snapshot files. Each starts on a page that has just loaded.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::driver::Driver;

/// Inside the first line of a map, below its heading.
const FIRST_LINE: u32 = 27;

fn snapshot(label: &str, pages: &[Value]) -> String {
    json!({ "version": 1, "pools": [{ "label": label, "pages": pages }] }).to_string()
}

/// Each allocation is an offset, a size and a tag.
fn page_of(size: u64, allocations: impl IntoIterator<Item = [u64; 3]>) -> Value {
    let describe = |[offset, size, tag]: [u64; 3]| json!({ "offset": offset, "size": size, "tag": tag, "pinned": false, "volatile": false });
    let allocations: Vec<_> = allocations.into_iter().map(describe).collect();
    json!({ "number": 1, "size": size, "dedicated": false, "allocations": allocations, "pending": [] })
}

fn drop_file(page: &Driver, name: &str, contents: &str) -> Result<()> {
    let script = "
        const [name, contents] = arguments[0], dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([contents], name));
        document.body.dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true }));";
    page.run(script, json!([name, contents])).map(drop)
}

fn expect_text(page: &Driver, id: &str, part: &str) -> Result<()> {
    page.wait(&format!("$('{id}').checkVisibility()"))?;
    let text = page.text(id)?;
    ensure!(text.contains(part), "#{id} says {text:?}, without {part:?}");
    Ok(())
}

/// The file that the page saves is the library's own JSON.
pub fn saved(page: &Driver, folder: &Path) -> Result<()> {
    let file = folder.join("snapshot.json");
    let downloads = json!({ "behavior": "allow", "downloadPath": folder });
    page.devtools("Browser.setDownloadBehavior", downloads)?;
    page.wait("frames() > 0 && ($('hold').click(), true)")?;
    page.click("#save")?;
    let start = page.wait("frames()")?;
    while !file.metadata().is_ok_and(|file| file.len() > 0) {
        let frames = page.wait("frames()")?;
        page.wait(&format!("frames() > {frames}"))?;
        ensure!(frames.as_u64() < start.as_u64().map(|start| start + 2000), "no file was saved");
    }
    let live = page.text("live-bytes")?;
    page.pick_file("#file", &file)?;
    expect_text(page, "file-totals", &format!("{live} of"))?;
    page.click("#close")?;
    let frames = page.wait("frames()")?;
    page.wait(&format!("$('scene').checkVisibility() && frames() > {frames}"))?;
    Ok(fs::remove_file(file)?)
}

pub fn large(page: &Driver, folder: &Path) -> Result<()> {
    const SIZE: u64 = 640;
    // No tag survives a trip through a JavaScript number.
    let tag = |index| u64::MAX - 2 * index;
    let full_page = page_of(10_000 * SIZE, (0..10_000).map(|at| [at * SIZE, SIZE, tag(at)]));
    let file = folder.join("large.json");
    fs::write(&file, snapshot("meshes", &vec![full_page; 10]))?;
    page.pick_file("#file", &file)?;
    expect_text(page, "file-totals", "100000 allocations")?;
    let picture = page.screenshot("#file-map")?;
    let painted = picture.iter().filter(|[_, green, _]| *green > 128).count();
    ensure!(painted > picture.len() / 4, "only {painted} pixels of the map are painted");

    let count_paints = "
        const context = $('file-map').getContext('2d'), paint = context.putImageData;
        window.paints = 0;
        context.putImageData = (...all) => (window.paints++, paint.apply(context, all));";
    page.run(count_paints, Value::Null)?;
    let offset_at = |x| -> Result<u64> {
        page.run("$('details').textContent = ''", Value::Null)?;
        page.point_at("file-map", x, FIRST_LINE)?;
        let offset = page.wait(r"$('details').textContent.match(/offset (\d+)/)?.[1]")?;
        let offset: u64 = offset.as_str().unwrap_or_default().parse()?;
        expect_text(page, "details", &format!("tag {}\n", tag(offset / SIZE)))?;
        Ok(offset)
    };
    let (near, far) = (offset_at(20)?, offset_at(400)?);
    ensure!(near < far, "offsets {near} and {far} do not rise from left to right");
    ensure!(page.run("return window.paints", Value::Null)? == 0, "hovering repainted the map");

    let zoom = "
        $('zoom').value = 4;
        $('zoom').dispatchEvent(new Event('input'));
        $('file-viewport').scrollTop = 0;";
    page.run(zoom, Value::Null)?;
    let zoomed = offset_at(401)?;
    ensure!((far / 17..far / 15).contains(&zoomed), "a zoom of 16 turned {far} into {zoomed}");
    Ok(())
}

pub fn markup(page: &Driver) -> Result<()> {
    const MARKUP: &str = "<img id=injected src=x><b>&amp;";
    let contents = snapshot(MARKUP, &[page_of(4096, [[0, 2048, 7]])]);
    drop_file(page, MARKUP, &format!("\u{feff}{contents}\r\n"))?;
    expect_text(page, "file-name", MARKUP)?;
    page.point_at("file-map", 5, FIRST_LINE)?;
    expect_text(page, "details", MARKUP)?;
    drop_file(page, MARKUP, "")?;
    expect_text(page, "message", MARKUP)?;
    ensure!(page.run("return $('injected')", Value::Null)?.is_null(), "a label became an element");
    Ok(())
}

pub fn bad(page: &Driver, folder: &Path) -> Result<()> {
    let refused = |reason| {
        expect_text(page, "message", reason)?;
        page.click("#message")
    };
    let files = [
        ("a picture".to_owned(), "not JSON"),
        (r#"{ "name": "a package" }"#.to_owned(), "not a wgpu-heap snapshot"),
        (r#"{ "version": 2, "heaps": [] }"#.to_owned(), "a newer format, version 2"),
        (snapshot("", &[page_of(64, [[0, 32, 0], [16, 32, 0]])]), "overlaps"),
    ];
    for (contents, reason) in files {
        drop_file(page, "bad.json", &contents)?;
        refused(reason)?;
    }
    let oversized = folder.join("oversized.json");
    File::create(&oversized)?.set_len(65 << 20)?;
    page.pick_file("#file", &oversized)?;
    refused("too large: 65.0 MiB")?;
    let frames = page.wait("frames()")?;
    page.wait(&format!("$('inspector').hidden && frames() > {frames}")).map(drop)
}
