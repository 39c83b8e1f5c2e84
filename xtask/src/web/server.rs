//! Serving one folder on loopback.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tiny_http::{Header, Request, Response};

/// Serves until it is dropped.
pub struct Server {
    pub address: String,
    http: Arc<tiny_http::Server>,
}

impl Server {
    pub fn start(folder: PathBuf, port: u16) -> Result<Self> {
        let http = tiny_http::Server::http((Ipv4Addr::LOCALHOST, port))
            .map(Arc::new)
            .map_err(|error| anyhow!("cannot serve on port {port}: {error}; try --port 0"))?;
        let server = Self { address: format!("http://{}/", http.server_addr()), http };
        let http = Arc::clone(&server.http);
        std::thread::spawn(move || http.incoming_requests().for_each(|it| answer(it, &folder)));
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.http.unblock();
    }
}

fn answer(request: Request, folder: &Path) {
    let name = request.url().split('?').next().unwrap_or_default().trim_start_matches('/');
    let name = if name.is_empty() { "index.html" } else { name };
    // The name is only compared, and never joined to a path, so no request leaves the folder.
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    let file =
        entries.find(|entry| entry.file_name() == name).map(|entry| File::open(entry.path()));
    let kind = mime_guess::from_path(name).first_or_octet_stream();
    let kind = Header::from_bytes("Content-Type", kind.as_ref()).expect("a media type is ASCII");
    // An error means that the browser has stopped listening.
    _ = match file {
        Some(Ok(file)) => request.respond(Response::from_file(file).with_header(kind)),
        _ => request.respond(Response::from_string("Not found").with_status_code(404)),
    };
}
