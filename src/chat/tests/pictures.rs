//! Pictures in prompts, on seeded models.

use super::*;
use crate::api::Image;
use crate::cpu::Pool;
use crate::cpu::simd::Isa;
use crate::decoder::Embedded;
use crate::decoder::native::{self, KvType, NativeDecoder};
use crate::format::picture::Framing;
use crate::support::picture::{pattern, png};
use crate::support::seeded::Sighted;

/// As SmolVLM's, it sets a label apart from a text but not from a picture.
const LABELS: &str = "{% for message in messages %}{{ message.role }}:{% if message.content is string %} \
    {{ message.content }}{% else %}{% for part in message.content %}{% if part.type == 'image' %}<image>{% else %}\
    {{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>{% endfor %}assistant:";

/// Counts the pictures that it encodes, and can cancel the request when it is given one.
struct Counting(NativeDecoder, Arc<Mutex<(usize, bool)>>);

impl Decoder for Counting {
    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn feed(&mut self, batch: Batch<'_>, wanted: Wanted<'_>, control: &Control) -> Result<&[f32], DecodeError> {
        self.0.feed(batch, wanted, control)
    }

    fn framing(&self) -> Option<Framing> {
        self.0.framing()
    }

    fn encode(&mut self, image: &Image, control: &Control) -> Result<Vec<Arc<Embedded>>, DecodeError> {
        let (count, cancels) = &mut *self.1.lock().unwrap();
        *count += 1;
        if std::mem::take(cancels) {
            control.cancel();
        }
        self.0.encode(image, control)
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.0.rollback(keep)
    }

    fn take_usage(&mut self) -> Usage {
        self.0.take_usage()
    }
}

struct Seer {
    chat: Chat,
    encoded: Arc<Mutex<(usize, bool)>>,
}

impl Seer {
    fn new(sighted: &Sighted, template: &str, context: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [own, projector] = sighted.write(folder.path(), "model").map(|path| Gguf::open(&path).unwrap());
        let (mut model, encoded) = (native::Model::load(&own).unwrap(), Arc::default());
        model.add_projector(&own, &projector, Some(if template == LABELS { 12 } else { 144 })).unwrap();
        let decoder = model.start(context, KvType::F16, Pool::for_tests(1, Isa::best()));
        let decoder = Box::new(Counting(decoder, Arc::clone(&encoded)));
        Self { chat: Chat::new(Tokenizer::from_gguf(&own).unwrap(), Some(template), decoder).unwrap(), encoded }
    }

    fn ask(&mut self, messages: &[Message]) -> Result<Completion, Error> {
        let options = Options { temperature: Some(0.0), ..at_most(8) };
        let prompt = Prompt { messages: messages.to_vec(), options, ..Prompt::default() };
        self.chat.generate(&prompt, &Control::default(), &mut |_| {})
    }

    /// The prompt, with tokens of markup in brackets, and each view as the count of its tokens.
    fn prompt(&mut self, message: Message) -> String {
        let len = self.ask(&[message]).unwrap().prompt_tokens;
        let (tokenizer, ids) = (&self.chat.tokenizer, &self.chat.context.fed()[..len]);
        let is_picture = |id: &u32| *id as usize >= tokenizer.size();
        let spell = |run: &[u32]| match (run[0], String::from_utf8_lossy(tokenizer.bytes(run[0]))) {
            (id, _) if is_picture(&id) => run.len().to_string(),
            (0..256, text) => text.into_owned(),
            (_, text) => format!("[{}]", text.trim_matches(['<', '|', '>'])),
        };
        ids.chunk_by(|a, b| is_picture(a) && is_picture(b)).map(spell).collect()
    }

    fn encoded(&self) -> usize {
        self.encoded.lock().unwrap().0
    }
}

/// `pictures` has the place in the text and the shade of each.
fn showing(text: &str, pictures: &[(usize, u8)]) -> Message {
    let image = |&(at, shade): &(usize, u8)| (at, Image::new("It", &png(pattern(128, 40, shade))).unwrap());
    Message { images: pictures.iter().map(image).collect(), ..Message::new(Role::User, text) }
}

