"""Native source that several bundled kernels start with."""

from pathlib import Path


def header(name: str) -> str:
    """A C++ file of this package, as source for a kernel."""
    text = Path(__file__).parent.joinpath(name).read_text(encoding="utf-8")
    return f"cdef extern from *:\n    r'''\n{text}'''\n"


# Called in `init`, this passes the node on to the next kernel in line.
DECLINE = """
cdef extern from *:
    '''
    [[noreturn]] inline void decline(const char* reason) {
      tk::Failure failure{TK_UNSUPPORTED, ""};
      __builtin_strncat(failure.message, reason, sizeof failure.message - 1);
      throw failure;
    }
    '''
    void decline(const char* reason)
"""
