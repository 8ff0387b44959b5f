//! What callers are called, in the record and in the store.

use std::sync::LazyLock;

use mcp_ferrule::Caller;
use mcp_ferrule_store::Store;

/// The name of the person who runs this process.
pub fn local_user() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        ["USER", "USERNAME", "LOGNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
            .unwrap_or("local".into())
    });
    &NAME
}

pub(crate) fn name_of(caller: &Caller) -> &str {
    caller.subject().unwrap_or(local_user())
}

/// What binds things in `store` to `caller`. Where the store is shared, there are several local users.
pub(crate) fn owner(store: &Store, caller: &Caller) -> String {
    if store.is_shared() && caller.subject().is_none() { format!("local:{}", local_user()) } else { caller.key() }
}
