//! The demo's page. `cargo xtask web` builds and serves it.

fn main() {
    #[cfg(target_family = "wasm")]
    web::page::launch(web::page::run());
}
