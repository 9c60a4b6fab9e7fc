"""How fast a voice speaks on one core and on all, and whether a recogniser hears its words again."""

import json
import re
import socket
import statistics
import sys
import tempfile
import time
import urllib.request
import wave
from io import BytesIO
from pathlib import Path

from tools.serving import daemon

ROUNDS = 3
# Of each sentence, for the recogniser. No two are the same.
READINGS = 8
# Model-written, with no numbers, which have several spellings.
SENTENCES = [
    "The kitchen light is on.",
    "I have locked the front door and closed the garage.",
    "It will rain this afternoon, so take an umbrella.",
    "Which room do you mean?",
    "Your shopping list has milk, bread, apples and coffee.",
    "The washing machine has finished.",
    "Sorry, there is no fan in the bedroom.",
    "Bread needs flour, water, salt and yeast, and an oven that is very hot.",
    "The robot turned left at the stairs, waited for the cat to pass, and stopped beside the table near the window.",
    "Good morning! The house is warm and all the windows are closed.",
]


def speak(url: str, text: str) -> tuple[bytes, float]:
    """The WAV, and the seconds that it took."""
    began = time.perf_counter()
    with urllib.request.urlopen(f"{url}/v1/audio/speech", json.dumps({"input": text}).encode()) as response:
        return response.read(), time.perf_counter() - began


def duration(wav: bytes) -> float:
    """Without the digital silence that follows each sentence, which takes no work."""
    with wave.open(BytesIO(wav)) as file:
        rate: int = file.getframerate()
        return len(re.sub(rb"\0{200,}", b"", file.readframes(len(wav)))) / 2 / rate


def transcribe(url: str, wav: bytes) -> str:
    body = b'--part\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + wav + b"\r\n--part--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=part"}
    with urllib.request.urlopen(urllib.request.Request(f"{url}/v1/audio/transcriptions", body, headers)) as response:
        return str(json.load(response)["text"])


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def configure(scratch: str, models: list[str], more: str) -> tuple[Path, str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    tables = [f'[[model]]\nname = "m{n}"\npath = {json.dumps(str(Path(m).resolve()))}' for n, m in enumerate(models)]
    config = Path(scratch, "promptd.toml")
    lines = ['state_dir = "."', 'runtime_dir = "."', *tables, "[http]", f'listen = "{address}"', more]
    config.write_text("\n".join(lines))
    return config, f"http://{address}"


def peak_mb(pid: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024 / 1e6


def measure(promptd: str, scratch: str, voice: str, is_one_core: bool) -> None:
    config, url = configure(scratch, [voice], "[board]\ncpus = [0]" if is_one_core else "")
    # espeak-ng and the transport would otherwise have the other cores.
    with daemon(promptd, config, ["taskset", "--cpu-list", "0"] if is_one_core else []) as (pid, _):
        rounds = [[speak(url, sentence) for sentence in SENTENCES] for _ in range(ROUNDS)]
        speeds = [sum(duration(wav) for wav, _ in made) / sum(seconds for _, seconds in made) for made in rounds]
        first = statistics.median(made[0][1] for made in rounds)
        print(f"{'one core' if is_one_core else 'all cores'}: {statistics.median(speeds):.1f} times real time;", end="")
        print(f" {SENTENCES[0]!r} in {first * 1000:.0f} ms; at most {peak_mb(pid):.0f} MB", flush=True)


def main(promptd: str, voice: str, recognizer: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for is_one_core in (True, False):
            measure(promptd, scratch, voice, is_one_core)
        config, url = configure(scratch, [voice, recognizer], "")
        with daemon(promptd, config):
            heard = [(sentence, transcribe(url, speak(url, sentence)[0])) for sentence in SENTENCES * READINGS]
    wrong = [text for sentence, text in heard if words(text) != words(sentence)]
    print(f"{len(heard) - len(wrong)} of {len(heard)} are heard again word for word", *wrong, sep="\n  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
