//! Database URLs, as people paste them. No error here repeats any part that could be a password.

use std::{fmt, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;

use crate::tls::{Mode, TlsOptions};

/// Parameters that other drivers and frameworks add, and that change nothing that we do.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "pgbouncer", "connectionlimit", "pooltimeout", "statementcachesize", "charset", "clientencoding", "parsetime", "loc",
    "keepalives", "keepalivesidle", "keepalivesinterval", "keepalivescount", "gssencmode", "targetsessionattrs", "supa",
    "useunicode", "characterencoding", "servertimezone", "allowpublickeyretrieval", "sslnegotiation",
    "tcpusertimeout", "autoreconnect",
];

/// What stands between parameters, in one driver's URLs or another's.
const SEPARATORS: [char; 4] = ['?', '&', ';', '='];

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// PostgreSQL's.
    Postgres,
    /// That of MySQL and MariaDB.
    Mysql,
}

/// Where a server is, and how to sign in to it.
#[derive(Clone)]
pub struct Address {
    /// What the URL's scheme stands for.
    pub protocol: Protocol,
    /// A name or an IP address.
    pub host: String,
    /// Given, or the protocol's usual one.
    pub port: u16,
    /// Takes the place of the host.
    pub socket: Option<PathBuf>,
    /// The account.
    pub user: String,
    /// Decoded; empty if there is none.
    pub password: String,
    /// Empty if none is named, which only MySQL allows.
    pub database: String,
    /// How the connection is secured.
    pub tls: TlsOptions,
    /// How long connecting may take.
    pub connect_time: Duration,
    /// PostgreSQL's start-up parameters.
    pub parameters: Vec<(&'static str, String)>,
    /// The schemas in which PostgreSQL looks for a bare name.
    pub search_path: Option<String>,
    /// Whether the sign-in must be tied to the server's certificate.
    pub needs_channel_binding: bool,
}

/// Splits `NAME=SOURCE`. A file whose own name has such a form is still found.
pub fn split_name(source: &str) -> (Option<&str>, &str) {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    let is_keyword = |name: &str| ["host", "user", "password", "dbname"].contains(&name) && !source.contains("://");
    match source.split_once('=') {
        Some((name, rest)) if is_name(name) && !is_keyword(name) && !std::path::Path::new(source).exists() => {
            (Some(name), rest)
        }
        _ => (None, source),
    }
}

/// `postgresql` for SQLAlchemy's `postgresql+psycopg2`.
pub fn without_driver(scheme: &str) -> String {
    scheme.split('+').next().unwrap_or(scheme).to_ascii_lowercase()
}

fn invalid(what: &str) -> String {
    format!("The database URL has an invalid {what}. If the password has special characters, percent-encode them")
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// Splits at the `?` that starts the parameters. One in a password is not followed by `name=`, as a rule.
fn split_query(text: &str) -> (&str, &str) {
    let starts_parameter = |at: &usize| {
        let name = text[at + 1..].split_once('=').map_or("", |(name, _)| name);
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '_' | '-'))
    };
    text.match_indices('?')
        .map(|(at, _)| at)
        .rfind(starts_parameter)
        .map_or((text.trim_end_matches('?'), ""), |at| (&text[..at], &text[at + 1..]))
}

impl Address {
    /// `None` if `source` names a SQLite file.
    pub fn parse(source: &str) -> Result<Option<Self>, String> {
        let source = source.trim();
        let expected =
            "give postgres://USER:PASSWORD@HOST/DATABASE, mysql://…, mariadb://… or the path of a SQLite file";
        let Some((scheme, rest)) = source.strip_prefix("jdbc:").unwrap_or(source).split_once("://") else {
            let may_hold_password = source.to_lowercase().contains("password=")
                || source.split_once('@').is_some_and(|(it, _)| it.contains(':'));
            return if may_hold_password && !std::path::Path::new(source).exists() {
                Err(format!("That is no URL; {expected}"))
            } else {
                Ok(None)
            };
        };
        let mut address = match without_driver(scheme).as_str() {
            "sqlite" | "file" => return Ok(None),
            "postgres" | "postgresql" => Self::defaults(Protocol::Postgres, 5432),
            "mysql" | "mariadb" => Self::defaults(Protocol::Mysql, 3306),
            _ => return Err(format!("That kind of database is not supported; {expected}")),
        };
        address.read_environment()?;
        address.read_url(rest)?;
        address.complete();
        Ok(Some(address))
    }

