//! One module for each group of commands.

pub mod doctor;
pub mod inspect;
pub mod login;
pub mod serve;
