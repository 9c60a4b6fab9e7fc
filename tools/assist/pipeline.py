"""Plays a recorded command to a real Home Assistant pipeline whose three stages are promptd, and times each stage."""

import argparse
import asyncio
import logging
import statistics
import tempfile
import time
import wave
from collections.abc import AsyncIterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from homeassistant import bootstrap, core

from tools.assist.instance import add_agent, fill_in, helper, start

RATE = 16_000
CHUNK_SECONDS = 0.02
CHUNK_BYTES = 2 * int(RATE * CHUNK_SECONDS)
WAV_HEADER_BYTES = 44
# Each ends at this event. The first begins when the recording's last word ends.
STAGES = {
    "stt-vad-end": "Home Assistant waits for silence",
    "stt-end": "speech to text",
    "intent-end": "the model, the call and the confirmation",
    "first-sound": "text to speech, to the first sound",
}


def read_command(path: Path) -> bytes:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getsampwidth(), file.getnchannels()) != (RATE, 2, 1):
            raise SystemExit(f"{path} must be 16-bit mono at {RATE} Hz, as a satellite sends it")
        pcm: bytes = file.readframes(file.getnframes())
    return pcm


def speech_seconds(pcm: bytes) -> float:
    """Up to the last sample that has a quarter of the loudest one's level, which a room's noise does not reach."""
    levels = [abs(sample) for sample in memoryview(pcm).cast("h")]
    threshold = max(levels) / 4
    return max(at for at, level in enumerate(levels) if level >= threshold) / RATE


async def microphone(pcm: bytes, times: dict[str, float]) -> AsyncIterator[bytes]:
    """In real time, and then silence until the pipeline has heard enough."""
    spoken = speech_seconds(pcm)
    began = time.monotonic()
    times["speech-end"] = began + spoken
    for chunk in range(int(60 / CHUNK_SECONDS)):
        await asyncio.sleep(began + (chunk + 1) * CHUNK_SECONDS - time.monotonic())
        yield pcm[chunk * CHUNK_BYTES :][:CHUNK_BYTES].ljust(CHUNK_BYTES, b"\0")


async def set_up(hass: Any, options: argparse.Namespace) -> tuple[str, str]:
    """As a user would. Returns the ids of the pipeline and of the light."""
    light = {"name": options.light, "unique_id": "light", "turn_on": [], "turn_off": []}
    await bootstrap.async_setup_component(hass, "template", {"template": [{"light": [light]}]})
    host, port = options.wyoming.rsplit(":", 1)
    await fill_in(hass, hass.config_entries.flow, "wyoming", {"host": host, "port": int(port)})
    agent = await add_agent(hass, "ollama", options.url, "none", "chat")
    assist = helper("components.assist_pipeline")
    pipeline = await assist.async_create_default_pipeline(hass, "stt.promptd", "tts.promptd", "Board")
    await assist.async_update_pipeline(hass, pipeline, conversation_engine=agent, prefer_local_intents=False)
    [entity] = hass.states.async_entity_ids("light")
    return pipeline.id, entity


async def speak_to(hass: Any, pipeline: str, pcm: bytes) -> tuple[dict[str, float], dict[str, Any], bytes]:
    """The time and the data of each event, and the spoken answer."""
    stt, tts = helper("components.stt"), helper("components.tts")
    times: dict[str, float] = {}
    data: dict[str, Any] = {}
    players = []

    async def play(stream: Any) -> bytes:
        wav = b""
        async for chunk in stream.async_stream_result():
            wav += chunk
            if len(wav) > WAV_HEADER_BYTES:
                times.setdefault("first-sound", time.monotonic())
        return wav

    def note(event: Any) -> None:
        times.setdefault(event.type, time.monotonic())
        data[event.type] = event.data
        if event.type == "run-start":
            stream = tts.async_get_stream(hass, event.data["tts_output"]["token"])
            stream.use_file_cache = False
            players.append(asyncio.create_task(play(stream)))

    await helper("components.assist_pipeline").async_pipeline_from_audio_stream(
        hass,
        context=core.Context(),
        event_callback=note,
        stt_metadata=stt.SpeechMetadata("en", stt.AudioFormats.WAV, stt.AudioCodecs.PCM, 16, RATE, 1),
        stt_stream=microphone(pcm, times),
        pipeline_id=pipeline,
        tts_audio_output="wav",
    )
    if "error" in data:
        raise SystemExit(f"the pipeline failed: {data['error']}")
    return times, data, await players[0]


async def main(options: argparse.Namespace) -> None:
    pcm = read_command(options.recording)
    rounds = []
    readings = set()
    with tempfile.TemporaryDirectory() as folder:
        hass = await start(folder)
        try:
            pipeline, light = await set_up(hass, options)
            # The first round reads the prompt, which later ones find in the cache.
            for _ in range(1 + options.rounds):
                await hass.services.async_call("light", "turn_off", {"entity_id": light}, blocking=True)
                # Or the same answer would not be spoken again.
                await hass.services.async_call("tts", "clear_cache", blocking=True)
                times, data, wav = await speak_to(hass, pipeline, pcm)
                heard = data["stt-end"]["stt_output"]["text"]
                said = data["intent-end"]["intent_output"]["response"]["speech"]["plain"]["speech"]
                ends = [times[event] for event in ("speech-end", *STAGES)]
                rounds.append([later - earlier for earlier, later in pairwise(ends)])
                state = hass.states.get(light).state
                print(f"{sum(rounds[-1]):5.2f} s: heard {heard!r}, the light is {state}, said {said!r}", flush=True)
                if state != "on" or len(wav) < RATE:
                    raise SystemExit("the light is not on, or nothing was spoken")
                # No two readings of a voice are the same.
                readings.add(wav[WAV_HEADER_BYTES:])
                if len(readings) < len(rounds):
                    raise SystemExit("the answer came from Home Assistant's cache")
        finally:
            await hass.async_stop(force=True)
    for stage, seconds in zip(STAGES.values(), zip(*rounds[1:])):
        print(f"{statistics.median(seconds):5.2f} s  {stage}")
    print(f"{statistics.median(map(sum, rounds[1:])):5.2f} s  from the end of speech to the first sound")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="a WAV of a command to turn a light on")
    parser.add_argument("light", help="that light's name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--url", required=True)
    parser.add_argument("--wyoming", required=True)
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main(parser.parse_args()))