    fn defaults(protocol: Protocol, port: u16) -> Self {
        let (host, socket, user, password, database, tls, search_path) = Default::default();
        let (connect_time, parameters) = (Duration::from_secs(10), vec![("application_name", "ferrule".to_owned())]);
        Address {
            protocol,
            host,
            port,
            socket,
            user,
            password,
            database,
            tls,
            connect_time,
            parameters,
            search_path,
            needs_channel_binding: false,
        }
    }

    fn read_environment(&mut self) -> Result<(), String> {
        if self.protocol == Protocol::Mysql {
            return self.set("password", variable("MYSQL_PWD")).map(drop);
        }
        let keys = ["host", "port", "user", "password", "database", "sslmode", "sslrootcert", "sslcert", "sslkey"];
        keys.into_iter().try_for_each(|key| self.set(key, variable(&format!("PG{}", key.to_uppercase()))).map(drop))
    }

    fn read_url(&mut self, rest: &str) -> Result<(), String> {
        let (main, query) = split_query(rest);
        // The last `@`, so that a password need not be percent-encoded.
        let (user_info, place) = main.rsplit_once('@').unwrap_or(("", main));
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        // These parts are shown in errors, and misplaced parameters may hold a password.
        let has_stray_password = user_info.to_ascii_lowercase().contains("password=");
        if has_stray_password || place.contains(SEPARATORS) || user.contains(SEPARATORS) {
            return Err("The database URL has a misplaced ?, &, ; or =. Write parameters as ?name=value&name=value, \
                        and percent-encode these characters anywhere else"
                .into());
        }
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));
        let (host, port) =
            authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((authority, ""));
        if host.contains(',') {
            return Err("The URL names several hosts; name one".into());
        }
        let host = host.trim_matches(['[', ']']);
        for (key, value) in
            [("port", port), ("host", host), ("user", user), ("password", password), ("database", database)]
        {
            self.set(key, decode(value))?;
        }
        let mut may_be_password = query.contains('@');
        for (key, value) in
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        {
            let plain_key = key.to_ascii_lowercase().replace(['_', '-'], "");
            if plain_key != "password" && value.to_ascii_lowercase().contains("password=") {
                return Err(invalid("list of parameters; put & between them"));
            }
            // What looks like a parameter may be the rest of a password with a raw `?` or `&` in it.
            may_be_password |= plain_key == "password";
            if !self.set(&plain_key, decode(value))? {
                let is_name = key.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '_' | '-'));
                let name = if is_name && !may_be_password { format!(", {key}") } else { String::new() };
                // A misspelled sslmode must not quietly mean no encryption.
                return Err(invalid(&format!(
                    "parameter{name}; the usual ones are sslmode, sslrootcert, sslcert, sslkey, host, socket and options"
                )));
            }
        }
        Ok(())
    }

    /// False if `key` is unknown.
    fn set(&mut self, key: &str, value: String) -> Result<bool, String> {
        match key {
            _ if value.is_empty() && !key.contains('@') && self.is_known(key) => {}
            "host" | "socket" | "unixsocket" if value.starts_with('/') => self.socket = Some(value.into()),
            "host" | "hostaddr" => (self.host, self.socket) = (value, None),
            "port" => self.port = value.parse().map_err(|_| invalid("port"))?,
            "user" => self.user = value,
            "password" => self.password = value,
            "database" | "dbname" => self.database = value,
            "connecttimeout" => {
                self.connect_time =
                    Duration::from_secs(value.parse::<u64>().map_err(|_| invalid("connect_timeout"))?.clamp(1, 600))
            }
            "sslmode" | "ssl" | "usessl" | "tls" => self.tls.mode = Some(Mode::parse(&value)?),
            "sslaccept" => self.tls.mode = Some(if value == "strict" { Mode::VerifyFull } else { Mode::Require }),
            "sslrootcert" | "sslca" => self.tls.roots = Some(value.into()),
            "sslcert" => self.tls.certificate = Some(value.into()),
            "sslkey" => self.tls.key = Some(value.into()),
            "channelbinding" => self.needs_channel_binding = value == "require",
            "applicationname" => self.parameters[0].1 = value,
            "options" => self.parameters.push(("options", value)),
            "schema" | "currentschema" | "searchpath" => self.search_path = Some(value),
            _ if IGNORED.contains(&key) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether `key` is one that may be left empty.
    fn is_known(&self, key: &str) -> bool {
        ["host", "port", "user", "password", "database", "options"].contains(&key) || key.starts_with("ssl")
    }

    fn complete(&mut self) {
        if self.user.is_empty() {
            self.user = Some(variable("USER")).filter(|user| !user.is_empty()).unwrap_or_else(|| variable("USERNAME"));
        }
        let is_postgres = self.protocol == Protocol::Postgres;
        let in_folder = |folder: PathBuf| folder.join(format!(".s.PGSQL.{}", self.port));
        if self.host.is_empty() && self.socket.is_none() {
            let usual = match is_postgres {
                true => ["/var/run/postgresql", "/tmp"].map(|folder| in_folder(folder.into())),
                false => ["/run/mysqld/mysqld.sock", "/tmp/mysql.sock"].map(PathBuf::from),
            };
            (self.host, self.socket) = ("localhost".into(), usual.into_iter().find(|path| path.exists()));
        } else if is_postgres {
            self.socket = self
                .socket
                .take()
                .map(|path| if path.to_string_lossy().contains(".s.PGSQL.") { path } else { in_folder(path) });
        }
        if is_postgres {
            if self.database.is_empty() {
                self.database = self.user.clone();
            }
            self.tls.use_libpq_files();
        }
    }
}

/// Without the password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { user, host, port, database, .. } = self;
        let scheme = match self.protocol {
            Protocol::Postgres => "postgres",
            Protocol::Mysql => "mysql",
        };
        match &self.socket {
            Some(socket) => write!(f, "{scheme}://{user}@/{database} at {}", socket.display()),
            None if host.contains(':') => write!(f, "{scheme}://{user}@[{host}]:{port}/{database}"),
            None => write!(f, "{scheme}://{user}@{host}:{port}/{database}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_found_however_they_are_written() {
        for (url, password, shown) in [
            ("postgresql://u:p%40ss%2Fw%25@h:6543/d?sslmode=require", "p@ss/w%", "postgres://u@h:6543/d"),
            ("postgres://u:p@s/s#w?r:d@[::1]:1/d", "p@s/s#w?r:d", "postgres://u@[::1]:1/d"),
            ("jdbc:postgresql://h:1/d?user=a@b&password=x%26y", "x&y", "postgres://a@b@h:1/d"),
            ("postgresql+psycopg2://u:100%@%2Frun%2Fpg:1/d", "100%", "postgres://u@/d at /run/pg/.s.PGSQL.1"),
            ("MariaDB://u:a+b@h/d?ssl-mode=REQUIRED&socket=/s.sock", "a+b", "mysql://u@/d at /s.sock"),
        ] {
            let address = Address::parse(url).unwrap().unwrap();
            assert_eq!((address.password.as_str(), address.to_string().as_str()), (password, shown));
        }
    }

    #[test]
    fn other_drivers_parameters_are_taken_and_an_unknown_one_is_named() {
        let address = Address::parse("postgres://u@h/a%3Db?search_path=s&tcp_user_timeout=9&autoReconnect=true");
        let address = address.unwrap().unwrap();
        assert_eq!((address.database.as_str(), address.search_path.as_deref()), ("a=b", Some("s")));
        assert!(Address::parse("mysql://u:p@h/d?useSLL=true").err().unwrap().contains("parameter, useSLL;"));
    }

    #[test]
    fn errors_never_repeat_a_password() {
        let urls = [
            "redis://u:hunter2@h",
            "postgres://u:hunter2/d",
            "postgres://u:1?hunter=2@h/d",
            "u:hunter2@h/d",
            "host=h password=hunter2",
            "postgres://u@h:1/d?&password=hunter2",
            "postgres://u@h:1/d?ssl&password=hunter2",
            "postgres://u@h:1/d&password=hunter2",
            "postgres://u@h:1/d?password=hunter2?sslmode=require",
            "postgres://u@h&password=hunter2",
            "postgres://h/d?user=u;password=hunter2",
            "postgres://h/d?password=a&hunter=2",
            "jdbc:mysql://h:1/d;user=u;password=hunter2",
            "jdbc:mysql://h/d;user=u;password=hunter2@x",
            "jdbc:mysql://h:1/d;user=u;password=x@hunter2",
        ];
        for url in
            urls.into_iter().chain(["postgres://u:hunter2@h/d?sslmod=require", "mysql://u:hunter2@h/d?sslmode=on"])
        {
            assert!(!Address::parse(split_name(url).1).err().expect(url).contains("hunter"), "{url}");
        }
    }
}
