//! Where state is kept.

use std::path::PathBuf;

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use mcp_ferrule::TokenFile;
use mcp_ferrule_store::Store;

use crate::exit::{Exit, Failure};

/// `FERRULE_HOME`, or else `ferrule` in the platform's data folder.
pub fn folder() -> Result<PathBuf, Failure> {
    let chosen = std::env::var_os("FERRULE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(choose_native_strategy().ok()?.data_dir().join("ferrule")));
    folder.ok_or_else(|| Exit::Usage.because("There is no home folder to keep state in; set FERRULE_HOME"))
}

pub fn tokens() -> Result<TokenFile, Failure> {
    Ok(TokenFile(folder()?.join("tokens")))
}

pub fn store() -> Result<Store, Failure> {
    Ok(Store::open(&folder()?))
}
