use std::sync::Arc;

use promptd_tokenizer::Kind;
use promptd_tokenizer::fixture::{byte_level, show};

use super::*;
use crate::FinishReason;

const CONTEXT: usize = 16;

/// Encodes a text to a pass. A vector is the text's length, and then twos.
struct Counter;

impl TextEncoder for Counter {
    fn context(&self) -> usize {
        CONTEXT
    }

    fn dimensions(&self) -> usize {
        3
    }

    fn encode(&mut self, texts: &[Text], _: &mut DeviceUsage, _: &CancelToken) -> Result<Vec<Vec<f32>>, DecodeError> {
        Ok(vec![vec![texts[0].ids.len() as f32, 2.0, 2.0]])
    }
}

fn preprocessor() -> TextPreprocessor {
    let tokenizer = byte_level(&[("<|endoftext|>", Kind::Control), ("<|ask|>", Kind::Control)], "").into();
    TextPreprocessor::Decoder { tokenizer, pair_template: Some("<|ask|>{query}:{document}<|ask|>?".into()) }
}

fn work(task: Task) -> Work {
    Work { task: Arc::new(task), cancel: Arc::default(), is_streamed: false }
}

fn embedding(texts: &[&str], truncates: bool, dimensions: Option<usize>) -> Work {
    work(Task::Embedding(Embedding { texts: texts.iter().map(|&text| text.into()).collect(), truncates, dimensions }))
}

fn run(work: Work) -> Result<Output, Error> {
    Ok(EmbeddingModel::new(preprocessor(), Counter).run(work, &mut |_| ())?.output)
}

#[test]
fn vectors_have_unit_length_in_as_many_dimensions_as_were_asked_for() {
    let vectors = |dimensions| match run(embedding(&[""], false, dimensions))? {
        Output::Embeddings(made) => Ok(made.vectors),
        other => panic!("{other:?}"),
    };
    assert_eq!(vectors(None), Ok(vec![vec![1.0 / 3.0, 2.0 / 3.0, 2.0 / 3.0]]));
    assert_eq!(vectors(Some(1)), Ok(vec![vec![1.0]]));
    assert_eq!(vectors(Some(4)).map_err(|error: Error| error.kind), Err(ErrorKind::BadRequest));
}

#[test]
fn a_long_text_is_refused_unless_it_may_lose_its_end() {
    let texts = ["fits with an end", "it fits exactly"];
    let error = run(embedding(&texts, false, None)).unwrap_err();
    assert_eq!(error.kind, ErrorKind::ContextOverflow);
    assert!(error.message.starts_with("Input 1 has 17 tokens, and the model takes 16"), "{error}");
    let Ok(Output::Embeddings(made)) = run(embedding(&texts, true, None)) else { panic!() };
    assert_eq!((made.reading.truncated, made.reading.prompt_tokens), (vec![0], 2 * CONTEXT));
}

#[test]
fn users_text_stays_text_and_the_end_survives_a_cut() {
    let preprocessor = preprocessor();
    let TextPreprocessor::Decoder { tokenizer, .. } = &preprocessor else { panic!() };
    let shown = |encoding: Encoding| show(tokenizer, &encoding.text.ids);
    assert_eq!(shown(preprocessor.single("<|ask|> and on", 9)), "<|ask|> ⟦<|endoftext|>⟧");
    assert_eq!(
        shown(preprocessor.pair("{document}", &[], "{query}<|ask|>", 99)),
        "⟦<|ask|>⟧{document}:{query}<|ask|>⟦<|ask|>⟧?"
    );
    assert_eq!(shown(preprocessor.pair("q", &[], "document", 8)), "⟦<|ask|>⟧q:doc⟦<|ask|>⟧?");
}

#[test]
fn a_score_is_the_sigmoid_of_its_logit_and_a_query_leaves_room_for_documents() {
    let rank = |query: &str| {
        run(work(Task::Reranking(Reranking { query: query.into(), documents: vec![String::new()], truncates: true })))
    };
    let Ok(Output::Scores(made)) = rank("") else { panic!() };
    assert_eq!(made.scores, [1.0 / (1.0 + (-4.0f64).exp())]);
    assert_eq!(rank("nine long").unwrap_err().kind, ErrorKind::ContextOverflow);
}

#[test]
fn a_long_list_takes_turns_with_a_short_one_and_can_be_cancelled() {
    let mut model = EmbeddingModel::new(preprocessor(), Counter);
    let list = embedding(&["a"; 5], false, None);
    let [mut long, mut short] = [list.clone(), embedding(&["b"], false, None)].map(|work| model.start(work));
    model.step(&mut [&mut *long, &mut *short]);
    assert!(short.is_finished() && !long.is_finished());
    assert_eq!(long.progress(), Progress { stage: Stage::Embed, done: 2, total: Some(10) });
    list.cancel.cancel();
    let Output::Embeddings(made) = model.run_on(long, &mut |_| ()).unwrap().output else { panic!() };
    assert_eq!((made.vectors.len(), made.reading.finish_reason), (0, FinishReason::Cancelled));
}
