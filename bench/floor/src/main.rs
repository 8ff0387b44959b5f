//! The physical floor: replies that pass mcpload's checks with no JSON work at all.
//!
//! `floor [--http PORT] [--tools N]`
//!
//! Not an MCP server. It copies the id and the message out of the exact byte layout that
//! mcpload sends, so what remains is the cost of system calls, copying and hyper.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BEFORE_ID: &[u8] = br#"{"jsonrpc":"2.0","id":"#;
const ID_DIGITS: usize = 10;

/// Appends the reply to `request`; a notification gets none.
fn answer(request: &[u8], list: &str, out: &mut Vec<u8>) {
    let Some((id, rest)) = request.strip_prefix(BEFORE_ID).and_then(|r| r.split_at_checked(ID_DIGITS)) else {
        return;
    };
    out.extend_from_slice(BEFORE_ID);
    out.extend_from_slice(id);
    if let Some(call) = rest.strip_prefix(br#","method":"tools/call""#) {
        // The message is the last member of the request: `"message":"..."}}}`.
        const KEY: &[u8] = br#""message":"#;
        let start = memchr::memmem::find(call, KEY).map(|at| at + KEY.len());
        let text = start.and_then(|start| call.get(start..call.len() - 3)).unwrap_or(b"null");
        out.extend_from_slice(br#","result":{"resultType":"complete","content":[{"type":"text","text":"#);
        out.extend_from_slice(text);
        out.extend_from_slice(b"}]}}\n");
    } else if rest.starts_with(br#","method":"tools/list""#) {
        out.extend_from_slice(list.as_bytes());
    } else {
        out.extend_from_slice(b",\"result\":{\"protocolVersion\":\"2025-11-25\"}}\n");
    }
}

fn list_reply(extra_tools: u16) -> String {
    let members = &include_str!("../../../crates/ferrule/examples/extra-tool.json").trim()[1..];
    let extra: String = (0..extra_tools).map(|n| format!(r#",{{"name":"search_{n:03}",{members}"#)).collect();
    format!(r#","result":{{"tools":[{{"name":"echo","inputSchema":{{"type":"object"}}}}{extra}]}}}}"#) + "\n"
}

fn serve_stdio(list: &str) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (mut buffer, mut filled, mut out) = (vec![0; 1 << 16], 0, Vec::new());
    loop {
        if filled == buffer.len() {
            buffer.resize(filled * 2, 0);
        }
        let count = input.read(&mut buffer[filled..])?;
        if count == 0 {
            return Ok(());
        }
        let mut start = 0;
        for at in memchr::memchr_iter(b'\n', &buffer[filled..filled + count]) {
            answer(&buffer[start..filled + at], list, &mut out);
            start = filled + at + 1;
        }
        filled += count;
        if start > 0 {
            buffer.copy_within(start..filled, 0);
            filled -= start;
            output.write_all(&out)?;
            out.clear();
        }
    }
}

async fn respond(request: Request<Incoming>, list: &str) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let mut out = Vec::with_capacity(body.len());
    answer(&body, list, &mut out);
    let response = Response::builder().status(if out.is_empty() { 202 } else { 200 });
    Ok(response.header("content-type", "application/json").body(out.into()).expect("fixed head"))
}

async fn serve_http(port: u16, list: &'static str) -> io::Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service_fn(move |r| respond(r, list))));
    }
}

fn main() -> io::Result<()> {
    let number = |flag: &str| std::env::args().skip_while(|arg| arg != flag).nth(1)?.parse::<u16>().ok();
    let list = list_reply(number("--tools").unwrap_or(0)).leak();
    match number("--http") {
        None => serve_stdio(list),
        Some(port) => {
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(serve_http(port, list))
        }
    }
}
