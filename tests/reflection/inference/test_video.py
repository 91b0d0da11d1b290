import json
import os
import signal
import struct
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import unveil
from unveil.reflection.video import mp4_boxes
from unveil.reflection.video.mp4_boxes import Node

av = pytest.importorskip("av")

from unveil.reflection.video.planes import get_planes  # noqa: E402

TIMESTAMPS = [0, 33, 67, 150, 183, 300]  # In milliseconds: a variable frame rate.
DARKENING = 20 * 219 / 255  # The stub model's change to limited-range luma.
HDR10 = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):max-cll=1000,400"
TAGS = {"creation_time": "2024-05-06T07:08:09.000000Z", "location": "+48.8577+002.2950/"}


def write_clip(path, codec="libx264", format="yuv420p", size=(64, 48), rotation=0, audio=True, **properties):
    with av.open(path, "w") as container:
        container.metadata.update(TAGS)
        video = container.add_stream(
            codec, 30, {"x265-params": f"log-level=none:{HDR10}"} if "265" in codec else {}
        )
        properties |= {"width": size[0], "height": size[1], "pix_fmt": format, "time_base": Fraction(1, 1000)}
        for name, value in properties.items():
            setattr(video.cctx, name, value)
        if rotation:
            video.set_display_rotation(rotation)
        if audio:
            stream = container.add_stream(
                "libopus" if Path(path).suffix == ".webm" else "aac", 48000, layout="mono"
            )
            samples = av.AudioFrame.from_ndarray(np.sin(np.arange(16000, dtype="f") / 9)[None], "flt", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            container.mux(stream.encode(samples) + stream.encode())
        for timestamp in TIMESTAMPS:
            frame = av.VideoFrame(*size, format)
            unit = 1 << frame.format.components[0].bits - 8
            for index, plane in enumerate(get_planes(frame)):
                plane[:] = unit * (128 if index else 100 + np.arange(size[0]) // 2)
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return Path(path)


def read_frames(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def read_luma_change(source, result):
    """Returns N×H×W differences in 8-bit units."""
    frames = read_frames(source), read_frames(result)
    before, after = (np.array([get_planes(frame)[0] for frame in clip], float) for clip in frames)
    return (after - before) / 2 ** (frames[0][0].format.components[0].bits - 8)


def read_packets(path, stream_type):
    with av.open(path) as container:
        packets = [
            packet for packet in container.demux() if packet.size and packet.stream.type == stream_type
        ]
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in packets]


def read_movie(path):
    with path.open("rb") as file:
        (box,) = (box for box in mp4_boxes.list_file_boxes(file) if box.name == b"moov")
        return box.start, mp4_boxes.read_node(file, box)


def edit_movie(path, edit):
    start, movie = read_movie(path)
    edit(movie)
    path.write_bytes(path.read_bytes()[:start] + movie.serialize())


@pytest.mark.parametrize(
    ("name", "codec", "format", "size"),
    [
        ("a.MP4", "libx264", "yuv420p", (66, 50)),
        ("a.mkv", "libx264", "yuv422p10le", (64, 48)),
        ("a.mov", "libx265", "yuv420p10le", (64, 48)),
        ("a.webm", "libvpx-vp9", "yuv420p", (65, 47)),
        ("a.mp4", "libsvtav1", "yuv420p10le", (64, 64)),
    ],
)
def test_result_keeps_format_timestamps_audio_and_tags(run_remove, name, codec, format, size):
    source = write_clip(name, codec, format, size, rotation=90)
    result = run_remove(name, "--json")
    (record,) = json.loads(result.out)["files"]
    output = Path(record["output"])
    assert (result.code, result.err, output.name) == (0, "", name.replace(".", ".clean."))
    assert (record["frames"], record["key_frames"]) == (6, 2)
    assert record["change"] == pytest.approx(20 / 255, abs=0.002)
    assert read_luma_change(source, output).mean(axis=(1, 2)) == pytest.approx(-DARKENING, abs=1)
    for before, after in zip(read_frames(source), read_frames(output), strict=True):
        assert (after.time, after.rotation, after.format.name) == (before.time, 90, format)
    assert read_packets(output, "audio") == read_packets(source, "audio")
    with av.open(source) as before, av.open(output) as after:
        assert after.streams.video[0].name == before.streams.video[0].name
        assert TAGS.items() <= {name.lower(): value for name, value in after.metadata.items()}.items()


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_tags_are_kept(remover, tmp_path, transfer):
    tags = {"color_primaries": 9, "color_trc": transfer, "colorspace": 9, "color_range": 1}
    source = write_clip(tmp_path / "a.mkv", "libx265", "yuv420p10le", audio=False, **tags)
    output = unveil.remove_video_reflection(source, remover=remover).output
    before, after = read_frames(source)[0], read_frames(output)[0]
    assert {name: getattr(after, name) for name in tags} == tags
    for name in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(after.side_data[name]) == bytes(before.side_data[name])
    assert -20 < read_luma_change(source, output).mean() < -2


def test_full_range_and_strength_scale_the_change(remover, tmp_path):
    source = write_clip(tmp_path / "a.mp4", color_range=2)
    output = unveil.remove_video_reflection(source, strength=2, remover=remover).output
    assert read_frames(output)[0].color_range == 2
    assert read_luma_change(source, output).mean() == pytest.approx(-40, abs=0.7)


@pytest.mark.parametrize(("rotation", "turns"), [(0, 0), (90, 1), (180, 2), (-90, 3)])
def test_network_and_mask_use_the_displayed_orientation(make_model, tmp_path, rotation, turns):
    source = write_clip(tmp_path / "a.mp4", size=(64, 64), rotation=rotation, audio=False)
    remover = unveil.Remover(make_model(offset=-20 / 255, top_only=True), threads=1)
    mask = np.tile(np.arange(64) < 32, (64, 1))
    output = unveil.remove_video_reflection(source, mask=mask, remover=remover).output
    displayed = np.rot90(read_luma_change(source, output).mean(axis=0), turns)
    quadrants = displayed.reshape(2, 32, 2, 32).mean(axis=(1, 3))
    assert quadrants == pytest.approx(np.array([[-DARKENING, 0], [0, 0]]), abs=1)


def test_live_photo_boxes_and_timed_metadata_are_copied(run_remove):
    key, identifier = b"com.apple.quicktime.content.identifier", b"1EA799FF-8384"
    item = Node((1).to_bytes(4), children=[Node(b"data", struct.pack(">II", 1, 0) + identifier)])
    handler = Node(b"hdlr", bytes(8) + b"mdta" + bytes(14))
    keys = Node(b"keys", (1).to_bytes(8), [Node(b"mdta", key)])
    meta = Node(b"meta", children=[handler, keys, Node(b"ilst", children=[item])])

    def convert_to_live_photo(movie):
        track = movie.list_children(b"trak")[1]
        track.get_descendant(b"mdia", b"hdlr").payload = bytes(8) + b"meta" + bytes(14)
        entry = Node(b"mebx", (1).to_bytes(8))
        mp4_boxes.get_sample_table(track).get_descendant(b"stsd").payload = (1).to_bytes(
            8
        ) + entry.serialize()
        movie.children.append(meta)

    source, output = write_clip("a.mov"), Path("a.clean.mov")
    edit_movie(source, convert_to_live_photo)
    assert run_remove(source) == (0, "a.clean.mov\n", "")
    assert read_movie(output)[1].get_descendant(b"meta").serialize() == meta.serialize()
    assert read_packets(output, "data") == read_packets(source, "data") != []
    assert run_remove(source, "--strip", "--overwrite").code == 0
    assert read_packets(output, "data") == []
    assert identifier not in output.read_bytes() and b"48.8577" not in output.read_bytes()


def test_audio_edit_list_is_kept(run_remove):
    source = write_clip("a.mp4")
    timescale = mp4_boxes.read_header_field(read_movie(source)[1].get_descendant(b"mvhd"))
    entries = [
        timescale // 10,
        -1,
        1 << 16,
        timescale // 3,
        1024,
        1 << 16,
    ]  # A delay, then the encoder's priming.
    edits = Node(b"edts", children=[Node(b"elst", struct.pack(">4x7i", 2, *entries))])
    edit_movie(
        source,
        lambda movie: movie.list_children(b"trak")[1].replace_children(Node(b"", children=[edits]), b"edts"),
    )
    assert run_remove(source).code == 0
    assert edits.serialize() in Path("a.clean.mp4").read_bytes()
    assert read_packets("a.clean.mp4", "audio") == read_packets(source, "audio")


def test_matroska_subtitles_chapters_and_attachments_are_kept(run_remove, scene):
    chapter = {
        "id": 1,
        "start": 0,
        "end": 200,
        "time_base": Fraction(1, 1000),
        "metadata": {"title": "Start"},
    }
    Path("a.srt").write_text("1\n00:00:00,050 --> 00:00:00,200\nHello\n")
    cover = cv2.imencode(".png", scene)[1].tobytes()
    with av.open(write_clip("plain.mkv")) as clip, av.open("a.srt") as text, av.open("a.mkv", "w") as output:
        video, subtitles = (output.add_stream_from_template(source.streams[0]) for source in (clip, text))
        output.add_attachment("font.ttf", "font/ttf", b"glyphs")
        output.add_attachment("cover.png", "image/png", cover)
        output.set_chapters([chapter])
        for source, stream in ((text, subtitles), (clip, video)):
            for packet in filter(lambda packet: packet.size, source.demux(0)):
                packet.stream = stream
                output.mux(packet)
    result = run_remove("a.mkv")
    assert result.code == 0 and "cover image" in result.err and "Dropped" not in result.err
    assert read_packets("a.clean.mkv", "subtitle") == [(Fraction(1, 20), b"Hello")]
    assert cover in Path("a.clean.mkv").read_bytes()
    with av.open("a.clean.mkv") as output:
        assert output.streams.attachments[0].data == b"glyphs"
        assert [chapter["metadata"]["title"] for chapter in output.chapters()] == ["Start"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_anamorphic_interlaced_video_keeps_its_flags(run_remove, name):
    flags = av.codec.context.Flags.interlaced_dct | av.codec.context.Flags.global_header
    write_clip(name, sample_aspect_ratio=Fraction(4, 3), flags=flags)
    with av.open(run_remove(name).out.strip()) as output:
        assert output.streams.video[0].sample_aspect_ratio == Fraction(4, 3)
        assert next(output.decode(video=0)).interlaced_frame


def test_fragmented_file_with_a_size_change_is_cleaned(run_remove):
    write_clip("0.webm", "libvpx-vp9"), write_clip("1.webm", "libvpx-vp9", size=(32, 24))
    with av.open("a.mp4", "w", container_options={"movflags": "frag_keyframe+empty_moov"}) as output:
        for index in range(2):
            with av.open(f"{index}.webm") as clip:
                if index == 0:
                    stream = output.add_stream_from_template(clip.streams.video[0])
                for packet in filter(lambda packet: packet.size, clip.demux(video=0)):
                    packet.pts = packet.dts = packet.pts + 400 * index
                    packet.stream = stream
                    output.mux(packet)
    assert "scaled to the first frame's size" in run_remove("a.mp4").err
    expected = [(frame.time, 64) for frame in read_frames("a.mp4")]
    assert [(frame.time, frame.width) for frame in read_frames("a.clean.mp4")] == expected


def test_dolby_vision_is_reported_as_dropped(run_remove):
    def add_dolby_vision(movie):
        description = mp4_boxes.get_sample_table(movie.get_descendant(b"trak")).get_descendant(b"stsd")
        (entry,) = mp4_boxes.parse_children(description.payload[8:])
        entry.children.append(Node(b"dvvC", b"\1\0\x10\x25\x40".ljust(24, b"\0")))
        description.payload = description.payload[:8] + entry.serialize()

    edit_movie(write_clip("a.mp4"), add_dolby_vision)
    assert run_remove("a.mp4").err == "Dropped the Dolby Vision of 1 file: a.mp4\n"
    assert b"dvvC" not in Path("a.clean.mp4").read_bytes()


def test_directory_needs_videos_flag_and_rerun_skips(run_remove, scene):
    Path("in").mkdir()
    write_clip("in/a.mov"), write_clip("in/b.mkv"), Image.fromarray(scene).save("in/a.png")
    first = run_remove("in")
    assert first.out.split() == [str(Path("in/a.clean.png"))] and "--videos" in first.err
    assert len(run_remove("in", "--videos").out.split()) == 2
    records = json.loads(run_remove("in", "--videos", "--json").out)["files"]
    assert [record["reason"] for record in records] == ["current"] * 3
    assert "stale (different strength)" in run_remove("in/b.mkv", "--strength", 0.5).err
    assert "see --reclean" in run_remove("in/a.clean.mov").err


def test_existing_files_are_replaced_only_with_overwrite(run_remove, remover):
    source = write_clip("a.mp4")
    original = source.read_bytes()
    Path("a.clean.mp4").write_text("mine")
    assert "unknown source" in run_remove(source).err and Path("a.clean.mp4").read_text() == "mine"
    assert run_remove(source, "-o", source).code == 1 and source.read_bytes() == original
    with pytest.raises(unveil.UsageError, match="already exists"):
        unveil.remove_video_reflection(source, remover=remover)
    assert run_remove(source, "-o", source, "--overwrite").code == 0
    cleaned = source.read_bytes()
    assert run_remove(source, "-o", source, "--overwrite").code == 0
    assert source.read_bytes() == cleaned != original


def test_unchanged_video_is_copied(run_remove, make_model):
    source, identity = write_clip("a.mp4"), make_model()
    assert run_remove(source, "--model", identity).code == 0
    assert Path("a.clean.mp4").read_bytes() == source.read_bytes()
    assert "up-to-date" in run_remove(source, "--model", identity).err
    assert "stale (different settings)" in run_remove(source).err


def test_output_extension_selects_container(run_remove):
    write_clip("a.mp4"), write_clip("silent.mp4", audio=False)
    assert run_remove("a.mp4", "-o", "b.mkv").code == 0
    assert [data for _, data in read_packets("b.mkv", "audio")] == [
        data for _, data in read_packets("a.mp4", "audio")
    ]
    assert "Encoded as VP9" in run_remove("silent.mp4", "-o", "b.webm").err
    assert run_remove("a.mp4", "-o", "c.webm") == (1, "", "a.mp4: webm cannot hold its aac audio\n")
    for arguments in (["-o", "b.jpg"], ["-o", "-"], ["--format", "png"], ["silent.mp4", "-o", "c.mp4"]):
        assert run_remove("a.mp4", *arguments).code == 2


def test_bad_inputs_fail_with_one_line_each(run_remove):
    for name in ("cut.mp4", "cut.mkv"):
        write_clip(name).write_bytes(Path(name).read_bytes()[:-200])
    Path("empty.mov").touch()
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    write_clip("rgb.mp4", "libx264rgb", "rgb24"), write_clip("good.mp4")
    causes = {
        "cut.mp4": "truncated",
        "cut.mkv": "truncated",
        "empty.mov": "empty",
        "playlist.mp4": "not an MP4",
    }
    causes |= {"rgb.mp4": "pixel format", "missing.mp4": "No such file"}
    result = run_remove(*causes, "good.mp4")
    assert (result.code, result.out) == (1, "good.clean.mp4\n")
    for line, (name, cause) in zip(result.err.splitlines()[:-1], causes.items(), strict=True):
        assert line.startswith(f"{name}: ") and cause in line
    cv2.imwrite("mask.png", np.full((64, 16), 255, np.uint8))
    assert "proportions" in run_remove("good.mp4", "--mask", "mask.png", "-o", "masked.mp4").err
    assert sorted(Path().glob("*.clean.*")) + list(Path().glob(".*")) == [Path("good.clean.mp4")]


def test_interruption_discards_the_partial_video(run_remove, monkeypatch):
    handlers = {}
    monkeypatch.setattr("signal.signal", handlers.__setitem__)
    monkeypatch.setattr(
        "unveil.reflection.video.planes.PlaneFormat.apply_correction",
        lambda *_: handlers[signal.SIGTERM](signal.SIGTERM, None),
    )
    result = run_remove(write_clip("a.mp4"), "--json")
    assert (result.code, json.loads(result.out)["pending"]) == (143, ["a.mp4"])
    assert list(Path().iterdir()) == [Path("a.mp4")]


def test_missing_extra_is_one_line(run_remove, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert run_remove("a.mp4") == (
        1,
        "",
        'a.mp4: video needs PyAV: run pip install ".[video]" in the repository\n',
    )
    with pytest.raises(unveil.MissingExtraError):
        unveil.remove_video_reflection("a.mp4")


def test_photo_command_imports_no_video_library(model, scene, tmp_path):
    Image.fromarray(scene).save(tmp_path / "a.png")
    command = [sys.executable, "-m", "unveil", "remove", tmp_path, "--model", model]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "onnxruntime" in modules and modules.isdisjoint({"av", "cv2"})
