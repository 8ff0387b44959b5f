//! Where a model is, and how it gets there.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use mcp_ferrule::{create_private_dir, http_client, reqwest::redirect::Policy};

use crate::bert::Fallible;

/// The weights come last, and each file appears only when it is whole.
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const SILENCE_TIME: Duration = Duration::from_secs(120);

/// A sentence model on Hugging Face, or in a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// Where its files are, or will be.
    pub folder: PathBuf,
    /// Its name on Hugging Face, if it is from there.
    pub repository: Option<String>,
}

impl Model {
    /// The name of the default model.
    pub const ENGLISH: &str = "english";

    /// `name` is `english`, `multilingual`, a folder, or `OWNER/NAME` on Hugging Face. Downloads go into `cache`.
    pub fn named(name: &str, cache: &Path) -> Result<Self, String> {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let repository = match name {
            Self::ENGLISH => "sentence-transformers/all-MiniLM-L6-v2",
            "multilingual" => "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            _ if Path::new(name).is_dir() => {
                let model = Model { folder: name.into(), repository: None };
                return model
                    .is_there()
                    .then_some(model)
                    .ok_or(format!("The model's folder {name} must have {}", FILES.join(", ")));
            }
            _ if name.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) => name,
            _ => {
                return Err(format!(
                    "There is no model {name}; give english, multilingual, none, a folder, or OWNER/NAME on Hugging Face"
                ));
            }
        };
        Ok(Model { folder: cache.join(repository.replace('/', "--")), repository: Some(repository.into()) })
    }

    /// Whether it can be loaded without a download.
    pub fn is_there(&self) -> bool {
        FILES.iter().all(|file| self.folder.join(file).is_file())
    }

    /// Whether `HF_HUB_OFFLINE` forbids a download that nobody has asked for.
    pub fn is_offline() -> bool {
        std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "on", "true", "yes"].contains(&&*value.to_lowercase()))
    }

    /// Downloads the files that are missing, from `HF_ENDPOINT` if that is set. `progress` hears each file's name,
    /// the bytes that have come, and their total if it is known.
    pub async fn pull(&self, mut progress: impl FnMut(&str, u64, Option<u64>)) -> Result<(), String> {
        let Some(repository) = &self.repository else { return Ok(()) };
        for file in FILES.iter().filter(|file| !self.folder.join(file).is_file()) {
            let pulled = self.download(repository, file, &mut progress).await;
            pulled
                .map_err(|why| format!("Cannot download {file} of {repository}: {}", mcp_ferrule::root_cause(&*why)))?;
        }
        Ok(())
    }

    async fn download(
        &self,
        repository: &str,
        file: &str,
        progress: &mut impl FnMut(&str, u64, Option<u64>),
    ) -> Fallible<()> {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let client = http_client()
            .redirect(Policy::limited(5))
            .https_only(hub.starts_with("https:"))
            .read_timeout(SILENCE_TIME)
            .build()?;
        let response =
            client.get(format!("{}/{repository}/resolve/main/{file}", hub.trim_end_matches('/'))).send().await?;
        let mut response = response.error_for_status().map_err(|why| why.without_url())?;
        create_private_dir(&self.folder)?;
        // A file with no name leaves nothing behind if we are killed.
        let (mut partial, mut done, total) = (tempfile::tempfile_in(&self.folder)?, 0, response.content_length());
        while let Some(chunk) = response.chunk().await? {
            partial.write_all(&chunk)?;
            done += chunk.len() as u64;
            progress(file, done, total);
        }
        let mut whole = tempfile::NamedTempFile::new_in(&self.folder)?;
        std::io::Seek::rewind(&mut partial)?;
        std::io::copy(&mut partial, whole.as_file_mut())?;
        whole.as_file().sync_all()?;
        Ok(whole.persist(self.folder.join(file)).map(drop)?)
    }
}
