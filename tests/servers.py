"""An S3 server on loopback, behind a proxy that can add delay and drop connections."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY, SECRET = "dummy-key", "dummy-secret"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def serving(handler):
    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *arguments):
            pass

    with Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _pass_on(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(store.delay)
        # A request from an earlier test's program can still arrive after that test has ended.
        is_current = self.path.startswith(store.url.removeprefix("s3:/"))
        is_download = is_current and self.command == "GET" and "Range" in self.headers
        is_dropped = is_download and store.on_download(self.headers["Range"])
        upstream = http.client.HTTPConnection("127.0.0.1", store.port)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = upstream.getresponse()
        data = response.read()
        upstream.close()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", response.getheader("Content-Length", len(data)))
        self.end_headers()
        if is_download:
            with store.lock:
                store.downloaded += len(data)
        self.wfile.write(data[: len(data) // 2] if is_dropped else data)
        self.close_connection = bool(is_dropped)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _pass_on


class Store:
    """`files` reaches the server directly. `on_download` gets each range, and says whether to drop it halfway."""

    def __init__(self, port, proxy_port):
        import s3fs

        self.port, self.lock = port, threading.Lock()
        self.files = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False
        )
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy_port}", "AWS_EC2_METADATA_DISABLED": "true",
        }  # fmt: skip
        self.reset()

    def reset(self):
        self.url = f"s3://bucket/{os.urandom(4).hex()}"
        self.delay, self.downloaded, self.on_download = 0, 0, lambda span: False

    def put(self, name, data):
        self.files.pipe_file(f"{self.url}/{name}", data)
        return f"{self.url}/{name}"

    def contents(self, folder=""):
        root = f"{self.url}/{folder}".removeprefix("s3://").rstrip("/")
        return {key[len(root) + 1 :]: self.files.cat_file(key) for key in self.files.find(root) if key[-1] != "/"}

    def open_uploads(self):
        """List the unfinished uploads in the current test's folder."""
        folder = self.url.removeprefix("s3://bucket/")
        return [upload for upload in self.files.list_multipart_uploads("bucket") if upload["Key"].startswith(folder)]


@contextmanager
def s3_server(folder):
    # The proxy binds its port first, or it could take one that was picked for SeaweedFS.
    with serving(_Proxy) as proxy, _seaweedfs(folder, proxy) as store:
        yield store


@contextmanager
def _seaweedfs(folder, proxy):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"-{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    ports = free_ports(len(names))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=512"]
    command += ["-master.raftHashicorp", *(f"{name}={port}" for name, port in zip(names, ports, strict=True))]
    with open(folder / "log", "wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            store = proxy.store = Store(ports[0], proxy.server_port)
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                    break
                time.sleep(0.1)
            store.files.mkdir("bucket")
            store.put("ready", bytes(1 << 20))
            store.reset()
            yield store
        finally:
            process.kill()