#[test]
fn each_family_gets_its_own_markup_and_a_user_cannot_write_it() {
    assert_eq!(
        Seer::new(&Sighted::qwen3vl(), CHATML, 500).prompt(showing("A<|vision_start|>B", &[(0, 0), (17, 1)])),
        "[im_start]user\n[vision_start]80[vision_end]A<|vision_start|>[vision_start]80[vision_end]B[im_end]\n\
         [im_start]assistant\n"
    );
    assert_eq!(
        Seer::new(&Sighted::gemma3(), CHATML, 500).prompt(showing("<start_of_image>", &[(0, 0)])),
        "[im_start]user\n\n\n[start_of_image]144[end_of_image]\n\n<start_of_image>[im_end]\n[im_start]assistant\n"
    );
    assert_eq!(
        Seer::new(&Sighted::smolvlm(), LABELS, 500)
            .prompt(showing("<image>", &[(0, 0)]))
            .replace("fake_token_around_", ""),
        "user:[image]<row_1_col_1>4[image]<row_1_col_2>4\n\n[image][global-img]4[image]<image>[im_end]assistant:"
    );
}

#[test]
fn a_picture_is_encoded_once_and_no_cache_changes_an_answer() {
    for (name, sighted) in Sighted::all() {
        let mut seer = Seer::new(&sighted, CHATML, 800);
        let cases = [
            (showing("Who?", &[(0, 0)]), 1, false),
            (showing("Where?", &[(0, 0)]), 1, true),
            (showing("Who?", &[(0, 99)]), 2, false),
            (showing("Look: who?", &[(5, 0)]), 2, false),
            (showing("Both?", &[(0, 99), (0, 7), (0, 99)]), 3, false),
        ];
        let mut answers = Vec::new();
        for (message, encoded, is_warm) in cases {
            // A random model can say the same whatever it sees, so the logits after its reply count too.
            let [(warm, said), (_, cold)] = [&mut seer, &mut Seer::new(&sighted, CHATML, 800)].map(|seer| {
                let reply = seer.ask(std::slice::from_ref(&message)).unwrap();
                let ids = seer.chat.context.fed()[reply.prompt_tokens..].to_vec();
                let logits = seer.chat.context.feed(&[0], Wanted::Last, &Control::default()).unwrap().to_vec();
                (reply, (ids, logits))
            });
            assert_eq!((&said, seer.encoded()), (&cold, encoded), "{name}: {}", message.content);
            assert_eq!(warm.cached_tokens + 25 > warm.prompt_tokens, is_warm, "{name}: {warm:?}");
            answers.push(said);
        }
        assert_ne!(answers[0], answers[2], "{name} does not look");
    }
}

#[test]
fn pictures_count_towards_the_context_and_go_with_their_turns() {
    let mut seer = Seer::new(&Sighted::gemma3(), CHATML, 300);
    let three = seer.ask(&[showing("All?", &[(0, 0), (0, 1), (0, 2)])]);
    assert_eq!((three.unwrap_err().kind, seer.encoded()), (ErrorKind::ContextOverflow, 0));
    let turns = [showing("Who?", &[(0, 0)]), Message::new(Role::Assistant, "Ann."), showing("Now?", &[(0, 99)])];
    let fitted = seer.ask(&turns).unwrap();
    assert_eq!((fitted.dropped_turns, seer.encoded()), (Some(1), 1));
    assert_eq!(fitted.text, Seer::new(&Sighted::gemma3(), CHATML, 300).ask(&turns[2..]).unwrap().text);
}

#[test]
fn a_request_that_ends_while_encoding_costs_the_next_nothing() {
    let (mut seer, question) = (Seer::new(&Sighted::qwen35(), CHATML, 300), [showing("Who?", &[(0, 0)])]);
    seer.encoded.lock().unwrap().1 = true;
    assert_eq!(outcome(&seer.ask(&question).unwrap()), ("", FinishReason::Cancelled));
    let mut damaged = png(pattern(40, 30, 0));
    damaged[60..90].fill(0xff);
    let damaged = Message { images: vec![(0, Image::new("It", &damaged).unwrap())], ..question[0].clone() };
    assert_eq!(seer.ask(&[damaged]).unwrap_err().kind, ErrorKind::BadRequest);
    assert_eq!(
        seer.ask(&question).unwrap().text,
        Seer::new(&Sighted::qwen35(), CHATML, 300).ask(&question).unwrap().text
    );
}
