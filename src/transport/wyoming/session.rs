//! One client's exchange: what each of its events means, and what it is sent. It does one job at a time.

use std::mem;
use std::time::Duration;

use promptd_audio::{PcmFormat, Recording};
use serde_json::{Value, json};

use super::event::{Inbound, Transcribe, if_set};
use super::frame::{self, Decoder, Piece};
use super::info;
use crate::api::{Error, ErrorKind, Reply, Request, Sound, Task, Transcription, Upload, VoiceChoice, check_size};
use crate::scheduler::{Scheduler, Speaker, Ticket};

/// For a client's next byte, while nothing is being done for it.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// The same while it streams a text, which a slow model may be writing.
const WRITING_LIMIT: Duration = Duration::from_secs(600);
/// Of each `audio-chunk`: 1,024 samples, as other servers send.
const CHUNK_BYTES: usize = 2048;
/// For a recording with no samples, and for speech with none.
const USUAL_FORMAT: PcmFormat = PcmFormat { rate: 16_000, width: 2, channels: 1 };

pub struct Session {
    scheduler: Scheduler,
    job: Job,
    /// For the next recording.
    settings: Transcribe,
    /// Whether the payload that is arriving is audio to keep.
    takes_payload: bool,
    /// An event that begins another job, and so waits for the end of this one.
    waiting: Option<Inbound>,
    output: Vec<u8>,
}

enum Job {
    None,
    Recording {
        upload: Upload,
        format: PcmFormat,
        bytes: usize,
    },
    Transcribing(Ticket),
    Speaking(Box<Speaking>),
    /// It has failed, and the rest of its audio is still to come.
    SkippingAudio,
    /// The same for its text.
    SkippingText,
}

struct Speaking {
    speaker: Speaker,
    text: Text,
    /// Once `audio-start` has been sent.
    rate: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Text {
    Whole,
    Streaming,
    Streamed,
}

impl Session {
    pub fn new(scheduler: Scheduler) -> Self {
        let settings = Transcribe::default();
        Self { scheduler, job: Job::None, settings, takes_payload: false, waiting: None, output: Vec::new() }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.job, Job::None | Job::SkippingAudio | Job::SkippingText)
    }

    /// How long the client may stay silent, if it is its turn.
    pub fn patience(&self) -> Option<Duration> {
        match self.job {
            _ if self.is_owed() => None,
            Job::Speaking(_) => Some(WRITING_LIMIT),
            _ => Some(IDLE_LIMIT),
        }
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        mem::take(&mut self.output)
    }

    /// Acts on what has arrived, until there is something to send. An error ends the connection.
    pub fn take_from(&mut self, decoder: &mut Decoder) -> Result<(), Error> {
        while !self.has_output() && (self.waiting.is_none() || !self.is_owed()) {
            let outcome = match self.waiting.take() {
                Some(event) => self.on_event(event),
                None => match decoder.next()? {
                    Some(Piece::Head(head)) => self.on_event(Inbound::read(head)?),
                    Some(Piece::Payload(audio)) => self.on_payload(&audio),
                    None => break,
                },
            };
            outcome.unwrap_or_else(|error| self.fail(&error));
        }
        Ok(())
    }

    /// Waits for the job's next result, for ever if it has none to come. It is safe to use in `select!`.
    pub async fn advance(&mut self) {
        let outcome = match &mut self.job {
            Job::Transcribing(ticket) => ticket.outcome().await.map(|reply| self.on_transcript(&reply)),
            Job::Speaking(speaking) => speaking.speaker.next().await.transpose().map(|made| self.on_sound(made)),
            _ => std::future::pending().await,
        };
        outcome.unwrap_or_else(|error| self.fail(&error));
    }

    pub fn report(&mut self, error: &Error) {
        self.send("error", &json!({ "text": error.message, "code": error.kind }));
    }

    /// Whether the client has sent all of a job that has yet to end.
    fn is_owed(&self) -> bool {
        match &self.job {
            Job::Transcribing(_) => true,
            Job::Speaking(speaking) => speaking.text != Text::Streaming,
            _ => false,
        }
    }

