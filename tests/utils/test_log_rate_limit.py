import logging

from shiftgraph.utils.log_rate_limit import RateLimitFilter, limit_log_rate


def test_filter_passes_one_record_per_interval_and_counts_the_rest(caplog, monkeypatch):
    logger, times = logging.getLogger("rate_limit_test"), iter([0, 1, 59, 60, 200, 200])
    monkeypatch.setattr(logger, "filters", [RateLimitFilter(60, clock=lambda: next(times))])
    for index in range(5):
        logger.warning("100%% of request %d", index)
    logger.warning("another call site")
    assert caplog.messages == [
        "100% of request 0",
        "100% of request 3 (similar messages suppressed: 2)",
        "100% of request 4",
        "another call site",
    ]


def test_limit_log_rate_restores_the_logger():
    logger = logging.getLogger("rate_limit_test")
    with limit_log_rate([logger.name]):
        assert logger.filters
    assert not logger.filters
