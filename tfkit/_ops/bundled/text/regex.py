"""Regular expressions. A pattern that these can't match exactly as TensorFlow does is declined."""

import tfkit
from tfkit._ops.bundled._shared import DECLINE, header

MATCHER = (
    DECLINE
    + header("text/regex_syntax.h")
    + header("text/regex.h")
    + """
cdef extern from * namespace "regex":
    cdef cppclass Matcher:
        void compile(String pattern, bint whole_text)
        void check_rewrite(String)
        bint matches(String)
        String replace(String text, String rewrite, bint all)

cdef cppclass State:
    Matcher matcher
"""
)

REPLACE = """
cdef void init(State& state, String pattern, String rewrite):
    state.matcher.compile(pattern, False)
    state.matcher.check_rewrite(rewrite)

cdef void invoke(State& state, In[String] input, Out[String] output, String rewrite,
                 bint replace_global):
    for i in range(input.size):
        output[i] = state.matcher.replace(input[i], rewrite, replace_global)
"""

FULL_MATCH = """
cdef void init(State& state, String pattern):
    state.matcher.compile(pattern, True)

cdef void invoke(State& state, In[String] input, Out[bool] output):
    for i in range(input.size):
        output[i] = state.matcher.matches(input[i])
"""

replace = tfkit.implements("StaticRegexReplace", shapes="(...) -> (...)", native=MATCHER + REPLACE)
full_match = tfkit.implements(
    "StaticRegexFullMatch", shapes="(...) -> (...)", native=MATCHER + FULL_MATCH
)
