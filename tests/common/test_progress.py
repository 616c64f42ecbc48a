import logging

from intfedsv.common.progress import Progress


def test_long_work_says_the_time_left_and_short_work_nothing(caplog):
    caplog.set_level(logging.INFO, "intfedsv")
    progress = Progress("Scoring", 100, clock=iter([0, 5, 20, 30, 40, 60]).__next__)
    for amount in (5, 5, 30, 40, 20):
        progress.advance(amount)
    assert caplog.messages == ["Scoring: 10%, about 3 min left", "Scoring: 80%, about 10 s left"]
