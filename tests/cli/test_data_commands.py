"""`lps inspect`, `lps flow` and `lps download`."""

import argparse
import hashlib
import io
import json
import shutil
import socket
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from data_fixtures import encode_image, make_hdf5, make_image_demo, make_shifted_frame, make_video
from huggingface_hub import constants
from PIL import Image

from lpslib.cli import download, flow, inspect
from lpslib.errors import LpsError
from lpslib.formats.sources import scan_source


def run_command(command, *arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args(list(map(str, arguments))))


def test_inspect_prints_text_and_json_and_saves_a_contact_sheet(tmp_path, capsys):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(steps, "ab") for steps in (9, 3)])
    run_command(inspect, path, "--json", "--sheet", tmp_path / "sheet.png")
    report = json.loads(capsys.readouterr().out)
    assert (report["lengths"], report["cameras"], report["action_dim"]) == ([9, 3], ["a", "b"], 2)
    assert report["can_demonstrate"]
    assert len(Image.open(tmp_path / "sheet.png").getcolors(2**16)) > 8
    run_command(inspect, path)
    assert "a 24×16, b 24×16" in capsys.readouterr().out


def test_inspect_lists_successes_and_every_observation_key(tmp_path, capsys):
    extra = {"obs/front_depth": np.ones((3, 16, 24, 1)), "obs/task": np.array([b"a"] * 3)}
    demos = [make_image_demo(3, success=[0, 0, flag], **extra) for flag in (1, 0)]
    path = make_hdf5(tmp_path / "a.hdf5", demos)
    run_command(inspect, path, "--json", "--proprio", "object", "--crop", "full")
    report = json.loads(capsys.readouterr().out)
    assert report["successes"] == [True, False]
    assert (report["cameras"], report["crops"]["front"]) == (["front"], "full")
    assert report["observations"] == {
        "front_depth": "unused",
        "front_image": "used",
        "object": "used",
        "robot0_eef_pos": "unused",
        "task": "unused",
    }
    run_command(inspect, path)
    text = capsys.readouterr().out
    assert "1 succeeded, 1 failed" in text
    assert "unused     front_depth, object, task" in text


def test_flow_is_limited_to_the_crop(tmp_path):
    frames = [
        np.hstack([make_shifted_frame(2 * step), make_shifted_frame(-2 * step)])
        for step in range(2)
    ]
    path = make_video(tmp_path / "a.mp4", frames)
    run_command(flow, path, "--out", tmp_path / "f.npy", "--crop", "0.5:0:1:1")
    flow_fields = np.load(tmp_path / "f.npy")
    assert flow_fields.shape == (1, 64, 64, 2)
    assert np.median(flow_fields[..., 0]) == pytest.approx(-2, abs=0.3)


def test_inspect_finds_nan_actions(tmp_path):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(2, actions=[[0], [np.inf]])])
    with pytest.raises(LpsError, match="demo_0 has NaN or infinity in actions at step 1"):
        run_command(inspect, path)


@pytest.mark.parametrize("shape", [(90, 300), (31, 45)])
def test_flow_is_in_pixels_at_the_inputs_size(tmp_path, shape):
    (tmp_path / "in").mkdir()
    for step, x in enumerate([0, 1, 3, 2]):
        (tmp_path / f"in/{8 + step}.png").write_bytes(
            encode_image(make_shifted_frame(x, -step, shape))
        )
    run_command(flow, tmp_path / "in", "--out", tmp_path / "f.npy", "--video", tmp_path / "f.mp4")
    flow_fields = np.load(tmp_path / "f.npy")
    assert (flow_fields.shape, flow_fields.dtype) == ((3, *shape, 2), np.float32)
    np.testing.assert_allclose(
        np.median(flow_fields, (1, 2)), [[1, -1], [2, -1], [-1, -1]], atol=0.2
    )
    assert scan_source(tmp_path / "f.mp4").lengths == [3]


def test_flow_refusals_leave_no_file(tmp_path, monkeypatch):
    path = make_hdf5(tmp_path / "a.hdf5", [make_image_demo(3, "ab")] * 2)
    video = make_video(tmp_path / "a.mp4", [make_shifted_frame(0)] * 2)
    out = ("--out", tmp_path / "f.npy")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    for arguments, cause in [
        ((path, *out), "--episode from 0 to 1"),
        ((path, *out, "--episode", -1), "--episode from 0 to 1"),
        ((path, *out, "--episode", 1), "--camera from a, b"),
        ((video, "--out", video), r"ends in \.npy"),
        ((video, *out, "--video", video), "would change the input"),
        ((video, *out), "GB is free"),
    ]:
        with pytest.raises(LpsError, match=cause):
            run_command(flow, *arguments)
    assert sorted(tmp_path.iterdir()) == [path, video]


