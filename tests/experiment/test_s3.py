"""What we assume of S3, against moto and against SeaweedFS."""

import http.client
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hosts import LIMITED_KEY
from support import run_python

from rllib_evo.checkpoint.files import MANIFEST, POLICY, TRIAL_RECORD
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.reading import spec
from rllib_evo.experiment.storing import s3, storage

pytestmark = pytest.mark.slow

DENIED, SLOW_DOWN, INTERNAL = (403, "AccessDenied"), (503, "SlowDown"), (500, "InternalError")


@pytest.fixture
def refusing():
    """Return a function that starts a server in front of a store. A rule gives any error for each request."""
    servers = []

    def serve(store, error_for):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def answer(self):
                body = self.read_body()
                if error := error_for(self.command, self.path):
                    status, headers, content = error[0], [], f"<Error><Code>{error[1]}</Code></Error>".encode()
                else:
                    upstream = http.client.HTTPConnection("127.0.0.1", store.port)
                    kept = {k: v for k, v in self.headers.items() if k.lower() not in ("transfer-encoding", "expect")}
                    upstream.request(self.command, self.path, body, kept)
                    reply = upstream.getresponse()
                    status, headers, content = reply.status, dict(reply.getheaders()), reply.read()
                self.send_response_only(status)
                for name, value in ({"Content-Length": len(content)} | dict(headers)).items():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            def read_body(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
                    body += self.rfile.read(size + 2)[:-2]
                return body

            do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = answer

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for server in servers:
        server.shutdown()


def test_the_check_of_a_bucket_does_what_the_run_will_do(rllib, store, refusing, monkeypatch):
    rules = {
        "list a folder": lambda method, path: "list-type" in path,
        "read a file": lambda method, path: method == "GET" and path.endswith("/file"),
        "find that a file is absent": lambda method, path: path.endswith("/absent"),
        None: lambda method, path: not path.startswith(("/results/mine/runs/", "/results?")),
    }
    for lack, denies in rules.items():
        monkeypatch.setenv("AWS_ENDPOINT_URL", refusing(store, lambda *asked, denies=denies: denies(*asked) and DENIED))
        status, _, errors = rllib("train", "-f", "tiny.yaml", "--dry-run", "--storage-path", "s3://results/mine/runs")
        assert (status, f"A run must {lack}" in errors) == ((2, True) if lack else (0, False)), errors
        assert store.files() == []


def test_a_checkpoint_whose_pruning_is_cut_short_no_longer_passes_for_one(store, refusing, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", refusing(store, lambda *asked: asked == last and DENIED))
    last, folder = ("DELETE", f"/results/old/{POLICY}.json"), Folder.at("s3://results/old")
    for name in ("algorithm_state.pkl", f"{POLICY}.json", MANIFEST, TRIAL_RECORD):
        folder.write(name, b"1")
    with pytest.raises(OSError, match="Cannot delete"):
        folder.filesystem.delete_dir(folder.path)
    assert store.files() == ["old/algorithm_state.pkl", "old/policy.json"]


def test_a_large_file_goes_in_parts_and_appears_only_when_it_is_whole(network):
    folder, content = Folder.at("s3://results/run"), np.random.default_rng(0).bytes(25 * 2**20)
    folder.write("replay", b"old")
    with folder.filesystem.open_output_stream(f"{folder.path}/replay") as stream:
        stream.write(content)
        assert len(network.store.client.list_multipart_uploads(Bucket="results")["Uploads"]) == 1
        assert folder.read("replay") == b"old"
    assert folder.read("replay") == content
    assert not network.store.client.list_multipart_uploads(Bucket="results").get("Uploads")


def test_more_than_one_page_of_keys_is_listed_and_deleted(network):
    trial = Folder.at("s3://results/trial")
    for number in range(1010):
        (trial / f"checkpoint_{number:06d}").write("file", b"1")
    (trial.parent / "trial-2").write("file", b"1")
    assert (list(trial.numbered("checkpoint_")), len(trial.file_sizes())) == (list(range(1010)), 1010)
    trial.filesystem.delete_dir(trial.path)
    assert network.store.files() == ["trial-2/file"]


def test_a_passing_error_or_a_stall_is_borne_and_a_refusal_is_not_retried(network, refusing, monkeypatch):
    errors, requests = [], []
    endpoint = refusing(network.store, lambda *asked: requests.append(asked) or (errors and errors.pop()))
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    folder = pickle.loads(pickle.dumps(Folder.at("s3://results/run")))  # as a trial gets it
    errors += [SLOW_DOWN, INTERNAL]
    folder.write("file", b"content")
    errors += [SLOW_DOWN]
    assert (folder.read("file"), errors) == (b"content", [])
    stalling = refusing(network.store, lambda *asked: time.sleep(5))  # as SeaweedFS does while it adds volumes
    Folder.at(f"s3://results/run?endpoint_override={stalling}").write("file", b"late")
    errors, requests = [DENIED] * 3, []
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        folder.write("file", b"other")
    assert len(requests) == 1


def test_commands_that_start_together_get_folders_of_their_own(network, monkeypatch):
    experiment, together = spec.from_dict("a", {"run": "TD3", "storage_path": "s3://results"}), threading.Barrier(2)
    has = Folder.has

    def look_together(folder, name):
        found = has(folder, name)
        if name == "a":
            together.wait(30)
        return found

    monkeypatch.setattr(Folder, "has", look_together)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(map(str, pool.map(storage.reserve, [experiment] * 2))) == ["s3://results/a", "s3://results/a-2"]


def test_a_run_needs_only_a_profile_with_an_endpoint_and_a_key_for_its_prefix(network, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(ValueError, match="credentials were refused"):
            s3.check_writable("s3://results/mine")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", LIMITED_KEY)
    with pytest.raises(ValueError, match="do not allow PutObject"):
        s3.check_writable("s3://results/yours")

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    (tmp_path / "config").write_text(f"[profile lab]\nendpoint_url = {network.store.endpoint}\n")
    program = f"""
        import rllib_evo
        from rllib_evo.checkpoint.buckets import server_of
        from support import QUICK

        assert server_of("s3://results")[0] == {network.store.endpoint!r}  # or the run would turn to AWS
        experiment = {{"run": "ARS", "config": QUICK, "checkpoint_freq": 1, "keep_checkpoints_num": 1}}
        rllib_evo.run(experiment, stop={{"training_iteration": 3}}, storage_path="s3://results/mine")
        rllib_evo.load_policy("s3://results/mine/ARS")
    """
    process = run_python(program, AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_PROFILE="lab")
    assert (process.returncode, "Traceback" in process.stderr) == (0, False), process.stderr
    assert [key for key in network.store.files() if key.endswith("trial.pkl")] == [
        "mine/ARS/0/checkpoint_000002/trial.pkl"
    ]
