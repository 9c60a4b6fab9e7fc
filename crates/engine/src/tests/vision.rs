//! Images in prompts, on seeded models.

use promptd_fixtures::images::{pattern, png};
use promptd_fixtures::seeded::VisionModel;
use promptd_image::{Image, ImagePreprocessor};
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::native::{KvType, NativeDecoder};
use promptd_model::{DeviceUsage, TileEmbeddings, native};

use super::*;
use crate::images::PromptImage;

/// As SmolVLM's, it sets a label apart from a text but not from an image.
const LABELS: &str = "{% for message in messages %}{{ message.role }}:{% if message.content is string %} \
    {{ message.content }}{% else %}{% for part in message.content %}{% if part.type == 'image' %}<image>{% else %}\
    {{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>{% endfor %}assistant:";

/// Counts the images that it encodes, and can cancel the request when it is given one.
struct Counting(NativeDecoder, Arc<Mutex<(usize, bool)>>);

impl Decoder for Counting {
    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        self.0.new_kv_state()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        self.0.forward_one(input)
    }

    fn preprocessor(&self) -> Option<ImagePreprocessor> {
        self.0.preprocessor()
    }

    fn encode(
        &mut self,
        image: &Image,
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let (count, cancels) = &mut *self.1.lock().unwrap();
        if std::mem::take(cancels) {
            cancel.cancel();
        }
        let outcome = self.0.encode(image, usage, cancel);
        *count += usize::from(!matches!(outcome, Err(DecodeError::Paused)));
        outcome
    }
}

struct Rig {
    chat: ChatModel,
    encoded: Arc<Mutex<(usize, bool)>>,
}

impl Rig {
    fn new(vision: &VisionModel, template: &str, context: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [own, projector] = vision.write(folder.path(), "model").map(|path| Gguf::open(&path).unwrap());
        let (mut model, encoded) = (native::Model::load(&own).unwrap(), Arc::default());
        model.add_projector(&own, &projector, Some(if template == LABELS { 12 } else { 144 })).unwrap();
        let decoder = model.start(context, KvType::F16, Pool::for_tests(1, Isa::best()));
        let decoder = Box::new(Counting(decoder, Arc::clone(&encoded)));
        Self { chat: ChatModel::new(Tokenizer::from_gguf(&own).unwrap(), Some(template), decoder).unwrap(), encoded }
    }

    fn ask(&mut self, messages: &[Message]) -> Result<Completion, Error> {
        let options = Options { temperature: Some(0.0), ..at_most(8) };
        let prompt = Prompt { messages: messages.to_vec(), options, ..Prompt::default() };
        mock::generate(&mut self.chat, &prompt, "", &Arc::default(), &mut |_| {})
    }

    /// The prompt, with tokens of markup in brackets, and each tile as the count of its tokens.
    fn prompt(&mut self, message: Message) -> String {
        let len = self.ask(&[message]).unwrap().prompt_tokens;
        let (tokenizer, ids) = (&self.chat.tokenizer, &self.chat.idle.as_ref().unwrap().tokens()[..len]);
        let is_image = |id: &u32| *id as usize >= tokenizer.size();
        let spell = |run: &[u32]| match (run[0], String::from_utf8_lossy(tokenizer.bytes(run[0]))) {
            (id, _) if is_image(&id) => run.len().to_string(),
            (0..256, text) => text.into_owned(),
            (_, text) => format!("[{}]", text.trim_matches(['<', '|', '>'])),
        };
        ids.chunk_by(|a, b| is_image(a) && is_image(b)).map(spell).collect()
    }

    fn encoded(&self) -> usize {
        self.encoded.lock().unwrap().0
    }
}

/// `images` has the place in the text and the shade of each.
fn with_images(text: &str, images: &[(usize, u8)]) -> Message {
    let image = |&(at, shade): &(usize, u8)| (at, Image::new("It", &png(pattern(128, 40, shade))).unwrap());
    Message { images: images.iter().map(image).collect(), ..Message::new(Role::User, text) }
}

