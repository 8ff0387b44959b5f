//! `ferrule doctor`

use clap::Args;
use mcp_ferrule::Client;
use mcp_ferrule_db::Database;
use mcp_ferrule_gateway::Mode;

use crate::{
    exit::{Exit, Failure},
    settings::Flags,
    sources::Sources,
    terminal::print,
};

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    sources: Flags,
}

async fn examine(database: &Database) -> Result<String, String> {
    let found = database.diagnose().await?;
    let mut report = format!("ok: {}, {} tables and views", found.server, found.tables);
    if found.account.is_empty() {
        return Ok(report + "\nThe file is opened read-only.");
    }
    if found.beyond_reading.is_empty() {
        return Ok(report + &format!("\nThe account {} can only read.", found.account));
    }
    report += &format!("\nwarning: besides reading, the account {} can:", found.account);
    found.beyond_reading.iter().for_each(|what| report += &format!("\n  - {what}"));
    let advice = "Ferrule refuses all that, but the real boundary is an account that can only read. To make one:";
    Ok(format!("{report}\n{advice}\n\n{}", found.reader_account))
}

impl Doctor {
    pub async fn run(self) -> Result<(), Failure> {
        let opened = Sources::open(&self.sources, Mode::Person).await?;
        let examined = async {
            let mut failures = 0;
            for database in opened.databases() {
                let report = examine(database).await.unwrap_or_else(|why| {
                    failures += 1;
                    // The rest of the message is advice for a model.
                    let cause = why.lines().next().unwrap_or_default();
                    format!(
                        "failed: {cause}\nCheck that the server runs, and the URL's host, port, account and sslmode."
                    )
                });
                print(&format!("Database {} ({})\n{report}\n\n", database.name(), database.location()))?;
            }
            for (name, started) in opened.servers().await {
                failures += usize::from(started.is_err());
                print(&format!(
                    "Server {name}\n{}\n\n",
                    started.map_or_else(|why| format!("failed: {why}"), |()| "ok".into())
                ))?;
            }
            let tools = Client::local(opened.service.clone()).connect().await?.tools().await?;
            print(&format!("The sources offer {} tools.", tools.len()))?;
            if failures == 0 { Ok(()) } else { Err(Exit::Unavailable.because("")) }
        };
        let outcome = examined.await;
        opened.close().await;
        outcome
    }
}
