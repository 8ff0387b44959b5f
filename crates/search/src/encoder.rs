//! From texts to vectors.

use std::path::Path;

use tokenizers::{EncodeOptions, Tokenizer};

use crate::bert::{Bert, Fallible};

/// What sentence models are trained on. The rest of a text is not read.
const MAX_TOKENS: usize = 128;
/// Far more than those tokens take.
const MAX_BYTES: usize = 4096;

/// A sentence model, loaded.
pub struct Encoder {
    tokenizer: Tokenizer,
    bert: Bert,
    fingerprint: String,
}

impl Encoder {
    /// Loads `config.json`, `tokenizer.json` and `model.safetensors`, and tries them out.
    pub fn load(folder: &Path) -> Result<Self, String> {
        let load = || -> Fallible<_> {
            let mut description: serde_json::Value =
                serde_json::from_slice(&std::fs::read(folder.join("tokenizer.json"))?)?;
            // Texts are cut here, and never padded.
            description
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "padding" && key != "truncation"));
            let (tokenizer, bert) = (tokenizers::from_str(&description.to_string())?, Bert::load(folder)?);
            let fingerprint = mcp_ferrule::digest([&*bert.sample().map(char::from).collect::<String>()]);
            let encoder = Encoder { tokenizer, bert, fingerprint };
            encoder.encode(&["test"])?;
            Ok(encoder)
        };
        load().map_err(|why| format!("The model in {} cannot be used: {why}", folder.display()))
    }

    /// What the vector of `text` can be cached under.
    pub fn key(&self, text: &str) -> String {
        mcp_ferrule::digest([&*self.fingerprint, text])
    }

    fn tokens(&self, text: &str) -> Fallible<Vec<u32>> {
        let encoded =
            self.tokenizer.encode(&text[..text.floor_char_boundary(MAX_BYTES)], &EncodeOptions::default()).wait()?;
        let mut tokens: Vec<u32> =
            encoded.first().map(|it| it.ids().to_vec()).filter(|it| !it.is_empty()).ok_or("a text has no tokens")?;
        // The last token marks the end.
        let last = tokens.len() - 1;
        tokens.drain(last.min(MAX_TOKENS - 1)..last);
        Ok(tokens)
    }

    /// A vector of length 1 for each text. It keeps a core busy for milliseconds a text.
    pub fn encode(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>, String> {
        let tokens: Fallible<Vec<_>> = texts.iter().map(|text| self.tokens(text.as_ref())).collect();
        tokens.and_then(|tokens| self.bert.vectors(&tokens)).map_err(|why| why.to_string())
    }
}