    fn on_event(&mut self, event: Inbound) -> Result<(), Error> {
        self.takes_payload = false;
        match event {
            Inbound::Describe => self.send("info", &info::describe(&self.scheduler)),
            Inbound::Ping(text) => self.send("pong", &json!({ "text": text })),
            Inbound::Unknown => {}
            event if self.is_owed() => self.waiting = Some(event),
            Inbound::Transcribe(settings) => self.settings = settings,
            Inbound::AudioStart(format) => self.begin_recording(format)?,
            Inbound::AudioChunk(format) => self.on_audio_chunk(format)?,
            Inbound::AudioStop => self.end_recording()?,
            // A client that streams a text sends it whole as well, for servers that do not.
            Inbound::Synthesize(..) if matches!(self.job, Job::Speaking(_) | Job::SkippingText) => {}
            Inbound::Synthesize(text, voice) => {
                self.job = Job::None;
                let mut speaking = self.speaking(voice, Text::Whole)?;
                speaking.speaker.push(&text)?;
                speaking.speaker.finish();
                self.job = Job::Speaking(speaking);
            }
            Inbound::SynthesizeStart(voice) => {
                self.job = Job::SkippingText;
                self.job = Job::Speaking(self.speaking(voice, Text::Streaming)?);
            }
            Inbound::SynthesizeChunk(text) => match &mut self.job {
                Job::Speaking(speaking) => speaking.speaker.push(&text)?,
                Job::SkippingText => {}
                _ => {
                    self.job = Job::SkippingText;
                    return Err(bad("The event synthesize-chunk came without synthesize-start."));
                }
            },
            Inbound::SynthesizeStop => match &mut self.job {
                Job::Speaking(speaking) => {
                    speaking.speaker.finish();
                    speaking.text = Text::Streamed;
                }
                Job::SkippingText => self.job = Job::None,
                _ => return Err(bad("The event synthesize-stop came without synthesize-start.")),
            },
        }
        Ok(())
    }

    fn begin_recording(&mut self, format: PcmFormat) -> Result<(), Error> {
        self.job = Job::Recording { upload: self.scheduler.memory().begin_upload(), format, bytes: 0 };
        Ok(format.check(0)?)
    }

    /// Other servers need no `audio-start`, so some clients send none.
    fn on_audio_chunk(&mut self, format: PcmFormat) -> Result<(), Error> {
        match &mut self.job {
            Job::SkippingAudio => return Ok(()),
            Job::Recording { format: own, bytes: 1.., .. } if *own != format => {
                return Err(bad("The audio changed its rate, width or channels on the way."));
            }
            Job::Recording { bytes: 1.., .. } => {}
            _ => self.begin_recording(format)?,
        }
        self.takes_payload = true;
        Ok(())
    }

    fn on_payload(&mut self, audio: &[u8]) -> Result<(), Error> {
        let (Job::Recording { upload, format, bytes }, true) = (&mut self.job, self.takes_payload) else {
            return Ok(());
        };
        *bytes += audio.len();
        check_size(*bytes)?;
        format.check(*bytes)?;
        upload.append(audio)
    }

    fn end_recording(&mut self) -> Result<(), Error> {
        let Transcribe { name, language, transcript_names } = mem::take(&mut self.settings);
        let recording = match mem::replace(&mut self.job, Job::None) {
            Job::SkippingAudio => return Ok(()),
            Job::Recording { upload, format, .. } => Recording::from_pcm(upload.finish()?, format)?,
            _ => Recording::from_pcm(Vec::new(), USUAL_FORMAT)?,
        };
        let prompt = transcript_names.map(|names| names.join(", "));
        let task = Task::Transcription(Transcription { recording, language: if_set(language), prompt });
        self.job = Job::Transcribing(self.scheduler.submit(Request { model: if_set(name), ..Request::new(task) }));
        Ok(())
    }

    fn on_transcript(&mut self, reply: &Reply) {
        self.job = Job::None;
        self.send("transcript", &json!({ "text": reply.output.text(), "language": reply.output.language() }));
    }

    fn speaking(&self, voice: VoiceChoice, text: Text) -> Result<Box<Speaking>, Error> {
        Ok(Box::new(Speaking { speaker: self.scheduler.speaker(voice, 0)?, text, rate: None }))
    }

    /// All the sentences are one stream of audio. `made` is `None` after the last.
    fn on_sound(&mut self, made: Option<(Reply, Sound)>) {
        let Job::Speaking(speaking) = &mut self.job else { return };
        let text = speaking.text;
        let rate = speaking.rate.or(made.as_ref().map(|(_, sound)| sound.rate)).unwrap_or(USUAL_FORMAT.rate);
        let format = json!({ "rate": rate, "width": USUAL_FORMAT.width, "channels": USUAL_FORMAT.channels });
        if speaking.rate.replace(rate).is_none() {
            self.send("audio-start", &format);
        }
        let Some((_, sound)) = made else {
            self.job = Job::None;
            self.send("audio-stop", &json!({}));
            if text == Text::Streamed {
                self.send("synthesize-stopped", &json!({}));
            }
            return;
        };
        for chunk in sound.pcm.chunks(CHUNK_BYTES) {
            frame::write(&mut self.output, "audio-chunk", &format, chunk);
        }
    }

    /// Ends the job. What the client has yet to send of it earns no second error.
    fn fail(&mut self, error: &Error) {
        self.job = match &self.job {
            Job::Recording { .. } => Job::SkippingAudio,
            Job::Speaking(speaking) if speaking.text == Text::Streaming => Job::SkippingText,
            Job::SkippingText => Job::SkippingText,
            _ => Job::None,
        };
        self.report(error);
    }

    fn send(&mut self, kind: &str, data: &Value) {
        frame::write(&mut self.output, kind, data, &[]);
    }
}

fn bad(message: &str) -> Error {
    Error::new(ErrorKind::BadRequest, message)
}
