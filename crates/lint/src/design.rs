//! What makes a single tool hard for a model to choose or to call.

use crate::{Finding, choices, text::Prose, tool::Tool};

const MAX_PARAMETERS: usize = 5;
const MAX_TOKENS: usize = 1000;

const GUIDANCE: &str = "use this|use it|use when|use for|use to|use if|use after|use before|use only|used when|\
    used for|used to|useful|helpful|ideal for|best for|good for|great for|perfect for|essential for|suitable for|\
    when to use|when you|when the user|when a user|when users|when asked|whenever|if you|if the user|use case|\
    use cases|call this|call it|be called|be used|instead|not for|not needed|do not use|dont use|only use|prefer|\
    before using|before calling|after calling|after using|first step|\
    用于|适用|适合|当用户|如果用户|当需要|当你|时使用|时调用|使用此|使用本|调用此|调用本|使用场景|请使用|先调用|以便";

pub fn check(tool: &Tool, tokens: usize, findings: &mut Vec<Finding>) {
    let label = Some(tool.label.as_str());
    if tool.description().is_empty() {
        let fix = "Say what the tool does, what it returns and when to use it.";
        findings.push(Finding::error(label, "no-description", "The tool has no description.", fix));
    } else if !Prose::new(tool.description()).has(GUIDANCE) {
        let fix = "Add a sentence such as \"Use it when ...\" or \"Not for ...\".";
        findings.push(Finding::warning(label, "when-to-use", "The description does not say when to use it.", fix));
    }
    let parameters = tool.schema()["properties"].as_object().map_or(0, |all| all.len());
    if parameters > MAX_PARAMETERS {
        let message = format!("The tool has {parameters} parameters, more than {MAX_PARAMETERS}.");
        let fix = "Drop the rarely used ones, or split the tool by task.";
        findings.push(Finding::warning(label, "many-parameters", message, fix));
    }
    choices::check(tool, findings);
    if !tool.definition["annotations"]["readOnlyHint"].is_boolean() {
        let message = "`readOnlyHint` is not set, so clients must assume that the tool changes things.";
        let fix = "Set `annotations.readOnlyHint` to true or false.";
        findings.push(Finding::warning(label, "missing-hints", message, fix));
    }
    if tokens > MAX_TOKENS {
        let message = format!("The tool costs {tokens} tokens in each request, more than {MAX_TOKENS}.");
        let fix = "Shorten the descriptions, and move manuals and examples to a resource.";
        findings.push(Finding::warning(label, "token-cost", message, fix));
    }
}
