//! Talks to a server line by line, with no client library in between.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
};

use serde_json::{Value, json};

use crate::PATIENCE;

/// The two streams of a server.
pub struct Wire {
    input: Option<Box<dyn Write + Send>>,
    lines: Receiver<String>,
    /// The process, if the server is one. It is killed with the `Wire`.
    pub child: Option<Child>,
}

/// A request of 2026-07-28. Members of `params._meta` override the defaults.
pub fn modern(id: impl Into<Value>, method: &str, mut params: Value) -> Value {
    for (key, default) in [("protocolVersion", json!("2026-07-28")), ("clientCapabilities", json!({}))] {
        let slot = &mut params["_meta"][format!("io.modelcontextprotocol/{key}")];
        *slot = if slot.is_null() { default } else { slot.take() };
    }
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

/// Whether `value` has all that `pattern` has.
pub fn fits(pattern: &Value, value: &Value) -> bool {
    match (pattern, value) {
        (Value::Object(wanted), Value::Object(all)) => {
            wanted.iter().all(|(key, it)| all.get(key).is_some_and(|own| fits(it, own)))
        }
        (Value::Array(wanted), Value::Array(all)) => {
            wanted.len() == all.len() && wanted.iter().zip(all).all(|(a, b)| fits(a, b))
        }
        _ => pattern == value,
    }
}

impl Wire {
    /// Starts a server.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the server starts");
        let mut wire = Wire::over(child.stdin.take().unwrap(), child.stdout.take().unwrap());
        wire.child = Some(child);
        wire
    }

    /// Uses streams that lead to a server.
    pub fn over(input: impl Write + Send + 'static, output: impl Read + Send + 'static) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Wire { input: Some(Box::new(input)), lines, child: None }
    }

    /// Writes bytes as they are.
    pub fn write(&mut self, bytes: &[u8]) {
        self.input.as_mut().expect("input is open").write_all(bytes).expect("the server reads");
    }

    /// Writes a line.
    pub fn send(&mut self, line: impl ToString) {
        self.write((line.to_string() + "\n").as_bytes());
    }

    /// The next line; `None` at the end of output.
    #[track_caller]
    pub fn line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("the server says nothing"),
            line => line.ok(),
        }
    }

    /// The next message.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.line().expect("the server is still there")).expect("each line is JSON")
    }

    /// Sends a message and returns the next one.
    #[track_caller]
    pub fn ask(&mut self, message: impl ToString) -> Value {
        self.send(message);
        self.receive()
    }

    /// Shakes hands, and returns the result.
    pub fn initialize(&mut self, revision: &str, capabilities: Value) -> Value {
        let params = json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": {"name": "wire", "version": "1"}});
        let mut reply = self.ask(json!({"jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": params}));
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        reply["result"].take()
    }

    /// Ends the input, and returns all further messages.
    pub fn finish(&mut self) -> Vec<Value> {
        self.input = None;
        std::iter::from_fn(|| self.line()).map(|line| serde_json::from_str(&line).expect("each line is JSON")).collect()
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
