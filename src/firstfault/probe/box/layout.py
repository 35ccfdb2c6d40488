"""The black box's file format, shared by the writer and the reader.

A box is a fixed-size file that the rank maps into memory, so what it wrote outlives SIGKILL and can
be read while it is stopped. After the mapped part comes plain text that C code appends: Python's
report of a fatal signal, and the CUDA driver's report of a faulting kernel.

A box can be copied and read later, so a change that old readers would misread needs a new MAGIC.
"""

from __future__ import annotations

from _struct import Struct

MAGIC = b"FFBOX\x00\x02\n"
UNKNOWN = -1

# The header is an array of 64-bit words, each written in one store. Word 0 is MAGIC.
PID = 1
START_TICKS = 2  # From /proc/PID/stat; tells a reused pid.
RANK = 3
LOCAL_RANK = 4
TASK = 5
WORLD_SIZE = 6
RESTART = 7
DEVICE = 8
STARTED_US = 9  # This and the next four are 0 until the process gets there.
JOINING_US = 10
JOINED_US = 11
DESTROYED_US = 12
ENDING_US = 13
TOKEN = 14
IN_DEBUGGER = 16
BACKWARD_PASSES = 17
RECORDING = 18  # 1 while the tables below can be trusted.
SITES_BYTES = 21  # This and the next four say how much of each table is in use.
GROUPS_USED = 22
OPERATIONS_USED = 23
TALLIES_USED = 24
TRANSFERS_USED = 25
EXIT_CODE = 26  # libc's exit() writes the code into bytes 0 and 1, which differ until then.
REAPED_US = 27  # This and the next two are written by the parent process.
RETURN_CODE = 28
SIGNALS_SENT = 29  # A bit for each signal.
NEW_GROUP_CALLS = 30
STACKS_WANTED = 31  # Set by the supervisor, and cleared by the rank once it has answered.
SPANS_WRITTEN = 32  # In all; the ring keeps the last MAX_SPANS.
GC_WANTED = 33  # Set by the supervisor while it wants the next word kept.
GC_NS = 34  # Spent in garbage collection.
LOSS_SEEN_AT = 35  # The last backward pass whose loss has been read.
HEADER_WORDS = 64
HEADER = Struct(f"<{HEADER_WORDS}q")
NOT_EXITED = 0x0100

# A slate is (offset, size) of one JSON value that is overwritten whole, after its length and CRC.
SLATE_HEAD = Struct("<II")
KIB = 1024
ABOUT = (HEADER.size, 4 * KIB - HEADER.size)
EXCEPTION = (4 * KIB, 48 * KIB)
THREAD_EXCEPTION = (52 * KIB, 24 * KIB)
EXIT_CALL = (76 * KIB, 12 * KIB)
VIOLATIONS = (88 * KIB, 20 * KIB)
EXCEPTION_IN_FLIGHT = (108 * KIB, 12 * KIB)  # At the latest IN_HANDLER operation, or destroy.
CONTEXTS = (120 * KIB, 24 * KIB)

# Each group has three words (issued, finished, whether calls may pass unseen) and then a slate.
GROUPS_AT = 144 * KIB
GROUP_SIZE = 512
GROUP_COUNTERS = Struct("<3q")
MAX_GROUPS = 384  # Their finished operations must leave room for open ones.

# `partner` is the root or the peer. `waiting` and `state` change in place, outside the seal.
OPERATION_FIELDS = (
    "serial seq size_in size_out tag group partner site name dtype reduce_op "
    "flags waiting state seal"
)
OPERATION = Struct("<5qIiHBBBBBBQ")
WAITING_BYTE = 54
STATE_BYTE = 55
OPERATIONS_AT = GROUPS_AT + MAX_GROUPS * GROUP_SIZE
MAX_OPERATIONS = 4096

# The first operation of its kind, then two words: the count, and the sum of positions modulo 2**63.
TALLY_SUMS = Struct("<2q")
TALLY_SIZE = OPERATION.size + TALLY_SUMS.size
TALLIES_AT = OPERATIONS_AT + MAX_OPERATIONS * OPERATION.size
MAX_TALLIES = 2048
SUM_MASK = 2**63 - 1

TRANSFER = Struct("<qqqII")  # count, tag, peer, group id, name
TRANSFERS_AT = TALLIES_AT + MAX_TALLIES * TALLY_SIZE
MAX_TRANSFERS = 2048

# JSON lines: a frame is [function, file, line, code], a site {"frames": [numbers], "issuer": ""}.
# Frames count from 0 and sites from 1, in the order written.
SITES_AT = TRANSFERS_AT + MAX_TRANSFERS * TRANSFER.size
SITES_SIZE = 272 * KIB

# A ring of timed waits. Times are nanoseconds on the rank's own clock, or its GPU's.
SPAN_FIELDS = "start duration seq step tag group partner site name on_gpu"
SPAN = Struct("<5qIiHB?4x")
SPANS_AT = SITES_AT + SITES_SIZE
MAX_SPANS = 2048

# Slates: values that were not finite, and the checksums of replicated parameters.
VALUES = (SPANS_AT + MAX_SPANS * SPAN.size, 32 * KIB)
REPLICAS = (sum(VALUES), 96 * KIB)

# 32-bit words that the GPU writes: an operation's serial, then two bits of how far it has come.
# They have pages of their own, whatever the page size.
MARKS_AT = -(-sum(REPLICAS) // (64 * KIB)) * 64 * KIB
MAX_MARKS = 16 * KIB
MARK_MASK = 2**32 - 1
QUEUED, REACHED, PASSED = 1, 2, 3
SIZE = MARKS_AT + 4 * MAX_MARKS

NAMES = (
    "send",
    "recv",
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "barrier",
)
SEND, RECV = 0, 1
# torch's ReduceOp, shifted by one. Dtypes are numbered from 1 too, by the list in ABOUT.
REDUCE_OPS = (None, "sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")

UNEVEN, COALESCED, CAPTURED, IN_BACKWARD, IN_HANDLER, IN_REPLAY = 1, 2, 4, 8, 16, 32  # flags
ASYNC, AWAITED, NOT_AWAITED = 1, 2, 4  # waiting; with neither of the last two, we cannot tell
STATES = (None, "pending", "done", "timed-out", "failed", "unknown")
VOID, PENDING, DONE, TIMED_OUT, FAILED, UNKNOWN_END = range(6)


def seal(serial: int, seq: int, elements_in: int, elements_out: int) -> int:
    """The last field of an operation, by which a half-written one is told."""
    return serial * 31 + seq + elements_in + elements_out + 3


def stage_of(mark: int, serial: int) -> int:
    """QUEUED, REACHED or PASSED; 0 where the mark is not this operation's."""
    return mark & 3 if mark & ~3 == serial << 2 & MARK_MASK else 0
