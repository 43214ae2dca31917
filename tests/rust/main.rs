//! Riffle as Rust programs meet it: as a library, and through tokio-postgres.

mod library;
mod process;
mod wire;
