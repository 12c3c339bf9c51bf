"""When one more session, with its import of the files, is worth opening."""

from dataclasses import replace

from disttest.runner.queue import Outlook

QUICK = Outlook(1, due=200, finished=100, spent=2.5, ongoing=(0.01,), import_seconds=2, starts_ranks=False)


def test_a_few_seconds_of_work_repay_an_import_only_on_a_spare_core():
    assert QUICK.repays_a_session(has_spare_core=True)
    assert not QUICK.repays_a_session(has_spare_core=False)
    assert not replace(QUICK, sessions=3).repays_a_session(has_spare_core=True)


def test_much_work_repays_an_import_on_a_busy_machine_too():
    assert replace(QUICK, due=2000).repays_a_session(has_spare_core=False)


def test_tests_of_one_process_do_not_crowd_busy_cores():
    crowded = replace(QUICK, due=20_000, sessions=2, most_when_busy=2)
    assert not crowded.repays_a_session(has_spare_core=False)
    assert crowded.repays_a_session(has_spare_core=True)


def test_one_slow_first_test_opens_no_session_on_a_busy_machine():
    assert not replace(QUICK, finished=1, spent=0.3).repays_a_session(has_spare_core=False)


def test_the_wait_for_the_ranks_import_is_not_taken_for_the_length_of_every_test():
    first = replace(QUICK, due=3, finished=0, spent=0, ongoing=(2.5,))
    assert first.repays_a_session(has_spare_core=True)
    assert not replace(first, starts_ranks=True).repays_a_session(has_spare_core=True)


def test_a_test_that_hangs_does_not_hold_up_the_last_one():
    hanging = replace(QUICK, due=1, finished=1000, ongoing=(30,), starts_ranks=True)
    assert hanging.repays_a_session(has_spare_core=False)
