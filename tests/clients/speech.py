"""Speaks and listens through the real wyoming and openai libraries. Run by scripts/check-clients."""

import asyncio
import sys
from importlib.metadata import version

import openai
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.error import Error
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeStopped, SynthesizeVoice

TEXT = "The kitchen light is on. The door is closed."


def assert_heard(text):
    assert "kitchen light" in text.lower() and "closed" in text.lower(), text


async def expect(client, kind):
    event = await client.read_event()
    assert kind.is_type(event.type), event
    return kind.from_event(event)


async def check_wyoming(uri):
    async with AsyncClient.from_uri(uri) as client:
        await client.write_event(Describe().event())
        info = await expect(client, Info)
        assert "en" in info.asr[0].models[0].languages and info.tts[0].supports_synthesize_streaming
        voice = SynthesizeVoice(name=info.tts[0].voices[0].name)

        await client.write_event(SynthesizeStart(voice=voice).event())
        await client.write_event(SynthesizeChunk(TEXT[:30]).event())
        start = await expect(client, AudioStart)
        for event in (SynthesizeChunk(TEXT[30:]), Synthesize(TEXT, voice), SynthesizeStop()):
            await client.write_event(event.event())
        chunks = []
        while not AudioStop.is_type((event := await client.read_event()).type):
            chunks.append(AudioChunk.from_event(event))
        await expect(client, SynthesizeStopped)

        for event in (Transcribe(language="en"), start, *chunks, AudioStop()):
            await client.write_event(event.event())
        assert_heard((await expect(client, Transcript)).text)

        await client.write_event(Synthesize(TEXT, SynthesizeVoice(name="absent")).event())
        assert (await expect(client, Error)).code == "model_not_found"


def check_openai(url, key):
    audio = openai.OpenAI(base_url=f"{url}/v1", api_key=key).audio
    speech = {"model": "tts-1", "voice": "alloy", "input": TEXT}
    file = {"model": "whisper-1", "file": ("speech.wav", audio.speech.create(**speech).content)}
    assert_heard(audio.transcriptions.create(**file).text)
    assert_heard(audio.transcriptions.create(response_format="text", language="en", **file))
    verbose = audio.transcriptions.create(response_format="verbose_json", timestamp_granularities=["segment"], **file)
    assert_heard(" ".join(segment.text for segment in verbose.segments))
    assert_heard(list(audio.transcriptions.create(stream=True, **file))[-1].text)
    with audio.speech.with_streaming_response.create(response_format="pcm", **speech) as response:
        seconds = sum(map(len, response.iter_bytes())) / 2 / 24_000
    assert abs(seconds / verbose.duration - 1) < 0.25, (seconds, verbose.duration)
    try:
        audio.transcriptions.create(model="whisper-1", file=("notes.txt", b"Not audio."))
    except openai.BadRequestError as error:
        assert "unknown format" in error.message
    else:
        sys.exit("text was transcribed")


if __name__ == "__main__":
    url, key, uri = sys.argv[1:]
    asyncio.run(check_wyoming(uri))
    check_openai(url, key)
    print(f"wyoming {version('wyoming')} and openai {version('openai')} speak and listen.")
