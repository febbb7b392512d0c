"""A server on loopback in place of Sentry, an OpenTelemetry collector, and whatever else a job calls."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Span(NamedTuple):
    name: str
    # Sentry's op, or the name of OpenTelemetry's kind.
    kind: str
    trace: str
    id: str
    parent: str
    attributes: dict
    has_failed: bool


class Collector(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        self.requests = requests = []
        self.is_answering = is_answering = threading.Event()
        is_answering.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                requests.append((self.path, gzip.decompress(body) if self.headers["Content-Encoding"] else body))
                is_answering.wait()
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exc_info):
        self.is_answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *args):
        """A sender may be killed at any moment."""

    @property
    def environment(self):
        address = f"127.0.0.1:{self.server_port}"
        return {
            "SENTRY_DSN": f"http://key@{address}/1",
            "SENTRY_RELEASE": "tests",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{address}/v1/traces",
            "AUDIT_URL": f"http://{address}",
            "no_proxy": "127.0.0.1",
        }

    def bodies(self, path):
        return [body for where, body in list(self.requests) if where == path]

    def items(self, kind):
        """Those of Sentry's envelopes, in which a line of headers comes before each."""
        found = []
        for envelope in self.bodies("/api/1/envelope/"):
            lines = [json.loads(line) for line in envelope.splitlines()[1:]]
            found += [item for headers, item in zip(lines[::2], lines[1::2], strict=True) if headers["type"] == kind]
        return found

    def sentry_spans(self):
        spans = []
        for one in (one for batch in self.items("span") for one in batch["items"]):
            data = {key: typed["value"] for key, typed in one["attributes"].items()}
            spans.append(one | {"op": data.get("sentry.op"), "data": data})
        for transaction in self.items("transaction"):
            spans.append(transaction["contexts"]["trace"] | {"name": transaction["transaction"]})
            spans += [one | {"name": one["description"]} for one in transaction["spans"]]
        return [
            Span(
                *(one["name"], one["op"], one["trace_id"], one["span_id"], one.get("parent_span_id") or ""),
                attributes=one.get("data", {}),
                has_failed="error" in one.get("status", ""),
            )
            for one in spans
        ]

    def otel_spans(self):
        batches = [ExportTraceServiceRequest.FromString(body) for body in self.bodies("/v1/traces")]
        scopes = [scope for batch in batches for source in batch.resource_spans for scope in source.scope_spans]
        return [
            Span(
                one.name,
                one.SpanKind.Name(one.kind).removeprefix("SPAN_KIND_").lower(),
                *(one.trace_id.hex(), one.span_id.hex(), one.parent_span_id.hex()),
                attributes={
                    pair.key: getattr(pair.value, pair.value.WhichOneof("value"))
                    for holder in (one, *one.events)
                    for pair in holder.attributes
                },
                has_failed=one.status.code == one.status.STATUS_CODE_ERROR,
            )
            for scope in scopes
            for one in scope.spans
        ]
