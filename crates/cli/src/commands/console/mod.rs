//! `ferrule console`: one page, and the requests behind it.

mod api;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Query, Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use clap::Args;
use mcp_ferrule::{digest, random_id};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    agent_shell,
    exit::{Exit, Failure, interrupted},
    home,
    terminal::print,
};

#[derive(Args)]
pub struct Console {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Also open the page in the browser
    #[arg(long)]
    open: bool,
}

impl Console {
    pub async fn run(self) -> Result<(), Failure> {
        agent_shell::only_for_a_person("open the console, where calls are approved")?;
        let (store, token) = (home::store()?, Arc::<str>::from(random_id()));
        store.check().await?;
        let cannot =
            |why| Exit::Unavailable.because(format!("Cannot listen on 127.0.0.1: {why}; choose another --port"));
        let listener = TcpListener::bind(("127.0.0.1", self.port.unwrap_or(0))).await.map_err(cannot)?;
        let url = format!("http://{}/?token={token}", listener.local_addr().map_err(cannot)?);
        print(&url)?;
        eprintln!("Whoever has this address can read the record and approve calls. Ctrl-C ends the console.");
        if self.open {
            tokio::task::spawn_blocking(move || webbrowser::open(&url));
        }
        let app = Router::new()
            .route("/", get(page))
            .nest("/api", api::routes(store))
            .layer(from_fn_with_state(token, admit));
        tokio::select! {
            served = axum::serve(listener, app).into_future() => served.map_err(cannot),
            () = interrupted() => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
}

/// Every request has the token in its URL. With no cookie, no other page can make the browser act for the person.
async fn admit(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.split(':').next());
    // Comparing digests takes a time that tells nothing of the token.
    let is_ours = |Query(given): Query<Credentials>| digest([&*given.token]) == digest([&*token]);
    let response = if !matches!(host, Some("127.0.0.1" | "localhost")) {
        (StatusCode::FORBIDDEN, "The console answers only to 127.0.0.1 and localhost").into_response()
    } else if !Query::try_from_uri(request.uri()).is_ok_and(is_ours) {
        (StatusCode::UNAUTHORIZED, "Open the whole address that `ferrule console` has printed").into_response()
    } else {
        next.run(request).await
    };
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response).into_response()
}

/// Its policy lets nothing run or load but our own script and style, and lets no text become markup.
async fn page() -> impl IntoResponse {
    let nonce = random_id();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let (style, charts, script) = (include_str!("page.css"), include_str!("charts.js"), include_str!("page.js"));
    let inlined = format!(
        r#"<style nonce="{nonce}">{style}</style><script nonce="{nonce}" type="module">{charts}{script}</script>"#
    );
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(include_str!("page.html").replace("<!-- inlined -->", &inlined)))
}
