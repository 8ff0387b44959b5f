//! Where state is kept.

use std::{path::PathBuf, sync::OnceLock};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use mcp_ferrule::TokenFolder;
use mcp_ferrule_db::PostgresServer;
use mcp_ferrule_store::Store;

use crate::exit::{Failure, usage};

pub fn chosen_folder() -> Option<PathBuf> {
    std::path::absolute(std::env::var_os("FERRULE_HOME")?).ok()
}

/// `FERRULE_HOME`, or else `ferrule` in the platform's data folder.
pub fn folder() -> Result<PathBuf, Failure> {
    let folder = chosen_folder().or_else(|| Some(choose_native_strategy().ok()?.data_dir().join("ferrule")));
    folder.ok_or_else(|| usage("There is no home folder to keep state in; set FERRULE_HOME"))
}

pub fn tokens() -> Result<TokenFolder, Failure> {
    Ok(TokenFolder(folder()?.join("tokens")))
}

static STORE_URL: OnceLock<String> = OnceLock::new();

/// Makes `url` the store of this process, in place of the file in the state folder.
pub fn use_store(url: String) {
    STORE_URL.get_or_init(|| url);
}

pub fn store_url() -> Option<&'static String> {
    STORE_URL.get().filter(|url| !url.is_empty())
}

/// The server that `--store` names.
pub fn store_server() -> Result<Option<PostgresServer>, Failure> {
    store_url().map(|url| PostgresServer::parse(url)).transpose().map_err(|why| usage(format!("--store: {why}")))
}

pub fn store() -> Result<Store, Failure> {
    store_server()?.map_or_else(|| Ok(Store::open(&folder()?)), |server| Ok(Store::postgres(server)))
}
