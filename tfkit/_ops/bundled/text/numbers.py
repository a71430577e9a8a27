"""Between numbers and their text. The process's locale changes nothing."""

import tfkit
from tfkit._ops.bundled._shared import DECLINE, SPACES

POINT = """
from libc.locale cimport localeconv

cdef char locale_point():
    return localeconv().decimal_point[0]
"""

AS_STRING = """
from libc.math cimport rint, signbit
from libc.stdio cimport snprintf

cdef bint is_real():
    return <T>0.5 != 0

cdef void init(int64_t precision, bint scientific, bint shortest, int64_t width, String fill):
    is_flag = fill == "" or fill == " " or fill == "0" or fill == "+" or fill == "-"
    if precision > 100 or width > 400 or not is_flag or (scientific and shortest):
        decline("it does not take this format")
    if not is_real() and (precision >= 0 or scientific or shortest):
        decline("that format is for floats")

# A float32 times a power of ten up to the 12th is exact as a double, so it rounds as in printf.
cdef String fixed(double value, double scale, int32_t decimals):
    cdef char[40] text
    cdef int64_t at = 40, digits = <int64_t>rint(abs(value) * scale), written = 0
    while digits or written <= decimals:
        if written == decimals and decimals:
            at -= 1
            text[at] = c'.'
        at, written = at - 1, written + 1
        text[at] = c'0' + digits % 10
        digits //= 10
    if signbit(value):
        at -= 1
        text[at] = c'-'
    return String(&text[at], 40 - at)

cdef void invoke(In[T] input, Out[String] output, int32_t precision, bint scientific, bint shortest,
                 int32_t width, String fill):
    cdef char[16] pattern
    cdef char[512] text
    cdef const char* kind = "lld"
    if is_real():
        kind = "e" if scientific else "g" if shortest else "f"
    snprintf(pattern, 16, "%%%.*s*.*%s", <int>fill.size, fill.data, kind)
    width, point = max(width, 0), locale_point()
    decimals = 6 if precision < 0 else precision
    scale = 10.0 ** decimals
    is_fixed = sizeof(T) == 4 and kind[0] == c'f' and decimals <= 12 and not (width or fill.size)
    for i in range(input.size):
        if is_fixed and abs(<double>input[i]) * scale < 1e18:
            output[i] = fixed(input[i], scale, decimals)
        elif is_real():
            size = snprintf(text, 512, pattern, width, precision, <double>input[i])
            for k in range(size if point != c'.' else 0):
                text[k] = c'.' if text[k] == point else text[k]
            output[i] = String(text, size)
        elif width or fill.size:
            output[i] = String(text, snprintf(text, 512, pattern, width, -1, <long long>input[i]))
        else:
            output[i] = concat(<int64_t>input[i])
"""

TO_NUMBER = """
from libc.stdlib cimport strtod, strtof
from libc.string cimport memcpy

cdef bint read_integer(String digits, bint is_negative, out_type* value):
    cdef uint64_t total = 0
    cdef uint64_t most = ((<uint64_t>1) << (8 * sizeof(out_type) - 1)) - 1 + is_negative
    for byte in digits:
        if not c'0' <= byte <= c'9' or total > most // 10:
            return False
        total = 10 * total + (byte - c'0')
    value[0] = <out_type>(-total if is_negative else total)
    return digits.size > 0 and total <= most

# Up to 15 digits and a point: both they and the power of ten are exact, so one division rounds.
cdef bint read_plain(String digits, bint is_negative, out_type* value):
    cdef uint64_t total = 0, bits
    cdef double scale = 1
    cdef bint has_point = False
    if digits.size > 15:
        return False
    for byte in digits:
        if c'0' <= byte <= c'9':
            total = 10 * total + (byte - c'0')
            scale *= 10 if has_point else 1
        elif byte == c'.' and not has_point:
            has_point = True
        else:
            return False
    cdef double exact = <double><int64_t>total / scale
    memcpy(&bits, &exact, 8)
    value[0] = <out_type>(-exact if is_negative else exact)
    # Halfway between two float32s, a second rounding could go the wrong way.
    return digits.size > has_point and (sizeof(out_type) == 8 or bits & 0x1FFFFFFF != 0x10000000)

cdef bint read_real(String text, out_type* value):
    cdef String ended
    cdef char* stop
    copy, point = ended.allocate(text.size + 1), locale_point()
    for k in range(text.size):
        if text[k] == point and point != c'.':
            return False
        copy[k] = point if text[k] == c'.' else text[k]
    copy[text.size] = 0
    value[0] = <out_type>(strtof(ended.data, &stop) if sizeof(out_type) == 4
                          else strtod(ended.data, &stop))
    return text.size > 0 and stop - ended.data == text.size

cdef void invoke(In[String] string_tensor, Out[out_type] output):
    for i in range(output.size):
        text = stripped(string_tensor[i])
        is_negative = text.size > 0 and text[0] == c'-'
        digits = text.slice(is_negative or (text.size > 0 and text[0] == c'+'), text.size)
        if out_type in (float, double):
            is_read = read_plain(digits, is_negative, &output[i]) or read_real(text, &output[i])
        else:
            is_read = read_integer(digits, is_negative, &output[i])
        if not is_read:
            fail("could not correctly convert string: ", string_tensor[i])
"""

as_string = tfkit.implements(
    "AsString",
    shapes="(...) -> (...)",
    supports={"T": ["float32", "float64", "int32", "int64"]},
    native=DECLINE + POINT + AS_STRING,
)
to_number = tfkit.implements(
    "StringToNumber",
    shapes="(...) -> (...)",
    supports={"out_type": ["float32", "float64", "int32", "int64"]},
    native=POINT + SPACES + TO_NUMBER,
)
