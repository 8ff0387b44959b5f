//! Ranks tools by their words, with BM25F, and by their meaning, with a sentence model that runs in this process.

mod bert;
mod encoder;
mod index;
mod matrix;
mod model;
mod words;

pub use crate::{
    encoder::Encoder,
    index::{Document, Index},
    model::Model,
};
