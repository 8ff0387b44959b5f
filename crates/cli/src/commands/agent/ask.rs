//! `ferrule ask`

use clap::Args;
use serde_json::json;

use super::AgentFlags;
use crate::{exit::Failure, terminal::print_json};

#[derive(Args)]
pub struct Ask {
    /// What the model is to do
    question: String,
    /// Print the answer, the calls, the messages and the usage as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentFlags,
}

impl Ask {
    pub async fn run(self) -> Result<(), Failure> {
        self.agent
            .with_session(async |session| {
                let mut agent = session.agent();
                let (answer, calls) = session.answer(&mut agent, &self.question, !self.json).await;
                if self.json {
                    let (text, error) = (answer.as_ref().ok(), answer.as_ref().err().map(|failure| &failure.message));
                    print_json(&json!({"answer": text, "error": error, "calls": calls, "messages": agent.messages(), "usage": agent.usage}).into())?;
                }
                answer.map(drop)
            })
            .await
    }
}
