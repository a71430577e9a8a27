import tfkit


@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def halve(x):
    return x / 2


def double(n):
    return n * 2
