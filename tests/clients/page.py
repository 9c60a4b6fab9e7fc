"""Uses the status page in Chromium, as a person would. Run by scripts/check-page."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

WIDTHS = {"phone": 360, "desk": 1200}


def log_in(page: Page, key: str) -> None:
    expect(page.locator("#state")).to_have_text("locked")
    assert "parrot" not in page.content()
    for given, message in (
        ("wrong", "The API key is wrong."),
        ("clé", "A key is in ASCII, without spaces."),
        (key, ""),
    ):
        page.get_by_label("API key").fill(f" {given} ")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_have_text(message)
    expect(page.locator("#state")).to_have_text("ready")
    page.reload()
    expect(page.locator("#models")).to_contain_text("parrot")


def send(page: Page, model: str, prompt: str) -> None:
    page.get_by_label("Model", exact=True).select_option(model)
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_role("button", name="Send").click()


def attach(page: Page, button: str, file: Path) -> None:
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button, exact=True).click()
    chooser.value.set_files(file)


def check_asking(page: Page, markup: str, files: Path) -> None:
    answer, outcome, remove = page.locator("#answer"), page.locator("#outcome"), page.locator("#attached button")
    expect(page.get_by_label("Model", exact=True)).to_have_value("")
    send(page, "", "Hi")
    expect(outcome).to_contain_text("parrot on cpu · stop")
    assert answer.text_content() == markup and answer.locator("*").count() == 0
    send(page, "", " ")
    expect(outcome).to_have_text("The prompt is empty.")

    attach(page, "Picture", files / "picture.png")
    send(page, "", "")
    expect(outcome).to_contain_text("eyes on cpu")
    remove.click()
    attach(page, "Audio file", files / "picture.png")
    send(page, "", "")
    expect(outcome).to_have_text("This browser cannot read picture.png as audio.")

    attach(page, "Audio file", files / "question.wav")
    page.get_by_label("Speak").check()
    send(page, "", "")
    expect(outcome).to_contain_text("parrot on cpu · stop")
    expect(page.locator("#heard")).to_have_text("Heard: open sesame now")
    assert page.evaluate("window.sounds") > 0
    page.get_by_label("Speak").uncheck()
    remove.click()

    page.get_by_role("button", name="Record", exact=True).click()
    page.get_by_role("button", name="Stop recording").wait_for()
    page.wait_for_timeout(2000)
    send(page, "ears", "")
    expect(answer).to_contain_text("open sesame now")
    remove.click()


def check_watching(page: Page, pictures: list[str]) -> None:
    expect(page.locator("#findings")).to_contain_text("absent would not load")
    expect(page.locator("#transports")).to_contain_text("127.0.0.1:")
    expect(page.locator("#speeds .bars").first.locator("div")).to_have_count(3)
    assert page.locator("#memory .stack div").nth(1).bounding_box()["width"] > 0
    send(page, "rambler", "Go on. " * 100)
    expect(page.locator("#requests")).to_contain_text(re.compile(r"rambler.*prefill\d+ of 7\d\d"))
    expect(page.locator("#requests")).to_contain_text(re.compile(r"decode\d+"))
    for name, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for folder in pictures:
            page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#recent")).to_contain_text("cancelled")


def main(url: str, key: str, markup: str, pid: str, files: str, *pictures: str) -> None:
    expect.set_options(timeout=30_000)
    microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={files}/question.wav"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=microphone)
        page = browser.new_context(permissions=["microphone"]).new_page()
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.add_init_script("""window.sounds = 0;
            const start = AudioBufferSourceNode.prototype.start;
            AudioBufferSourceNode.prototype.start = function (at) { window.sounds++; start.call(this, at); };""")
        page.goto(url)
        log_in(page, key)
        check_asking(page, markup, Path(files))
        check_watching(page, list(pictures))
        os.kill(int(pid), signal.SIGTERM)
        expect(page.locator("#state")).to_have_text("no answer")
        assert not faults, faults
        print(f"The page works in Chromium {browser.version}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
