"""Bank conflicts, counted byte by byte."""


def counted(offsets, itemsize, cells, size):
    """Each lane moves `size` bytes, from its cell on along the row. They must lie together."""
    lanes_at_once, worst = 128 // max(size, 4), 1
    for start in range(0, len(cells), lanes_at_once):
        banks = {}
        for r, c in cells[start : start + lanes_at_once]:
            at = [offsets[r][c + k // itemsize] * itemsize + k % itemsize for k in range(size)]
            assert at == list(range(at[0], at[0] + size)) and at[0] % size == 0
            for byte in at:
                banks.setdefault(byte // 4 % 32, set()).add(byte // 4)
        worst = max(worst, *map(len, banks.values()))
    return worst


def usual(name, shape, itemsize):
    """The cells and the size of an access at a tile's corner."""
    if name == "ldmatrix":
        run = 16 // itemsize
        return [(r, c) for c in (0, run) for r in range(16) if c < shape[1]], 16
    count = min(shape[name == "row"], 32)
    return [(0, k) if name == "row" else (k, 0) for k in range(count)], itemsize
