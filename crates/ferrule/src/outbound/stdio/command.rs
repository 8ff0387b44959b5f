//! A program to start, and the environment that it gets.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    path::PathBuf,
    process::Stdio,
};

use mcp_ferrule_secrets::{Secrets, secrets_in, secrets_in_command};
use process_wrap::tokio::CommandWrap;

use crate::{Error, platform};

const CANNOT_START: &str = "Cannot start";

/// The variables that every child gets, in upper case. All others may hold secrets that are none of its business.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    // Paths, home, temporary files
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TMP", "TEMP",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR",
    // Locale; `LC_*` is allowed too
    "LANG", "LANGUAGE", "TZ",
    // Proxies and certificate authorities
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    // The desktop, for a server that opens a browser or a window
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "BROWSER",
    "XDG_CONFIG_DIRS", "XDG_DATA_DIRS", "XDG_CURRENT_DESKTOP", "XDG_SESSION_TYPE",
    // Where the project, languages and their packages are
    "CLAUDE_PROJECT_DIR", "JAVA_HOME", "DOTNET_ROOT", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "NODE_PATH",
    "NVM_DIR", "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "PYTHONPATH", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX",
    "UV_CACHE_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "PLAYWRIGHT_BROWSERS_PATH", "DOCKER_HOST", "DOCKER_CONTEXT",
    // Windows
    "APPDATA", "LOCALAPPDATA", "USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH", "SYSTEMDRIVE", "SYSTEMROOT",
    "WINDIR", "COMSPEC", "PATHEXT", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROCESSOR_ARCHITECTURE",
];

/// A server to start as a child process.
///
/// The child does not inherit our environment. It gets the variables for path, home, temporary files, locale,
/// proxies, certificate authorities, the desktop and language toolchains, those that Windows needs, and those named with [`Command::env`] and
/// [`Command::pass_env`].
#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    current_dir: Option<PathBuf>,
    pub(super) log_name: Option<String>,
}

impl Command {
    /// Starts `program`, which is looked for on `PATH`.
    pub fn new(program: impl Into<OsString>) -> Self {
        Command { program: program.into(), args: Vec::new(), env: Vec::new(), current_dir: None, log_name: None }
    }

    /// Whether every child gets our variable `name`.
    pub fn inherits(name: impl AsRef<OsStr>) -> bool {
        let name = name.as_ref().to_str().unwrap_or_default().to_ascii_uppercase();
        name.starts_with("LC_") || ALLOWED.contains(&&*name)
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Passes one of our own variables on, if it is set.
    #[must_use]
    pub fn pass_env(mut self, name: impl Into<OsString>) -> Self {
        let name = name.into();
        self.env.extend(std::env::var_os(&name).map(|value| (name, value)));
        self
    }

    /// Sets the working directory.
    #[must_use]
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        Command { current_dir: Some(dir.into()), ..self }
    }

    /// Sets what the lines of its stderr start with in our log, in place of the program.
    #[must_use]
    pub fn log_name(self, name: impl Into<String>) -> Self {
        Command { log_name: Some(name.into()), ..self }
    }

    pub(super) fn prepare(&self, mark: &str) -> CommandWrap {
        let mut command = CommandWrap::with_new(platform::resolve_program(&self.program), |command| {
            command.args(&self.args).env_clear();
            command.envs(std::env::vars_os().filter(|(name, _)| Self::inherits(name))).envs(self.env.iter().cloned());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            self.current_dir.iter().for_each(|dir| _ = command.current_dir(dir));
        });
        platform::contain(&mut command, mark);
        command
    }

    /// Those in its variables and arguments.
    pub(super) fn secrets(&self) -> Secrets {
        let words: Vec<_> = [&self.program].into_iter().chain(&self.args).map(|word| word.to_string_lossy()).collect();
        let in_variables =
            self.env.iter().flat_map(|(name, value)| secrets_in(&name.to_string_lossy(), &value.to_string_lossy()));
        in_variables.chain(secrets_in_command(&words)).collect()
    }

    pub(super) fn explain_failed_spawn(&self, why: &std::io::Error) -> Error {
        let message = match self.current_dir.as_ref().filter(|folder| !folder.is_dir()) {
            Some(folder) => format!("its working folder {} does not exist", folder.display()),
            None if why.kind() != std::io::ErrorKind::NotFound => why.to_string(),
            None if self.args.is_empty() && self.program.to_string_lossy().contains(' ') => {
                format!("{why}; give its arguments apart from the program, under `args`")
            }
            None => format!("{why}; install it, or give its full path"),
        };
        Error::local(crate::ErrorKind::Connection, format!("{CANNOT_START} {self}: {message}."))
    }

    pub(in crate::outbound) fn explain_failed_start(&self, error: Error) -> Error {
        // No variable helps a program that has not even run.
        if error.message().starts_with(CANNOT_START) {
            return error;
        }
        let message = format!(
            "{error}\nA server gets only basic environment variables (path, home, temp, locale, proxy, CA). If \
             {self} needs another, name it with `--env NAME` or under `env` in its config."
        );
        error.with_message(message)
    }
}

/// Only the program: arguments and variables may hold secrets.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.program.display())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
