// Recording and playing. Browsers record Opus or AAC, which the daemon does not read, so all audio goes as WAV.

const RATE = 16_000;

export const canRecord = Boolean(navigator.mediaDevices && window.MediaRecorder);

/** Any audio that the browser can decode, in 16-bit mono. */
export async function toWav(blob) {
  const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await blob.arrayBuffer());
  const channels = Array.from({ length: sound.numberOfChannels }, (_, at) => sound.getChannelData(at));
  const pcm = Int16Array.from({ length: sound.length }, (_, at) => {
    const mean = channels.reduce((sum, channel) => sum + channel[at], 0) / channels.length;
    return Math.round(32_767 * Math.max(-1, Math.min(1, mean)));
  });
  const words = (...values) => Uint32Array.from(values);
  const halves = (...values) => Uint16Array.from(values);
  const format = [words(16), halves(1, 1), words(RATE, 2 * RATE), halves(2, 16)];
  return new Blob(["RIFF", words(36 + pcm.byteLength), "WAVEfmt ", ...format, "data", words(pcm.byteLength), pcm]);
}

/** Starts the microphone. The result stops it, and gives the recording. */
export async function record() {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const recorder = new MediaRecorder(stream);
  const recording = new Promise((resolve) => recorder.addEventListener("dataavailable", ({ data }) => resolve(data)));
  recorder.start();
  return () => {
    recorder.stop();
    stream.getTracks().forEach((track) => track.stop());
    return recording;
  };
}

/** Plays sentences one after another. It must be made while the user clicks. */
export class Player {
  #context = new AudioContext();
  #freeAt = 0;

  async add(base64) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const buffer = await this.#context.decodeAudioData(bytes.buffer);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const start = Math.max(this.#freeAt, this.#context.currentTime);
    source.connect(this.#context.destination);
    source.start(start);
    this.#freeAt = start + buffer.duration;
  }

  stop() {
    this.#context.close();
  }
}