PAYLOAD = np.random.default_rng(0).bytes(300_000)
RESOLVE_PATH = "/datasets/robomimic/robomimic_datasets/resolve/main/v1.5/lift/ph/demo_v15.hdf5"


class HubHandler(BaseHTTPRequestHandler):
    """Serve the Hub's `resolve` route, and the storage route to which it redirects."""

    def do_GET(self):
        state = self.server.state
        state.authorizations.append(self.headers["Authorization"])
        if self.path == RESOLVE_PATH:
            headers = {"X-Linked-Etag": f'"{state.etag}"', "X-Linked-Size": len(PAYLOAD)}
            location = f"http://127.0.0.1:{self.server.server_port}/storage"  # absolute, as a CDN's
            self.send_body(302, b"", headers | {"Location": location})
        elif self.path == "/storage":
            byte_range = self.headers["Range"] if state.supports_ranges else None
            start = int(byte_range[6:-1]) if byte_range else 0
            if self.command == "GET":
                state.offsets.append(start)
            sent_count = max(state.disconnect_offset - start, 0)
            headers = {"ETag": f'"{state.etag}"'}  # release 1.x follows a redirect to the same host
            self.send_body(206 if byte_range else 200, state.payload[start:], headers, sent_count)
        else:
            self.send_body(404, b"", {})

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, status, body, headers, sent_count=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[:sent_count])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Start a mock Hub, and prevent requests to any other host."""
    resolve_address = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"the download tried to resolve {host}")
        return resolve_address(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "test-token")
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 50_000)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    state = SimpleNamespace(
        payload=PAYLOAD,
        etag=hashlib.sha256(PAYLOAD).hexdigest(),
        disconnect_offset=len(PAYLOAD),
        supports_ranges=True,
        offsets=[],
        authorizations=[],
    )
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.state = state
        arguments = ("--out", tmp_path, "--hub", f"http://127.0.0.1:{server.server_port}")
        state.download = lambda task="lift": run_command(download, task, *arguments)
        url = f"http://127.0.0.1:{server.server_port}/storage"
        state.download_pusht = lambda: run_command(download, "pusht", *arguments, "--url", url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_resumes_and_fetches_only_once(hub, tmp_path, supports_ranges):
    hub.disconnect_offset = 200_000
    with pytest.raises(LpsError, match="run again to resume"):
        hub.download()
    assert not (tmp_path / "lift_ph.hdf5").exists()
    hub.disconnect_offset, hub.supports_ranges, hub.offsets = len(PAYLOAD), supports_ranges, []
    hub.download()
    hub.download()
    assert hub.offsets == [200_000 if supports_ranges else 0]
    assert list(tmp_path.iterdir()) == [tmp_path / "lift_ph.hdf5"]
    assert (tmp_path / "lift_ph.hdf5").read_bytes() == PAYLOAD
    assert not any(hub.authorizations)


def test_push_t_resumes_and_is_verified_by_its_archives_checksums(hub, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("pusht/data", PAYLOAD)
    intact = buffer.getvalue()
    hub.payload, hub.disconnect_offset = intact[:999] + b"?" * 9 + intact[1008:], len(intact)
    with pytest.raises(LpsError, match="was discarded"):
        hub.download_pusht()
    assert not list(tmp_path.iterdir())
    hub.payload, hub.disconnect_offset = intact, 200_000
    with pytest.raises(LpsError, match="run again to resume"):
        hub.download_pusht()
    hub.disconnect_offset, hub.offsets = len(intact), []
    hub.download_pusht()
    hub.download_pusht()
    assert (hub.offsets, (tmp_path / "pusht.zip").read_bytes()) == ([200_000], intact)
    (tmp_path / "pusht.zip").write_text("user data")
    with pytest.raises(LpsError, match="move it first"):
        hub.download_pusht()


def test_download_discards_corrupt_data_and_preserves_existing_files(hub, tmp_path):
    hub.payload = PAYLOAD[::-1]
    with pytest.raises(LpsError, match="failed its checksum"):
        hub.download()
    with pytest.raises(LpsError, match="404") as error_info:
        hub.download("can")
    assert "\n" not in str(error_info.value)
    assert not list(tmp_path.iterdir())
    (tmp_path / "lift_ph.hdf5").write_text("user data")
    with pytest.raises(LpsError, match="is not the published file"):
        hub.download()
    assert (tmp_path / "lift_ph.hdf5").read_text() == "user data"
    hub.etag = "not-a-hash"
    with pytest.raises(LpsError, match="no published SHA-256"):
        hub.download()
