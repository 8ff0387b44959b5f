//! The input is tried as a database URL, and as a password in one: that is found again, and is never shown.
#![no_main]

use ferrule_fuzz::set_environment;
use mcp_ferrule_dburl::{Address, split_name};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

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
        assert_eq!(address.password, password);
        assert_is_the_usual_place(&address);
    }
    for (index, url) in urls(&password).iter().enumerate() {
        match Address::parse(url) {
            Err(why) => assert!(!why.contains(SECRET), "{why}"),
            // With these it may as well be a shorter password, and parameters.
            Ok(_) if password.contains('?') || (index == 2 && password.contains('&')) => {}
            Ok(address) => assert_is_the_usual_place(&address.unwrap()),
        }
    }
});

fn assert_is_the_usual_place(address: &Address) {
    assert!(["postgres://u@h:1/d", "mysql://u@h:1/d"].contains(&address.to_string().as_str()), "{address}");
}

fn urls(password: &str) -> [String; 3] {
    [
        format!("postgres://u:{password}@h:1/d"),
        format!("mysql://u:{password}@h:1/d?ssl-mode=required"),
        format!("jdbc:postgresql://h:1/d?user=u&password={password}"),
    ]
}
