"""Fine-stage output files, with XMP metadata that marks them as generated."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from unveil.images.srgb_io import write_srgb
from unveil.nlos.pipeline.stages import SpreadFunction

Layer = tuple[np.ndarray, Callable[[Path, np.ndarray], None]]  # An image for each wall, and their writer.

MAX_SAMPLES = 1000
STD_AT_WHITE = 0.2  # The standard deviation that a spread image maps to white, for every scene.
NOTICE = "Generated: the detail in this picture was invented by a diffusion model, and was not measured."

# IPTC's term for an image that a trained model has added to, as photo sites and editors read it.
_XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmp:CreatorTool="Unveil, NLOS fine stage"
 Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/{kind}">
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{text}</rdf:li></rdf:Alt></dc:description>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def get_sample_paths(first_path: Path, samples: int) -> list[Path]:
    """a.png, then a.sample2.png and so on, and last a.spread.png if there are several."""
    suffixes = [*(f"sample{number}" for number in range(2, samples + 1)), "spread"] if samples > 1 else []
    return [first_path, *(first_path.with_stem(f"{first_path.stem}.{suffix}") for suffix in suffixes)]


def generate_samples(
    sample_images: Callable[[int], np.ndarray], seeds: range, predict_spread: SpreadFunction | None
) -> Iterator[Layer]:
    """In the order of `get_sample_paths`. Without `predict_spread`, the spread is the samples' deviation."""
    total, squares, count = np.zeros(()), np.zeros(()), len(seeds)
    for seed in seeds:
        images = sample_images(seed)
        total, squares = total + images, squares + np.square(images, dtype=float)
        yield images, partial(write_sample, seed=seed)
    if count > 1:
        variance = (squares - total**2 / count) / (count - 1)
        if predict_spread:
            std, subject = predict_spread(total / count, variance), "the expected error"
        else:
            std, subject = np.sqrt(np.maximum(variance.mean(-1), 0)), "the standard deviation"
        yield std, partial(_write_std_map, seeds=seeds, subject=subject)


def write_sample(path: Path, image: np.ndarray, seed: int) -> None:
    text = f"{NOTICE} Seed {seed}."
    write_srgb(path, image, _XMP.format(kind="compositeWithTrainedAlgorithmicMedia", text=text).encode())


def _write_std_map(path: Path, deviation: np.ndarray, seeds: range, subject: str) -> None:
    text = (
        f"Generated: {subject} of fine reconstructions with seeds {seeds[0]} to {seeds[-1]}. "
        f"White is {STD_AT_WHITE} of full scale or more."
    )
    xmp = _XMP.format(kind="trainedAlgorithmicMedia", text=text).encode()
    write_srgb(path, deviation / STD_AT_WHITE, xmp)
