import runpy
from pathlib import Path

import av
import numpy as np

from unveil.images.srgb_io import read_srgb

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_each_readable_clip_gives_a_pair_at_its_middle_frame(tmp_path, capsys):
    photo = np.rint(255 * read_srgb(EXAMPLES / "window.jpg", 200)).astype(np.uint8)
    frames = [np.ascontiguousarray(photo[:160, 2 * index :][:, :160]) for index in range(9)]
    with av.open(tmp_path / "shop.mkv", "w") as container:
        stream = container.add_stream("ffv1", width=160, height=160, pix_fmt="yuv444p")
        for frame in (*map(av.VideoFrame.from_ndarray, frames), None):
            container.mux(stream.encode(frame))
    (tmp_path / "empty.mp4").touch()

    main = runpy.run_path(str(EXAMPLES / "pairs_from_clips.py"))["main"]
    main([tmp_path / "empty.mp4", tmp_path / "shop.mkv"], tmp_path / "pairs")

    assert "empty file" in capsys.readouterr().err
    blended, target = map(read_srgb, sorted(tmp_path.glob("pairs/*/*")))
    assert np.abs(255 * blended - frames[4]).max() <= 3
    assert np.corrcoef(blended.ravel(), target.ravel())[0, 1] > 0.8
    assert target.mean() < blended.mean()
