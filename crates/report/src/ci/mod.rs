//! The formats that CI systems read.

mod github;
mod item;
mod junit;
pub mod markdown;
mod sarif;
