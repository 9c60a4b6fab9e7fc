//! What one generation is to do. A request may take several, each with its own prompt and purpose.

use std::sync::Arc;

use crate::template::Appendix;
use crate::{Prompt, Task, Tool, ToolChoice};

#[derive(Clone)]
pub struct GenerationSpec {
    task: Arc<Task>,
    /// The tools as the prompt shows them, if those are not the ones that constrain the reply.
    pub shown: Option<Arc<[Tool]>>,
    pub appendix: Appendix,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    Answer,
    /// The last answer again, with the user's numbers in digits.
    InDigits,
    /// The last answer had nothing to say. This one starts with a word, and after a result it makes no call.
    Words,
    /// Only to see what the model writes for this field.
    Recheck(String),
    /// Only to learn whether a sentence is a command.
    Classify,
}

impl GenerationSpec {
    pub fn of_task(task: Arc<Task>) -> Self {
        Self { task, shown: None, appendix: Appendix::default(), purpose: Purpose::Answer }
    }

    pub fn new(prompt: Prompt, purpose: Purpose) -> Self {
        Self { purpose, ..Self::of_task(Arc::new(Task::Chat(prompt))) }
    }

    pub fn prompt(&self) -> &Prompt {
        self.task.prompt()
    }

    pub fn with_purpose(&self, purpose: Purpose) -> Self {
        Self { purpose, ..self.clone() }
    }

    /// The same prompt, with a reply that must call the tool with this `name`.
    pub fn calling(&self, name: String) -> Self {
        let prompt = Prompt { tool_choice: ToolChoice::Named(name), ..self.prompt().clone() };
        Self { task: Arc::new(Task::Chat(prompt)), ..self.clone() }
    }

    pub fn shown_tools(&self) -> &[Tool] {
        match &self.shown {
            Some(shown) => shown,
            // A small model that sees tools will try to call them.
            None if self.prompt().tool_choice == ToolChoice::None => &[],
            None => &self.prompt().tools,
        }
    }

    /// Whether its text is for the caller.
    pub fn is_answer(&self) -> bool {
        matches!(self.purpose, Purpose::Answer | Purpose::InDigits | Purpose::Words)
    }
}
