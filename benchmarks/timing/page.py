"""Start `unveil serve`, and time its page in Chromium."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from timing.measurement import UNVEIL, MeasuredProcess, Measurement, MeasurementError

if TYPE_CHECKING:
    from playwright.sync_api import Page

CHROMIUM = shutil.which("chromium")
TIMEOUT_MS = 120_000

# Polls on each frame, because Playwright's own waits poll at intervals of up to 500 ms.
_WAIT_FOR_PREVIEW_SCRIPT = """(timeout) => new Promise((resolve) => {
    const deadline = performance.now() + timeout;
    const poll = () => {
        if (divider.hidden && performance.now() < deadline) requestAnimationFrame(poll);
        else resolve(!divider.hidden);
    };
    poll();
})"""


class PageClient:
    def __init__(self, page: Page, url: str) -> None:
        self._page, self._url = page, url

    def measure_removal(
        self, source: Path, output_directory: Path | None = None, quality: str = "standard"
    ) -> Measurement:
        """Time from selecting `source` to its download, or to its preview if `output_directory` is None."""
        page = self._page
        page.goto(self._url)
        page.wait_for_selector("body[data-ready]")
        page.locator("#quality").select_option(quality, force=True)
        start = time.perf_counter()
        page.set_input_files("#file-input", source)
        try:
            if not page.evaluate(_WAIT_FOR_PREVIEW_SCRIPT, TIMEOUT_MS):
                raise MeasurementError(f"{source}: no preview after {TIMEOUT_MS} ms")
            if output_directory:
                with page.expect_download() as download:
                    page.dispatch_event("#download", "click")
                download.value.save_as(output_directory / download.value.suggested_filename)
            seconds = time.perf_counter() - start
            page.wait_for_selector("#canvas[aria-busy=false]")
        finally:
            page.get_by_role("button", name="Clear photos").click()  # Otherwise a reload restores the photo.
            page.get_by_text("Deleted all photos").wait_for()
        return Measurement(seconds)


def create_server(model_arguments: Sequence[object]) -> MeasuredProcess:
    """The server listens on a free loopback port, and its first line is its URL."""
    return MeasuredProcess([*UNVEIL, "serve", "--port", 0, *model_arguments])


@contextmanager
def open_page(model_arguments: Sequence[object], warm_up_photo: Path) -> Iterator[PageClient]:
    from playwright.sync_api import sync_playwright

    with create_server(model_arguments) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        client = PageClient(page, server.read_line())
        with tempfile.TemporaryDirectory() as directory:
            client.measure_removal(warm_up_photo, Path(directory))
        yield client
