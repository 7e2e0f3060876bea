"""Notes, warnings and bars appear once where they are asked for, and nowhere else."""

import io
import logging
import threading

import pytest

from fvsvm.runtime.logging import log, logging_to_stderr, progress_bar, quiet


@pytest.fixture
def root_handlers(monkeypatch):
    """Give the root logger these handlers in place of pytest's."""
    return lambda *handlers: monkeypatch.setattr(logging.root, "handlers", list(handlers))


def speak():
    log.info("note")
    log.warning("warning")
    list(progress_bar("Bar", "items", range(2)))


def heard(capsys):
    """Return how many notes and warnings were printed, and whether a bar was."""
    text = capsys.readouterr().err
    return text.count("note"), text.count("warning"), "Bar" in text


@pytest.mark.parametrize(("shown", "expected"), [(True, (1, 1, True)), (False, (0, 1, False))])
def test_each_message_is_printed_once(shown, expected, root_handlers, capsys):
    root_handlers()
    with logging_to_stderr(shown):
        speak()
    assert heard(capsys) == expected


def test_a_programs_log_file_gets_the_notes_too(root_handlers, capsys):
    root_handlers(logging.StreamHandler(file := io.StringIO()))
    with logging_to_stderr():
        speak()
    assert (heard(capsys), file.getvalue()) == ((1, 1, True), "note\nwarning\n")


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("work", [speak, logging_to_stderr(shown=False)(speak)])
def test_one_threads_verbosity_changes_nothing_for_another(shown, work, root_handlers, capsys):
    root_handlers()
    with logging_to_stderr(shown):
        (other := threading.Thread(target=work)).start()
        other.join()
    assert heard(capsys) == (0, 1, False)


def test_one_threads_silence_does_not_hide_anothers_notes(caplog):
    caplog.set_level(logging.INFO, "fvsvm")
    with logging_to_stderr(shown=False), quiet(logging.ERROR):
        log.warning("hidden")
        (other := threading.Thread(target=log.info, args=["shown"])).start()
        other.join()
    assert caplog.messages == ["shown"]


def test_quiet_hides_notes_and_bars_for_a_while(capsys):
    with logging_to_stderr():
        with quiet():
            speak()
        assert heard(capsys) == (0, 1, False)
        speak()
    assert heard(capsys) == (1, 1, True)


def test_the_logger_is_put_back_when_calls_overlap(caplog):
    caplog.set_level(logging.ERROR, "fvsvm")
    started, may_end = threading.Event(), threading.Event()

    def longer():
        with logging_to_stderr():
            started.set()
            may_end.wait()

    with logging_to_stderr():
        (other := threading.Thread(target=longer)).start()
        started.wait()
    may_end.set()
    other.join()
    assert (log.level, log.handlers) == (logging.ERROR, [])


def test_an_argument_of_a_message_cannot_drive_the_terminal(caplog):
    log.warning("%s is 100%% unreadable", "a\x1b[2J%d")
    assert caplog.messages == [r"a\x1b[2J%d is 100% unreadable"]
