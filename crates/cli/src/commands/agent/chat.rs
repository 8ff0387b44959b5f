//! `ferrule chat`

use clap::Args;
use mcp_ferrule::{create_private_dir, model::Content};
use mcp_ferrule_agent::{Agent, Usage, as_text};
use rustyline::error::ReadlineError;
use serde_json::{Map, Value};

use super::{AgentFlags, Session};
use crate::{
    exit::{Exit, Failure, interrupted, usage},
    home,
    terminal::{one_line, print},
};

const HELP: &str = "/tools lists the tools, /new starts over, and /quit or Ctrl-D ends. Ctrl-C stops an answer.
@URI attaches a resource. /NAME KEY=VALUE… uses a server's prompt.";

#[derive(Args)]
pub struct Chat {
    #[command(flatten)]
    agent: AgentFlags,
}

impl Chat {
    pub async fn run(self) -> Result<(), Failure> {
        let chat = async |session: &Session| {
            tokio::select! {
                biased;
                () = crate::platform::terminated() => Err(Exit::Interrupted.because("")),
                ended = session.chat() => ended,
            }
        };
        self.agent.with_session(chat).await
    }
}

impl Session {
    /// `None` at the end of input.
    async fn next_line(&self) -> Result<Option<String>, Failure> {
        let Some(keyboard) = &self.keyboard else {
            return tokio::select! {
                line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()) => Ok(line.ok().flatten()),
                () = interrupted() => Err(Exit::Interrupted.because("")),
            };
        };
        let line = match keyboard.line("you> ").await {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => String::new(),
            Err(_) => return Ok(None),
        };
        let (mut editor, folder) = (keyboard.editor().await, home::folder()?);
        // A history that cannot be kept is no reason to stop.
        let _ = (
            editor.add_history_entry(&line),
            create_private_dir(&folder),
            editor.append_history(&folder.join("history")),
        );
        Ok(Some(line))
    }

    async fn chat(&self) -> Result<(), Failure> {
        if let Some(keyboard) = &self.keyboard {
            let _ = keyboard.editor().await.load_history(&home::folder()?.join("history"));
            eprintln!("{}. /help lists the commands.", self.provider.model);
        }
        let mut agent = self.agent();
        while let Some(line) = self.next_line().await? {
            match line.trim() {
                "" => {}
                "/quit" | "/exit" => break,
                "/new" => agent = self.agent(),
                line => self.turn(&mut agent, line).await.unwrap_or_else(|failure| _ = failure.report()),
            }
        }
        Ok(())
    }

    async fn turn(&self, agent: &mut Agent, line: &str) -> Result<(), Failure> {
        let question = tokio::select! {
            question = self.question(line) => question?,
            () = interrupted() => return Err(Exit::Interrupted.because("Interrupted")),
        };
        let Some(question) = question else { return Ok(()) };
        agent.usage = Usage::default();
        let answer = self.answer(agent, &question, true).await.0;
        let Usage { prompt_tokens, cached_tokens, completion_tokens } = agent.usage;
        eprintln!("({prompt_tokens} tokens in, {cached_tokens} of them cached; {completion_tokens} out)");
        answer.map(drop)
    }

    /// What to ask the model, unless the line is a command for us.
    async fn question(&self, line: &str) -> Result<Option<String>, Failure> {
        let entry = |name: &str, about: Option<&str>| {
            one_line(&format!("{name}  {}", about.unwrap_or_default().lines().next().unwrap_or_default()))
        };
        let listing: Vec<_> = match line
            .strip_prefix('/')
            .filter(|rest| !rest.split(' ').next().unwrap_or_default().contains('/'))
        {
            None => return self.with_attachments(line).await.map(Some),
            Some("tools") => {
                self.client.tools().await?.iter().map(|tool| entry(&tool.name, tool.description.as_deref())).collect()
            }
            Some("help" | "") => {
                let prompts = self.client.prompts().await?;
                [HELP.into()]
                    .into_iter()
                    .chain(prompts.iter().map(|it| entry(&format!("/{}", it.name), it.description.as_deref())))
                    .collect()
            }
            Some(command) => return self.prompt(command).await.map(Some),
        };
        print(&listing.join("\n")).map(|()| None)
    }

    /// Words that follow a value belong to it, and those before any `KEY=` to the first argument.
    async fn prompt(&self, command: &str) -> Result<String, Failure> {
        let (name, rest) = command.split_once(' ').unwrap_or((command, ""));
        let prompt = self.client.prompts().await?.into_iter().find(|prompt| prompt.name == name);
        let prompt = prompt.ok_or_else(|| usage(format!("There is no command /{name}; /help lists them")))?;
        let keys: Vec<_> = prompt.arguments.into_iter().flatten().map(|argument| argument.name).collect();
        let (mut values, mut key) =
            (std::collections::BTreeMap::<&str, Vec<&str>>::new(), keys.first().map_or("", String::as_str));
        for mut word in rest.split_whitespace() {
            word.split_once('=')
                .filter(|(name, _)| keys.iter().any(|key| key == name))
                .into_iter()
                .for_each(|split| (key, word) = split);
            values.entry(key).or_default().push(word);
        }
        let arguments: Map<_, _> = values
            .into_iter()
            .map(|(key, words)| (key.into(), Value::from(words.join(" ").trim_matches('"'))))
            .collect();
        let turns = self.client.prompt(name, arguments).await?.messages;
        Ok(turns.iter().map(|turn| as_text(&turn.content)).collect::<Vec<_>>().join("\n\n"))
    }

    async fn with_attachments(&self, line: &str) -> Result<String, Failure> {
        let mut question = line.to_owned();
        for uri in line
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('@'))
            .map(|uri| uri.trim_end_matches([',', '.', '?', '!']))
        {
            for contents in if uri.contains(':') { self.client.read(uri).await? } else { Vec::new() } {
                question += &format!("\n\n{uri}:\n{}", as_text(&Content::resource(contents)));
            }
        }
        Ok(question)
    }
}
