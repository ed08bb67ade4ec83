import asyncio

from starlette.requests import Request

from shiftgraph.server import request_parsing
from shiftgraph.server.limits import Limits, RequestError
from shiftgraph.server.request_parsing import UploadReader


def start_upload(reader, byte_count, is_stalled=False, response_event=None):
    """Return a task that gives the upload's status. The request lasts until `response_event`."""
    messages = [{"type": "http.request", "body": bytes(byte_count), "more_body": is_stalled}]

    async def receive():
        return messages.pop() if messages else await asyncio.Event().wait()

    async def get_status():
        try:
            async with reader.read_request(Request({"type": "http", "headers": []}, receive)):
                await (response_event.wait() if response_event else asyncio.sleep(0))
        except RequestError as error:
            return error.status_code
        return 200

    return asyncio.create_task(get_status())


def test_buffered_bytes_are_limited_across_requests():
    async def run_uploads():
        reader, response_event = UploadReader(Limits(max_buffered_bytes=100)), asyncio.Event()
        pending_upload = start_upload(reader, 90, response_event=response_event)
        assert await start_upload(reader, 20) == 503
        response_event.set()
        assert await pending_upload == 200
        assert await start_upload(reader, 100) == 200

    asyncio.run(run_uploads())


def test_stalled_upload_is_aborted_when_another_needs_its_memory(monkeypatch):
    monkeypatch.setattr(request_parsing, "_STALL_SECONDS", 0)

    async def run_uploads():
        reader = UploadReader(Limits(max_buffered_bytes=100, read_timeout_seconds=600))
        stalled_upload = start_upload(reader, 90, is_stalled=True)
        await asyncio.sleep(0.05)
        assert (await start_upload(reader, 20), await stalled_upload) == (200, 408)
        assert await start_upload(reader, 100) == 200

    asyncio.run(run_uploads())


def test_stalled_upload_times_out():
    async def run_upload():
        reader = UploadReader(Limits(read_timeout_seconds=0.01))
        return await start_upload(reader, 1, is_stalled=True)

    assert asyncio.run(run_upload()) == 408
