use serde_json::json;

use super::*;
use crate::{ChatModel, ChatSequence, mock};

/// A model that is lost after some steps.
struct Flaky {
    chat: ChatModel,
    steps: usize,
}

impl Primary for Flaky {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        self.chat.start(work)
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        self.chat.step(sequences);
        self.steps = self.steps.saturating_sub(1);
        for sequence in sequences.iter_mut().filter(|_| self.steps == 0) {
            sequence.downcast_mut::<ChatSequence>().end_after_panic(&self.chat);
        }
    }

    fn finish(&mut self, _: Box<dyn Sequence>) -> Attempt {
        Attempt::Lost { setback: Setback::Clean, error: Error::fault(), usage: DeviceUsage::default() }
    }

    fn max_parallel(&self) -> usize {
        1
    }

    fn reset(&mut self) {}

    fn refused_path(&self) -> Option<PathBuf> {
        None
    }
}

#[test]
fn reasoning_that_was_sent_is_not_sent_again() {
    let model = || {
        let model = mock::Model::new(&mock::qwen());
        model.script(&["<think>Hm, well.</think>Yes, it is.", "Yes, it is."]);
        model.chat
    };
    for (steps, expected) in [(1, "Hm, well."), (4, "Hm,"), (14, "Hm, well.")] {
        let mut failover =
            Failover::new(Ok(Box::new(Flaky { chat: model(), steps })), Some(Box::new(model())), Vec::new());
        let task = Arc::new(Task::Chat(mock::prompt(json!({ "prompt": "Is it?", "think": true }))));
        let mut sent = Chunk::default();
        let work = Work { task, cancel: Arc::default(), is_streamed: true };
        let completion = failover.run(work, &mut |chunk| sent.append(chunk)).unwrap().output.into_completion();
        assert_eq!((&sent.thinking[..], &sent.text[..]), (expected, "Yes, it is."), "after {steps} steps");
        assert_eq!((completion.thinking, completion.text), (Some(sent.thinking), sent.text));
    }
}