#[test]
fn each_family_gets_its_own_markup_and_a_user_cannot_write_it() {
    assert_eq!(
        Rig::new(&VisionModel::qwen3vl(), CHATML, 500).prompt(with_images("A<|vision_start|>B", &[(0, 0), (17, 1)])),
        "[im_start]user\n[vision_start]80[vision_end]A<|vision_start|>[vision_start]80[vision_end]B[im_end]\n\
         [im_start]assistant\n"
    );
    assert_eq!(
        Rig::new(&VisionModel::gemma3(), CHATML, 500).prompt(with_images("<start_of_image>", &[(0, 0)])),
        "[im_start]user\n\n\n[start_of_image]144[end_of_image]\n\n<start_of_image>[im_end]\n[im_start]assistant\n"
    );
    assert_eq!(
        Rig::new(&VisionModel::smolvlm(), LABELS, 500)
            .prompt(with_images("<image>", &[(0, 0)]))
            .replace("fake_token_around_", ""),
        "user:[image]<row_1_col_1>4[image]<row_1_col_2>4\n\n[image][global-img]4[image]<image>[im_end]assistant:"
    );
}

#[test]
fn two_images_that_take_turns_at_the_encoder_both_end_and_the_more_urgent_first() {
    for (priorities, first_to_end) in [([0, 0], 0), ([0, 1], 1)] {
        let ChatModel { decoder, encoder_cache, .. } = &mut Rig::new(&VisionModel::qwen3vl(), CHATML, 500).chat;
        let requests = [0, 1].map(|index| {
            let images = PromptImage::all(&[&with_images("", &[(0, index as u8)])], decoder.preprocessor()).unwrap();
            let ids = Vec::from_iter(images[0].ids());
            let cancel = Arc::new(CancelToken::new(priorities[index]));
            cancel.set_slice_end(Some(std::time::Instant::now()));
            (PromptImage::place(images, &ids).remove(0), cancel)
        });
        let mut ended = Vec::from_iter([0, 1].into_iter().cycle().take(100).filter(|&index| {
            let (image, cancel) = &requests[index];
            encoder_cache.tiles(image, &mut **decoder, &mut DeviceUsage::default(), cancel).is_ok()
        }));
        ended.dedup();
        assert_eq!(ended[..2], [first_to_end, 1 - first_to_end]);
    }
}

#[test]
fn an_image_is_encoded_once_and_no_cache_changes_an_answer() {
    for (name, vision) in VisionModel::all() {
        let mut rig = Rig::new(&vision, CHATML, 800);
        let cases = [
            (with_images("Who?", &[(0, 0)]), 1, false),
            (with_images("Where?", &[(0, 0)]), 1, true),
            (with_images("Who?", &[(0, 99)]), 2, false),
            (with_images("Look: who?", &[(5, 0)]), 2, false),
            (with_images("Both?", &[(0, 99), (0, 7), (0, 99)]), 3, false),
        ];
        let mut answers = Vec::new();
        for (message, encoded, is_warm) in cases {
            // A random model can say the same whatever it sees, so the logits after its reply count too.
            let [(warm, said), (_, cold)] = [&mut rig, &mut Rig::new(&vision, CHATML, 800)].map(|rig| {
                let reply = rig.ask(std::slice::from_ref(&message)).unwrap();
                let ids = rig.chat.raw_context().tokens()[reply.prompt_tokens..].to_vec();
                let logits = rig
                    .chat
                    .raw_context()
                    .forward(&[0], LogitsRequest::Last, &CancelToken::default())
                    .unwrap()
                    .to_vec();
                (reply, (ids, logits))
            });
            assert_eq!((&said, rig.encoded()), (&cold, encoded), "{name}: {}", message.content);
            assert_eq!(warm.cached_tokens + 25 > warm.prompt_tokens, is_warm, "{name}: {warm:?}");
            answers.push(said);
        }
        assert_ne!(answers[0], answers[2], "{name} does not look");
    }
}

