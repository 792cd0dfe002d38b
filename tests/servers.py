"""S3, GCS and web servers on loopback, each behind a proxy that can add delay and faults."""

import gzip
import http.client
import io
import json
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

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
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    size: int  # Of the body.


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _pass_on(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(store.delay)
        request = Request(self.command, unquote(self.path), dict(self.headers), len(body))
        # A request from an earlier test's program can still arrive after that test has ended.
        is_current = store.folder in request.path
        is_download = is_current and self.command == "GET" and "Range" in self.headers
        is_dropped = is_download and store.on_download(self.headers["Range"])
        if is_current:
            store.requests.append(request)
        response = (is_current and store.on_request(request)) or store.amended(request, self._upstream(body))
        self.send_response_only(response.status)
        for name, value in ({"Content-Length": len(response.body)} | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if is_download:
            with store.lock:
                store.downloaded += len(response.body)
        if self.command != "HEAD":
            self.wfile.write(response.body[: len(response.body) // 2] if is_dropped else response.body)
        self.close_connection = bool(is_dropped)

    def _upstream(self, body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.store.port)) as upstream:
            upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            response = upstream.getresponse()
            headers = {name.title(): value for name, value in response.getheaders()}
            kept = {name: value for name, value in headers.items() if name not in ("Transfer-Encoding", "Connection")}
            return Response(response.status, kept, response.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _pass_on


class _Proxied:
    """A server behind the proxy. `url` is the current test's folder, and `requests` lists what was asked about it.

    `on_download` gets each range, and says whether to drop it halfway. `on_request` gets each `Request`, and may return
    a `Response` to send in place of the server's.
    """

    def __init__(self, port, root):
        self.port, self.root, self.lock = port, root, threading.Lock()
        self.reset()

    def reset(self):
        self.folder = os.urandom(4).hex()
        self.url = f"{self.root}/{self.folder}"
        self.delay, self.downloaded, self.requests = 0, 0, []
        self.on_download, self.on_request = lambda span: False, lambda request: None

    def amended(self, request, response):
        return response


class Store(_Proxied):
    """SeaweedFS. `files` reaches it directly."""

    def __init__(self, port, proxy_port):
        import s3fs

        super().__init__(port, "s3://bucket")
        self.files = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False
        )
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy_port}", "AWS_EC2_METADATA_DISABLED": "true",
        }  # fmt: skip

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


class GoogleStore(_Proxied):
    """gcp-storage-emulator.

    The proxy adds what that lacks: downloads by generation, gzip transcoding, paged listings and cancelled uploads.
    """

    PAGE = 5

    def __init__(self, port, proxy_port):
        super().__init__(port, "gs://bucket")
        self.endpoint = f"http://127.0.0.1:{proxy_port}"

    def _ask(self, method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body)
            return connection.getresponse().read()

    def put(self, name, data, **metadata):
        key = quote(f"{self.folder}/{name}", safe="")
        start = f"/upload/storage/v1/b/bucket/o?uploadType=resumable&name={key}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", start, json.dumps(metadata), {"Content-Type": "application/json"})
            self._ask("PUT", "/" + connection.getresponse().getheader("Location").split("/", 3)[3], data)
        return f"{self.url}/{name}"

    def contents(self):
        items = json.loads(self._ask("GET", f"/storage/v1/b/bucket/o?prefix={self.folder}/"))["items"]
        return {item["name"].partition("/")[2]: self._ask("GET", f"/bucket/{quote(item['name'])}") for item in items}

    def amended(self, request, response):
        path, _, query = request.path.partition("?")
        query = dict(parse_qsl(query))
        if request.method == "DELETE" and "upload_id" in query:
            return Response(499, {})  # How GCS confirms that an upload is cancelled.
        if request.method != "GET" or response.status >= 300:
            return response
        if path.startswith("/download/"):
            return self._download(request, response, path.partition("/o/")[2], query)
        return self._page(response, int(query.get("pageToken", 0))) if path.endswith("/o") else response

    def _download(self, request, response, key, query):
        stored = json.loads(self._ask("GET", f"/storage/v1/b/bucket/o/{quote(key, safe='')}"))
        if query.get("generation", stored["generation"]) != stored["generation"]:
            return Response(404, {})
        if stored.get("contentEncoding") != "gzip":
            return response
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return response._replace(headers=response.headers | {"Content-Encoding": "gzip"})
        return Response(200, {}, gzip.decompress(self._ask("GET", f"/bucket/{quote(key)}")))

    def _page(self, response, first):
        listing = json.loads(response.body)
        items = listing["items"][first : first + self.PAGE]
        more = {"nextPageToken": str(first + self.PAGE)} if first + self.PAGE < len(listing["items"]) else {}
        return Response(
            200, {"Content-Type": "application/json"}, json.dumps(listing | {"items": items} | more).encode()
        )


@contextmanager
def gcs_server():
    from gcp_storage_emulator.server import create_server

    with serving(_Proxy) as proxy:
        (port,) = free_ports(1)
        with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
            proxy.store = GoogleStore(port, proxy.server_port)
            yield proxy.store


class _Files(SimpleHTTPRequestHandler):
    """Python's file server, whose folder pages also have the links of Apache's."""

    def list_directory(self, path):
        links = ["?C=N;O=D", "../", "/", *(quote(entry.name) + "/" * entry.is_dir() for entry in os.scandir(path))]
        page = "".join(f'<a href="{link}">link</a>' for link in links).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(page))
        self.end_headers()
        return io.BytesIO(page)

    def log_message(self, *arguments):
        pass


class Site(_Proxied):
    """A web server for a local folder. The proxy adds ETags and ranges, and sets `headers`, or drops those of None."""

    def __init__(self, port, proxy_port, path):
        super().__init__(port, f"http://127.0.0.1:{proxy_port}")
        self.path, self.headers = path, {}

    def put(self, name, data):
        path = self.path / self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.path / "new").write_bytes(data)
        (self.path / "new").replace(path)
        return f"{self.url}/{name}"

    def amended(self, request, response):
        path = self.path / request.path.partition("?")[0].lstrip("/")
        if not path.is_file():
            return response
        headers = response.headers | {"Etag": f'"{path.stat().st_mtime_ns}"'} | self.headers
        headers = {name: value for name, value in headers.items() if value is not None}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
            return response._replace(headers=headers)
        body = response.body[int(span[1]) : int(span[2]) + 1]
        place = f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{len(response.body)}"
        return Response(206, headers | {"Content-Range": place, "Content-Length": len(body)}, body)


@contextmanager
def web_server(path):
    with serving(_Proxy) as proxy, serving(partial(_Files, directory=path)) as server:
        proxy.store = Site(server.server_port, proxy.server_port, path)
        yield proxy.store
