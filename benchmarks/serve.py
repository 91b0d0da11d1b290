"""Time the page's preview and the HTTP API of `unveil serve`, then load it with concurrent uploads.

python benchmarks/serve.py [--model FILE] [--repeats N] [--uploads N]
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
from timing.baselines import load_image, reencode_images, save_image
from timing.cases import Case, Cases, build_cases, measure_warm
from timing.inputs import define_photo, define_photos
from timing.measurement import UNVEIL, Measurement, measure_command
from timing.page import create_server
from timing.runner import create_parser, create_workspace, parse_positive_integer, run_benchmark
from timing.worker import measure_seconds
from timing.workspace import Workspace


def create_client(url: str) -> httpx.Client:
    hooks = {"response": [httpx.Response.raise_for_status]}
    return httpx.Client(base_url=url, timeout=None, trust_env=False, event_hooks=hooks)


def post_remove(client: httpx.Client, photo: Path) -> bytes:
    with photo.open("rb") as file:
        return client.post("/api/remove", files={"file": file}).content


def request_preview(client: httpx.Client, photo: Path) -> None:
    """Send the requests that the page makes for its first preview."""
    with photo.open("rb") as file:
        url = "/api/photos/" + client.post("/api/photos", files={"file": file}).json()["key"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda layer: client.post(f"{url}/view", data={"layer": layer}), ("clean", "original")))


def measure_request(
    workspace: Workspace, send: Callable[[httpx.Client, Path], object], source: Path, output_directory: Path
) -> Measurement:
    with create_server(workspace.model_arguments) as server, create_client(server.read_line()) as client:
        send(client, workspace.photo)
        seconds = measure_seconds(partial(send, client, source))
    return replace(server.measurement, seconds=seconds)


def list_cases(workspace: Workspace) -> Cases:
    return build_cases(
        "preview",
        define_photos(workspace),
        reencode_images,
        page=lambda source, _: workspace.page.measure_removal(source),
    )


def list_http_cases(workspace: Workspace) -> Cases:
    inputs = define_photos(workspace)
    measure_baseline = partial(measure_warm, reencode_images, inputs[0])
    for feature, send in (("preview", request_preview), ("/api/remove", post_remove)):
        for source in inputs:
            yield Case(feature, source, "HTTP", partial(measure_request, workspace, send), measure_baseline)


def run_load_test(workspace: Workspace, upload_count: int) -> None:
    """Upload distinct photos concurrently, and compare each response with `unveil remove`."""
    source = define_photo(workspace, "large")
    image = load_image(source.get_path()).copy_memory()
    photos = [workspace.directory / f"{index}.jpg" for index in range(upload_count)]
    for index, photo in enumerate(photos):
        save_image(image.wrap(x=150 * index, y=0), photo)
    with (
        create_server(workspace.model_arguments) as server,
        create_client(server.read_line()) as client,
        ThreadPoolExecutor(upload_count) as pool,
    ):
        client.get("/")
        start, page_latencies = time.perf_counter(), []
        futures = [pool.submit(post_remove, client, photo) for photo in photos]
        while not (page_latencies and all(future.done() for future in futures)):
            page_latencies.append(measure_seconds(lambda: client.get("/")))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
    measure_command([*UNVEIL, "remove", *photos, *workspace.model_arguments])
    match_count = sum(
        future.result() == photo.with_suffix(".clean.jpg").read_bytes()
        for future, photo in zip(futures, photos, strict=True)
    )
    print(
        f"\n{upload_count} × {source.label} at once: {seconds:.1f} s, "
        f"server peak {server.measurement.peak_megabytes:.0f} MB, {match_count} responses match\n"
        f"Page load meanwhile: median {1000 * statistics.median(page_latencies):.0f} ms, "
        f"maximum {1000 * max(page_latencies):.0f} ms"
    )
    if match_count != upload_count:
        sys.exit("Some responses differ from the output of `unveil remove`.")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--uploads", type=parse_positive_integer, default=20, metavar="N", help="default: 20")
    options = parser.parse_args()
    run_benchmark(options, list_cases, list_http_cases)
    with create_workspace(options) as workspace:
        run_load_test(workspace, options.uploads)


if __name__ == "__main__":
    main()
