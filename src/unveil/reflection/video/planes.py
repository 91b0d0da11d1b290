"""The Y′CbCr planes of decoded frames: their colour space, downscaling and correction."""

from dataclasses import dataclass

import av
import cv2
import numpy as np

from unveil.images.colour_space import ColourSpace
from unveil.reflection.inference.guided_upsampling import LocalAffineMap

_BT601, _BT709, _BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)  # Red and blue luma weights.
_LUMA_WEIGHTS = {1: _BT709, 5: _BT601, 6: _BT601, 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}  # H.273.
_MAX_STANDARD_DEFINITION_SIDE = 1024  # Players assume BT.601 for untagged video up to this size.


@dataclass(frozen=True)
class PlaneFormat:
    """The meaning of a frame's samples. "Values" are H×W×3 float32 Y′CbCr samples divided by `max_code`."""

    space: ColourSpace
    max_code: int
    code_ranges: list[tuple[int, int]]  # The nominal range of each plane.
    from_rgb: np.ndarray  # 3×3: values = from_rgb · R′G′B′ + black.
    black: np.ndarray

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> PlaneFormat:
        unit = 1 << (frame.format.components[0].bits - 8)
        max_code = 256 * unit - 1
        is_full_range = frame.color_range == av.video.reformatter.ColorRange.JPEG
        ranges = [(0, max_code) if is_full_range else (16 * unit, top * unit) for top in (235, 240, 240)]
        is_small = max(frame.width, frame.height) <= _MAX_STANDARD_DEFINITION_SIDE
        red, blue = _LUMA_WEIGHTS.get(frame.colorspace, _BT601 if is_small else _BT709)
        luma = np.array([red, 1 - red - blue, blue])
        matrix = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
        from_rgb = np.diff(ranges) * matrix / max_code
        black = np.array([ranges[0][0], 128 * unit, 128 * unit]) / max_code
        space = ColourSpace.from_code_points(3, (frame.color_primaries, frame.color_trc))
        return cls(space, max_code, ranges, from_rgb.astype(np.float32), black.astype(np.float32))

    def convert_to_rgb(self, values: np.ndarray) -> np.ndarray:
        return cv2.transform(values - self.black, np.linalg.inv(self.from_rgb)).clip(0, 1)

    def read_values(self, frame: av.VideoFrame, height: int, width: int) -> np.ndarray:
        """Return the frame's values, downscaled to `height`×`width`."""
        planes = [
            cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in get_planes(frame)
        ]
        return cv2.merge(planes) / np.float32(self.max_code)

    def apply_correction(
        self, frame: av.VideoFrame, correction: LocalAffineMap, masks: list[np.ndarray] | None
    ) -> None:
        """Correct `frame` in place. `masks` holds weights in 0–1 at the size of each plane."""
        frame.make_writable()  # The decoder may still use its buffers as references.
        slopes, offsets = cv2.split(correction.slope), cv2.split(correction.offset * self.max_code)
        for index, (plane, (low, high)) in enumerate(zip(get_planes(frame), self.code_ranges, strict=True)):
            change: np.ndarray = cv2.resize(slopes[index], plane.shape[::-1])
            change *= plane
            change += cv2.resize(offsets[index], plane.shape[::-1])
            if masks:
                change *= masks[index]
            corrected = cv2.add(plane, change, dtype=cv2.CV_8U if plane.itemsize == 1 else cv2.CV_16U)
            # A sample outside the nominal range may stay there, but none moves further out.
            np.maximum(corrected, np.minimum(plane, low), out=corrected)
            np.minimum(corrected, np.maximum(plane, high), out=plane)


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return views of the frame's planes, without their row padding."""
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else "<u2")
    return [
        np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
        for plane in frame.planes
    ]
