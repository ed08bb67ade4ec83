from threading import Event

from shiftgraph.server.batching import DynamicBatcher


def test_queued_items_share_a_batch_and_an_error_fails_only_its_own_batch():
    batch_started, batch_released, calls = Event(), Event(), []

    def invert_items(items, core_count):
        calls.append((items, core_count))
        batch_started.set()
        batch_released.wait()
        return [1 / item for item in items]

    batcher = DynamicBatcher(invert_items, core_count=2, max_batch_size=3)
    (failing_future,) = batcher.submit([0])
    batch_started.wait()
    futures = [batcher.submit([item])[0] for item in range(1, 7)]
    batch_released.set()

    assert [future.result() for future in futures] == [1 / item for item in range(1, 7)]
    assert isinstance(failing_future.exception(), ZeroDivisionError)
    assert calls[0] == ([0], 2) and ([1, 2, 3], 1) in calls
    batcher.close()
