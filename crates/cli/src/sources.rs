//! The flags that say what to serve or call, and the service that they make.

use std::{ffi::OsString, path::PathBuf, sync::Arc, time::Duration};

use clap::Args;
use mcp_ferrule::{AnyService, ConnectOptions, OAuth, Remote, Target, prelude::*};
use mcp_ferrule_basics::{Folder, Hosts};
use mcp_ferrule_db::{Database, Settings};
use mcp_ferrule_gateway::{Bridge, Router, Source};
use serde_json::Value;

use crate::{
    exit::{Exit, Failure},
    home,
};

#[derive(Args)]
#[command(next_help_heading = "Sources")]
pub struct Sources {
    /// A PostgreSQL, MySQL or MariaDB URL, or a SQLite file, read-only; repeat it for several
    #[arg(long, value_name = "[NAME=]URL_OR_PATH", env = "FERRULE_DB", hide_env_values = true)]
    db: Vec<String>,
    /// A calculator, the time, and counts of words
    #[arg(long)]
    basics: bool,
    /// The files in one folder, read-only
    #[arg(long, value_name = "DIR")]
    files: Option<PathBuf>,
    /// Let --files show names that start with a dot, such as .env
    #[arg(long, requires = "files")]
    dotfiles: bool,
    /// Let fetch_json_data reach this host
    #[arg(long, value_name = "HOST[:PORT]")]
    fetch: Vec<String>,
    /// An MCP server to reach over HTTP
    #[arg(long)]
    url: Option<String>,
    /// Send this header to --url; ${NAME} in it stands for a variable
    #[arg(long, value_name = "NAME: VALUE", requires = "url")]
    header: Vec<String>,
    /// Give COMMAND this variable: ours, or the value given
    #[arg(long, value_name = "NAME[=VALUE]", requires = "command")]
    env: Vec<String>,
    /// An MCP server to start, with its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Seconds that another server may go without a reply or progress [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Seconds that a query may run [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    query_timeout: Option<Duration>,
    /// The most rows in a result
    #[arg(long, value_name = "N", value_parser = count, default_value_t = Settings::default().max_rows)]
    max_rows: usize,
    /// The most bytes of one value
    #[arg(long, value_name = "N", value_parser = count, default_value_t = Settings::default().max_cell_bytes)]
    max_cell_bytes: usize,
    /// The most bytes in a result
    #[arg(long, value_name = "N", value_parser = count, default_value_t = Settings::default().max_bytes)]
    max_bytes: usize,
    /// The most connections to one database
    #[arg(long, value_name = "N", value_parser = count, default_value_t = Settings::default().pool_size)]
    pool_size: usize,
    /// Let queries call this function although it could have effects
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_function: Vec<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 1000000")
}

fn count(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| (1..=1 << 30).contains(count)).ok_or("give a whole number from 1 to 1073741824")
}

/// What the sources are opened for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// One command of a person, which fails at once if a source does.
    Inspect,
    Serve {
        has_many_clients: bool,
        /// Then the client alone decides how long to wait.
        is_transparent: bool,
    },
}

/// The sources, opened.
pub struct Opened {
    pub service: AnyService,
    pub databases: Vec<Database>,
    bridges: Vec<Arc<Bridge>>,
}

impl Opened {
    /// Ends what was started.
    pub async fn close(&self) {
        for database in &self.databases {
            database.close().await;
        }
        for bridge in &self.bridges {
            bridge.close().await;
        }
    }
}

impl Sources {
    pub async fn open(&self, purpose: Purpose) -> Result<Opened, Failure> {
        let (mut sources, mut bridges) = (Vec::new(), Vec::new());
        let limits = self.limits.for_databases();
        let databases =
            self.db.iter().filter(|source| !source.is_empty()).map(|source| Database::open(source, &limits));
        let databases = databases.collect::<Result<Vec<_>, _>>().map_err(|why| Exit::Unavailable.because(why))?;
        if let Some(server) = self.built_in(&databases).map_err(|why| Exit::Unavailable.because(why))? {
            sources.push(Source { name: "ferrule".into(), service: AnyService::new(server) });
        }
        let mut options = ConnectOptions::default();
        if let Purpose::Serve { is_transparent: true, .. } = purpose {
            (options.quiet_time, options.call_time) = (None, None);
        }
        options.quiet_time = self.limits.timeout.or(options.quiet_time);
        options.start_time = self.limits.timeout.unwrap_or(options.start_time);
        for target in self.remote()?.into_iter().chain(self.child()?) {
            let (name, has_many_clients) =
                (target.to_string(), matches!(purpose, Purpose::Serve { has_many_clients: true, .. }));
            let bridge = Arc::new(Bridge::new(target, options.clone(), has_many_clients));
            if let Purpose::Inspect = purpose {
                bridge.connect().await?;
            }
            sources.push(Source { name, service: AnyService::new(bridge.clone()) });
            bridges.push(bridge);
        }
        let service = match sources.len() {
            0 => {
                return Err(Exit::Usage.because("Name a source: --db, --basics, --files, --fetch, --url or -- COMMAND"));
            }
            1 => sources.remove(0).service,
            _ => AnyService::new(Router::new(sources)),
        };
        Ok(Opened { service, databases, bridges })
    }

