//! The input is tried as a database URL, and as a password in one: that is found again, and is never shown.
#![no_main]

#[allow(dead_code)]
#[path = "../../../crates/db/src/address.rs"]
mod address;
#[allow(dead_code)]
#[path = "../../../crates/db/src/net/tls.rs"]
mod tls;

mod net {
    pub(crate) use crate::tls;
}

use ferrule_fuzz::{db::Dialect, set_environment};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::address::{Address, split_name};

/// It takes the place of each `!`.
const SECRET: &str = "hunter";

libfuzzer_sys::fuzz_target!(init: set_environment(&[]), |input: &str| {
    if let Ok(Some(address)) = Address::parse(split_name(input).1) {
        assert!(address.socket.is_some() || !address.host.is_empty(), "{address}");
    }
    let password = input.replace('!', SECRET);
    let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string();
    for url in urls(&encoded) {
        let address = Address::parse(&url).unwrap().unwrap();
        assert_eq!((&address.password, address.to_string().as_str()), (&password, "db://u@h:1/d"));
    }
    for (index, url) in urls(&password).iter().enumerate() {
        match Address::parse(url) {
            Err(why) => assert!(!why.contains(SECRET), "{why}"),
            // With these it may as well be a shorter password, and parameters.
            Ok(_) if password.contains('?') || (index == 2 && password.contains('&')) => {}
            Ok(address) => assert_eq!(address.unwrap().to_string(), "db://u@h:1/d"),
        }
    }
});

fn urls(password: &str) -> [String; 3] {
    [
        format!("postgres://u:{password}@h:1/d"),
        format!("mysql://u:{password}@h:1/d?ssl-mode=required"),
        format!("jdbc:postgresql://h:1/d?user=u&password={password}"),
    ]
}
