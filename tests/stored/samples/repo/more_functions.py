import tilewright


def largest(x):
    return x.argmax(-1)


def any_maximum(got, x):
    return x.gather(1, got.clamp(0, x.shape[1] - 1)[:, None])[:, 0] == x.amax(-1)


def doubled_softmax(x):
    return tilewright.ops.softmax(2 * x)
