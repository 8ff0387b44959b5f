//! The file's space on the disk. Even deleting takes some, so a reserve is kept for when there is no other.

use std::path::{Path, PathBuf};

use fs4::FileExt;
use mcp_ferrule::private_file;
use rusqlite::Connection;

use crate::engine::Fallible;

pub(super) const FULL: &str = "the disk is full. Free some space, for example with `ferrule audit prune --before 30d`";

const RESERVE_BYTES: u64 = 4 << 20;
/// With less than this left, the disk counts as full.
const LEAST_ROOM: u64 = 512 << 10;
const PAGES_IN_A_STEP: u32 = 256;
/// Rewriting more than this would keep other processes waiting for seconds.
const QUICK_REWRITE_BYTES: i64 = 64 << 20;
/// The value of `auto_vacuum` with which a file can shrink in steps.
const INCREMENTAL: i64 = 2;

fn reserve(store: &Path) -> PathBuf {
    store.with_file_name("reserve")
}

fn room(store: &Path) -> u64 {
    fs4::available_space(store.parent().unwrap_or(store)).unwrap_or(u64::MAX)
}

fn pragma(connection: &Connection, name: &str) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, name, |row| row.get(0))
}

pub(super) fn check_room(store: &Path) -> Fallible<()> {
    if room(store) < LEAST_ROOM { Err(FULL.into()) } else { Ok(()) }
}

/// Makes the reserve if it is missing and the disk can spare it. The store works without one.
pub(super) fn keep_reserve(store: &Path) {
    if !reserve(store).exists()
        && room(store) >= 2 * RESERVE_BYTES
        && let Ok(file) = private_file().write(true).create_new(true).open(reserve(store))
    {
        let _ = file.allocate(RESERVE_BYTES);
    }
}

/// True if the disk is short of space.
pub(super) fn give_up_reserve_if_full(store: &Path) -> bool {
    let is_full = room(store) < RESERVE_BYTES;
    if is_full {
        let _ = std::fs::remove_file(reserve(store));
    }
    is_full
}

/// Overwriting what is deleted takes as much space again in the log. Those pages are cut off the file anyway.
pub(super) fn delete_frugally(connection: &Connection) -> Fallible<()> {
    connection.execute_batch("PRAGMA secure_delete = FAST")?;
    empty_log(connection);
    Ok(())
}

/// If this fails, for lack of space or because another process reads, a later step does it.
fn empty_log(connection: &Connection) {
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
}

/// True if there are more.
pub(super) fn return_free_pages(connection: &Connection) -> Fallible<bool> {
    let has_free_pages =
        || Ok(pragma(connection, "auto_vacuum")? == INCREMENTAL && pragma(connection, "freelist_count")? > 0);
    if has_free_pages()? {
        // It frees a page for each row that is read.
        connection.pragma(None, "incremental_vacuum", PAGES_IN_A_STEP, |_| Ok(()))?;
    }
    empty_log(connection);
    has_free_pages()
}

/// False if the file keeps its free pages for now.
pub(super) fn compact(connection: &Connection) -> Fallible<bool> {
    let free_pages = pragma(connection, "freelist_count")?;
    let mut is_compact = free_pages == 0 || pragma(connection, "auto_vacuum")? == INCREMENTAL;
    if !is_compact {
        let bytes = (pragma(connection, "page_count")? - free_pages) * pragma(connection, "page_size")?;
        let rewrite = || connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").is_ok();
        if bytes <= QUICK_REWRITE_BYTES {
            is_compact = rewrite();
        } else if connection.execute_batch("PRAGMA journal_mode = DELETE").is_ok() {
            // Only a process that has the file to itself can leave the log.
            is_compact = rewrite();
            super::file::use_log(connection)?;
        }
    }
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    Ok(is_compact)
}