#[test]
fn images_count_towards_the_context_and_go_with_their_turns() {
    let mut rig = Rig::new(&VisionModel::gemma3(), CHATML, 300);
    let three = rig.ask(&[with_images("All?", &[(0, 0), (0, 1), (0, 2)])]);
    assert_eq!((three.unwrap_err().kind, rig.encoded()), (ErrorKind::ContextOverflow, 0));
    let turns =
        [with_images("Who?", &[(0, 0)]), Message::new(Role::Assistant, "Ann."), with_images("Now?", &[(0, 99)])];
    let fitted = rig.ask(&turns).unwrap();
    assert_eq!((fitted.dropped_turns, rig.encoded()), (Some(1), 1));
    assert_eq!(fitted.text, Rig::new(&VisionModel::gemma3(), CHATML, 300).ask(&turns[2..]).unwrap().text);
}

#[test]
fn a_request_that_ends_while_encoding_costs_the_next_nothing() {
    let (mut rig, question) = (Rig::new(&VisionModel::qwen35(), CHATML, 300), [with_images("Who?", &[(0, 0)])]);
    rig.encoded.lock().unwrap().1 = true;
    assert_eq!(outcome(&rig.ask(&question).unwrap()), ("", FinishReason::Cancelled));
    let mut damaged = png(pattern(40, 30, 0));
    damaged[60..90].fill(0xff);
    let damaged = Message { images: vec![(0, Image::new("It", &damaged).unwrap())], ..question[0].clone() };
    assert_eq!(rig.ask(&[damaged]).unwrap_err().kind, ErrorKind::BadRequest);
    assert_eq!(
        rig.ask(&question).unwrap().text,
        Rig::new(&VisionModel::qwen35(), CHATML, 300).ask(&question).unwrap().text
    );
}

#[test]
fn an_image_in_a_tools_result_reaches_the_model() {
    let call = ToolCall { id: "a".into(), name: "gate".into(), arguments: JsonObject::new(&serde_json::Map::new()) };
    let asked =
        [Message::new(Role::User, "Who?"), Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") }];
    // The first shows a result only if it is text, and the second shows none.
    let as_text = LABELS.replace("{% else %}{% for part", "{% elif message.role != 'tool' %}{% for part");
    for template in [as_text, mock::plain()] {
        let mut rig = Rig::new(&VisionModel::qwen3vl(), &template, 800);
        let mut length = |images: &[(usize, u8)]| {
            let result = Message { role: Role::Tool, ..with_images("The gate.", images) };
            rig.ask(&[&asked[..], &[result]].concat()).unwrap().prompt_tokens
        };
        // Its tile, between two tokens of markup.
        assert_eq!(length(&[(0, 0)]) - length(&[]), 82);
    }
}

#[test]
fn results_that_come_out_of_order_keep_their_images() {
    let call = |id: &str| ToolCall { id: id.into(), ..ToolCall::new("look".into(), &Default::default()) };
    let calls = Message { tool_calls: vec![call("a"), call("b")], ..Message::new(Role::Assistant, "") };
    let result =
        |id: &str, shade| Message { role: Role::Tool, tool_call_id: Some(id.into()), ..with_images(id, &[(0, shade)]) };
    let mut rig = Rig::new(&VisionModel::qwen3vl(), CHATML, 900);
    let [ordered, swapped] = [[result("a", 0), result("b", 9)], [result("b", 9), result("a", 0)]].map(|results| {
        rig.ask(&[&[Message::new(Role::User, "Look"), calls.clone()], &results[..]].concat()).unwrap();
        rig.chat.idle.as_ref().unwrap().tokens().to_vec()
    });
    assert_eq!(ordered, swapped);
}
