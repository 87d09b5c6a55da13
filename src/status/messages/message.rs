//! The parts of a message, and their order.

use std::{fmt, time::Duration};

use crate::time::Time;

/// Displays as `Cause. Effect; advice; purpose: command`, whatever the order of construction.
#[derive(Default)]
pub struct Message {
    sentences: Vec<String>,
    advice: Vec<String>,
    /// The purpose of the command, a colon, and the command.
    command: Option<String>,
}

impl Message {
    pub(super) fn new(cause: String) -> Self {
        Self::default().with_sentence(cause)
    }

    pub(super) fn with_sentence(mut self, sentence: String) -> Self {
        self.sentences.push(sentence);
        self
    }

    pub(super) fn with_advice(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }

    pub(super) fn with_command(mut self, purpose: &str, command: String) -> Self {
        self.command = Some(format!("{purpose}: {command}"));
        self
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.sentences.join(". "))?;
        for advice in &self.advice {
            write!(formatter, "; {advice}")?;
        }
        if let Some(command) = &self.command {
            write!(formatter, "; {command}")?;
        }
        Ok(())
    }
}

/// Removes the final full stop from the `text` of another component, so that it can be embedded.
pub fn trim_full_stop(text: &str) -> &str {
    text.trim_end_matches(['.', ' '])
}

/// Rounds up, so that a deadline in a message is never earlier than the actual one.
pub fn round_up_to_second(time: Time) -> Time {
    (time + Duration::from_millis(999)).truncate_to_second()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_comes_last_regardless_of_the_order_of_construction() {
        let message = Message::new("Cause".into())
            .with_command("to fix it", "kubectl get pods".into())
            .with_advice("advice")
            .with_sentence("Effect".into());
        assert_eq!(
            message.to_string(),
            "Cause. Effect; advice; to fix it: kubectl get pods"
        );
    }
}