    fn remote(&self) -> Result<Option<Target>, Failure> {
        let Some(url) = &self.url else { return Ok(None) };
        let mut remote = Remote::new(url).oauth(OAuth::stored(home::tokens()?));
        for header in &self.header {
            // The text is not repeated in the error, as it may be all secret.
            let (name, value) =
                header.split_once(':').ok_or_else(|| Exit::Usage.because("Write --header as 'Name: value'"))?;
            remote = remote.header(name, with_variables(value)?);
        }
        Ok(Some(Target::Remote(remote.into())))
    }

    fn child(&self) -> Result<Option<Target>, Failure> {
        let Some((program, args)) = self.command.split_first() else { return Ok(None) };
        let mut command = Command::new(program).args(args);
        for variable in &self.env {
            command = match variable.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.env(variable, read_variable(variable)?),
            };
        }
        Ok(Some(Target::Command(command)))
    }

    fn built_in(&self, databases: &[Database]) -> Result<Option<Server>, String> {
        let (mut server, mut settings) = (Server::new("ferrule", env!("CARGO_PKG_VERSION")), serde_json::Map::new());
        if !databases.is_empty() {
            let shown = databases
                .iter()
                .map(|it| json!({"name": it.name(), "dialect": it.dialect().to_string(), "location": it.location()}));
            settings.extend([
                ("databases".into(), shown.collect()),
                ("query_limits".into(), json!(self.limits.for_databases())),
            ]);
            server = mcp_ferrule_db::mount(server, databases.to_vec())?;
        }
        if self.basics {
            settings.insert("basics".into(), json!(true));
            server = mcp_ferrule_basics::mount(server);
        }
        if let Some(path) = &self.files {
            let folder = Folder::open(path, self.dotfiles)?;
            settings
                .insert("files".into(), json!({"folder": folder.root().to_string_lossy(), "dotfiles": self.dotfiles}));
            server = folder.mount(server);
        }
        if !self.fetch.is_empty() {
            settings.insert("fetch".into(), json!(self.fetch));
            server = Hosts::new(&self.fetch)?.mount(server);
        }
        Ok((!settings.is_empty())
            .then(|| server.state(InForce(settings.into())).resource(info).resource(settings_in_force)))
    }
}

pub fn read_variable(name: &str) -> Result<String, Failure> {
    std::env::var(name).map_err(|_| Exit::Usage.because(format!("The environment variable {name} is not set; set it")))
}

/// Fills in each `${NAME}`. That keeps a secret off the command line, which other users can see.
fn with_variables(text: &str) -> Result<String, Failure> {
    let Some((before, (name, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return Ok(text.to_owned());
    };
    Ok(format!("{before}{}{}", read_variable(name)?, with_variables(after)?))
}

impl Limits {
    fn for_databases(&self) -> Settings {
        let mut settings = Settings::default();
        settings.timeout = self.query_timeout.unwrap_or(settings.timeout);
        (settings.max_rows, settings.max_cell_bytes) = (self.max_rows, self.max_cell_bytes);
        (settings.max_bytes, settings.pool_size) = (self.max_bytes, self.pool_size);
        settings.allowed_functions = self.allow_function.clone();
        settings
    }
}

struct InForce(Value);

/// The name and version of this server, and the protocol revisions that it speaks.
#[resource("server://info")]
async fn info() -> Value {
    let revisions = mcp_ferrule::Revision::ALL.map(mcp_ferrule::Revision::as_str);
    json!({"name": "ferrule", "version": env!("CARGO_PKG_VERSION"), "protocolVersions": revisions})
}

/// The settings in force, without secrets.
#[resource("config://app/settings", name = "settings")]
async fn settings_in_force(settings: State<InForce>) -> Value {
    (*settings).0.clone()
}
