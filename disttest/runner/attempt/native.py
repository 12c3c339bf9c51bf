"""Native frames as PyStack prints them, cut down to those that tell where a process waits. Pure."""

import os
import re
from itertools import takewhile
from typing import NamedTuple

_THREAD = re.compile(r"^Traceback for thread (\d+)(?: \((.*)\))? \[(.*)\].*:$", re.MULTILINE)
_FRAME = re.compile(r'^    \((C|Python)\) File "(.*?)", line (-?\d+), in (.*)$', re.MULTILINE)
_LIBRARY = re.compile(r"(.*?)(?: \(inlined\))? \(([^()]*)\)$")
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*\w?(\.so[\d.]*)?$|/lib-dynload/|/libffi[.-]")
_SYSTEM = re.compile(r"lib(c|pthread|rt|stdc\+\+|gcc_s)[.-]|ld-|linux-vdso|\[vdso")
_GLUE = ("pybind11::", "std::", "c10::impl::", "c10::Dispatcher::", "c10::BoxedKernel::")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_WAITS_FOR_WORK = re.compile(
    r"::runLoop |tcp::Loop::run |ThreadPool::main_loop|ReadyQueue::pop|uv_+io_poll|uv_run|EpollLoop::"
    r"|Watchdog|watchdogHandler|[hH]eartbeatMonitor|DaemonThread::|TCPStoreMasterDaemon::run"
    r"|ncclProxyService|ncclProxyGetPostedOps|ncclProxyProgress \w*cond_wait|rasThreadMain"
    r"|^gomp_|^_*kmp_|blas_thread_server|background_thread|AsyncEventsLoop|ncclIbAsyncThreadMain"
)
"""The functions in which the threads of torch's libraries sleep while idle, and where it matters the call."""
_OUTERMOST, _INNERMOST = 2, 6
"""How many frames are kept at each end of a long stack."""
_LONGEST_NAME = 100


class NativeThread(NamedTuple):
    name: str
    frames: tuple[str, ...]
    """The outermost first."""


class _Call(NamedTuple):
    function: str
    library: str

    @property
    def is_system(self) -> bool:
        return bool(_SYSTEM.match(self.library))


def short_name(symbol: str) -> str:
    """A C++ signature without its result, its template arguments and its parameters."""
    name, count = symbol.partition("@")[0].replace("(anonymous namespace)::", ""), 1
    name, _, _ = name.replace("operator()", "operator").partition("operator<")
    while count:
        name, count = _BRACKETS.subn("", name)
    words = [word for word in name.replace(" const::", "::").split() if word not in ("const", "&", "&&")]
    return re.sub(r"(::)+(operator)?$", "", (words or [symbol])[-1].replace("::::", "::"))[:_LONGEST_NAME]


def _threads(printed: str) -> list[tuple[int, str, str, list[tuple[str, ...]]]]:
    parts = iter(_THREAD.split(printed)[1:])
    found = zip(parts, parts, parts, parts, strict=True)
    return [(int(tid), name or "", status, _FRAME.findall(text)) for tid, name, status, text in found]


def python_frames(printed: str, pid: int) -> list[list[tuple[str, ...]]]:
    """The file, line and function of each thread's frames, innermost first. The main thread comes first."""
    threads = sorted(_threads(printed), key=lambda thread: (thread[0] != pid, thread[0]))
    return [[frame[1:] for frame in reversed(frames) if frame[0] == "Python"] for *_, frames in threads]


def native_threads(printed: str, pid: int) -> tuple[NativeThread, ...]:
    """What the main thread runs below its last line of Python, and then each thread that is not idle."""
    threads = []
    for tid, name, status, frames in sorted(_threads(printed), key=lambda each: (each[0] != pid, each[0])):
        calls = _calls([frame[3] for frame in takewhile(lambda frame: frame[0] == "C", reversed(frames))])
        if calls and (tid == pid or not _is_idle(calls)):
            lines = [f"{call.function} ({call.library})" for call in calls]
            if (left_out := len(lines) - _OUTERMOST - _INNERMOST) > 1:
                lines[_OUTERMOST:-_INNERMOST] = [f"... {left_out} more"]
            title = "The main thread" if tid == pid else f"Thread {name}".strip()
            title += ", which holds the GIL" if "Has the GIL" in status else ""
            threads.append(NativeThread(title, tuple(lines)))
    return tuple(dict.fromkeys(threads))


def _calls(innermost_first: list[str]) -> list[_Call]:
    """Of the system's frames, only the call in which the thread is counts."""
    found = filter(None, map(_LIBRARY.match, innermost_first))
    calls = [(_Call(short_name(m[1]), os.path.basename(m[2])), _INTERPRETER.search(m[2])) for m in found]
    system = [call for call, _ in takewhile(lambda each: each[0].is_system, calls)]
    own = [call for call, is_python in calls if not (is_python or call.is_system)]
    named = [call for call in system if call.library.startswith(("libc.", "libc-", "libpthread"))]
    # Where nothing else has a name, these frames reach up to the start of the thread.
    last = named[-1:] if len(system) < len(calls) else named[:1]
    kept = [call for call in (*last, *own) if not call.function.startswith(_GLUE)]
    return list(dict.fromkeys(reversed(kept)))


def _is_idle(calls: list[_Call]) -> bool:
    # The driver's own threads have no names for their functions, and poll all the time.
    own = [call for call in calls if not call.is_system and call.function != "???"]
    if not own:
        return True
    return calls[-1].is_system and bool(_WAITS_FOR_WORK.search(f"{own[-1].function} {calls[-1].function}"))
