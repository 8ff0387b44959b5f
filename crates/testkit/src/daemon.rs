//! Servers that listen on loopback for the length of a test.

use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

/// A port that nothing listens on. It lies below the range that the system hands out, so it stays free.
pub fn free_port() -> u16 {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let start = 10_000 + (std::process::id() % 100) as u16 * 200;
    let candidates = std::iter::repeat_with(|| start + TRIED.fetch_add(1, Ordering::Relaxed));
    candidates.take(2000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("some port is free")
}

/// A server process, which is killed when this is dropped.
pub struct Daemon {
    /// The process.
    pub child: Child,
    /// Its port on 127.0.0.1.
    pub port: u16,
}

impl Daemon {
    /// Starts `command`, in whose arguments `{port}` stands for a free port, and waits until it listens.
    pub fn start(command: &Command) -> Self {
        Self::start_on(free_port(), command)
    }

    /// [`Daemon::start`] on a given port.
    pub fn start_on(port: u16, command: &Command) -> Self {
        let fill = |text: &std::ffi::OsStr| text.to_str().expect("it is UTF-8").replace("{port}", &port.to_string());
        let mut filled = Command::new(command.get_program());
        filled
            .args(command.get_args().map(fill))
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, fill(value?)))));
        filled
            .current_dir(command.get_current_dir().unwrap_or(".".as_ref()))
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let mut daemon = Daemon { child: filled.spawn().expect("the server starts"), port };
        crate::eventually("the server listens", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "{filled:?} has exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        daemon
    }

    /// Its MCP endpoint.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }

    /// Sends it a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        Command::new("kill").args([&format!("-{name}"), &self.child.id().to_string()]).status().expect("kill runs");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The paths of a server's certificate, its key, and the authority that signed it.
#[allow(missing_docs)]
pub struct Certificate {
    pub certificate: String,
    pub key: String,
    pub authority: String,
}

/// Makes a new authority and a certificate for `host`, in a new folder.
pub fn certificate(dir: &std::path::Path, host: &str) -> Certificate {
    std::fs::create_dir_all(dir).unwrap();
    let signed =
        format!("-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE");
    for (name, options) in [("ca", ""), ("server", &signed)] {
        let args = format!(
            "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        let output =
            Command::new("openssl").args(args.split_whitespace()).current_dir(dir).output().expect("openssl runs");
        assert!(output.status.success(), "{output:?}");
    }
    let [certificate, key, authority] =
        ["server.pem", "server.key", "ca.pem"].map(|name| crate::installed(dir.join(name)));
    Certificate { certificate, key, authority }
}
