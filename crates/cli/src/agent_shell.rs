//! Whether this process was started by an agent's shell tool. An agent must not consent for itself.
//!
//! A terminal proves nothing: some clients give their commands one.

use crate::{
    exit::{Exit, Failure},
    home,
    platform::{Process, own_ancestors},
};

/// What each client sets for the commands of its model, and not for a person's terminal inside it.
const VARIABLES: [(&str, &str); 5] = [
    ("CLAUDE_CODE_CHILD_SESSION", "Claude Code"),
    ("CODEX_THREAD_ID", "Codex"),
    ("GEMINI_CLI_IN_SHELL", "Gemini CLI"),
    ("OPENCODE", "opencode"),
    ("CURSOR_AGENT", "Cursor"),
];
const PROGRAMS: [(&str, &str); 4] =
    [("claude", "Claude Code"), ("codex", "Codex"), ("gemini", "Gemini CLI"), ("opencode", "opencode")];
/// Set in the pane that opencode has for a person.
const OPENCODE_TERMINAL: &str = "OPENCODE_TERMINAL";

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Whether `client` or a server of it uses our state. A state that an agent has made for itself, as in a test, is its own.
fn shares_our_state(client: &Process) -> bool {
    let Ok(state) = home::folder() else { return true };
    let names_it = |process: &Process| process.variable("FERRULE_HOME").is_some_and(|folder| folder == state);
    home::chosen_folder().is_none()
        || home::store_url().is_some_and(|url| client.variable("FERRULE_STORE").is_some_and(|it| it == **url))
        || client.variable("HOME").is_some_and(|home| state.starts_with(home))
        || names_it(client)
        || client.children().iter().any(names_it)
}

/// The name of the client whose agent has started us. A command can unset a variable, but not choose its ancestors.
pub fn client() -> Option<&'static str> {
    let is_for_person = |client: &str| client == "opencode" && is_set(OPENCODE_TERMINAL);
    let by_variable = VARIABLES.iter().find(|(variable, client)| is_set(variable) && !is_for_person(client));
    let by_ancestor = || {
        own_ancestors().into_iter().find_map(|process| {
            let (_, client) = PROGRAMS.iter().find(|(program, _)| process.runs(program))?;
            (!is_for_person(client) && shares_our_state(&process)).then_some(*client)
        })
    };
    by_variable.map(|(_, client)| *client).or_else(by_ancestor)
}

/// Fails in an agent's shell. `what` is the thing that only a person may do.
pub fn only_for_a_person(what: &str) -> Result<(), Failure> {
    match client() {
        Some(client) => Err(Exit::Unauthorized.because(format!(
            "Nothing was done: this runs in the shell of {client}, and only a person may {what}. Ask the user to run it in a \
             terminal of their own."
        ))),
        None => Ok(()),
    }
}
