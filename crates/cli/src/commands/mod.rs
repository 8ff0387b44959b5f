//! One module for each group of commands.

pub mod inspect;
pub mod serve;
