from tests import faults


def test_kills_new_numbers_of_workers_and_a_broker_restart_over_a_backlog(
    broker, server, tmp_path, postgres, web
):
    size = {"events": 100_000, "kills": 4, "restarts": 1, "seed": 0, "workers": (1, 2, 3)}
    assert faults.over_a_backlog(broker, tmp_path, postgres, web, **size) > 130


def test_kills_with_a_live_producer(broker, tmp_path, postgres, web):
    size = {"events": 30_000, "rate": 3000, "kills": 3, "restarts": 0, "seed": 0}
    assert faults.with_a_live_producer(broker, tmp_path, postgres, web, **size) > 30
