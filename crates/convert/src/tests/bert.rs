use promptd_tokenizer::WordPiece;

use super::*;

#[test]
fn the_pooling_is_that_of_the_folders_modules() {
    let pooling = |checkpoint: &Checkpoint| import(checkpoint).require::<u32>("bert.pooling_type").unwrap();
    let modules = |classes: &[&str]| {
        let modules = classes.iter().map(|class| json!({ "type": format!("sentence_transformers.models.{class}") }));
        let mut checkpoint = Checkpoint::bert(false);
        checkpoint.json.insert(MODULES, modules.collect());
        checkpoint
    };
    let usual = || modules(&["Transformer", "Pooling", "Normalize"]);
    assert_eq!(pooling(&Checkpoint::bert(false)), 1);
    assert_eq!(pooling(&Checkpoint::bert(true)), 4);
    assert_eq!(pooling(&usual().set(POOLING, "pooling_mode", json!("cls"))), 2);
    let first = usual().set(POOLING, "pooling_mode_cls_token", json!(true));
    let first = first.set(POOLING, "pooling_mode_mean_tokens", json!(false));
    assert_eq!(pooling(&first), 2);

    assert_refused(&first.set(POOLING, "pooling_mode_max_tokens", json!(true)), |_| (), "the pooling");
    assert_refused(&usual(), |_| (), "1_Pooling/config.json is missing");
    assert_refused(&modules(&["Transformer", "Pooling", "Dense"]), |_| (), "\"Dense\" module");
}

#[test]
fn a_plain_list_of_words_is_the_same_vocabulary_as_the_tokenizers_file() {
    let checkpoint = Checkpoint::bert(false);
    let list = |folder: &Path| {
        let vocabulary = checkpoint.json[TOKENIZER]["model"]["vocab"].as_object().unwrap();
        let mut words = Vec::from_iter(vocabulary.keys().map(String::as_str));
        words.sort_by_key(|word| vocabulary[*word].as_u64());
        fs::write(folder.join(WORD_LIST), words.join("\r\n")).unwrap();
        fs::remove_file(folder.join(TOKENIZER)).unwrap();
    };
    for gguf in [import(&checkpoint), import_with(&checkpoint, Quant::F16, list).unwrap()] {
        let pieces = WordPiece::from_gguf(&gguf).unwrap();
        assert_eq!((pieces.cls, pieces.sep, pieces.encode("The LÍGHTS, 龜")), (2, 3, vec![4, 5, 6, 7, 1]));
    }
    let cased = import(&Checkpoint::bert(false).set(TOKENIZER_CONFIG, "do_lower_case", json!(false)));
    assert_eq!(WordPiece::from_gguf(&cased).unwrap().encode("The líghts the"), [1, 1, 4]);
}

#[test]
fn a_bert_that_gives_no_vector_or_score_is_refused() {
    for (file, key, value, cause) in [
        (CONFIG, "id2label.1", json!("other"), "neither a vector nor one score"),
        (CONFIG, "architectures", json!(["BertForQuestionAnswering"]), "neither a vector nor one score"),
        (CONFIG, "position_embedding_type", json!("alibi"), "alibi"),
        (CONFIG, "vocab_size", json!(9), "but vocab_size is 9"),
        (TOKENIZER, "model.type", json!("Unigram"), "\"Unigram\" tokenizer"),
    ] {
        assert_refused(&Checkpoint::bert(true).set(file, key, value), |_| (), cause);
    }
}
