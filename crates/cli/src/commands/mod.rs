//! One module for each group of commands.

pub mod agent;
pub mod approve;
pub mod audit;
pub mod console;
pub mod doctor;
pub mod inspect;
pub mod login;
pub mod model;
pub mod serve;
pub mod setup;
pub mod stats;
pub mod status;
pub mod wrap;
