"""The layout of an elimination plan's `code`, a flat array of integers, and of its `work` array.

A *bucket* eliminates one variable. Its *clique* is a table over the variable's remaining
neighbours (the *separator*, whose combinations are the *rows*) and then the variable itself. The
first of these axes moves fastest, so value `k` of row `r` is cell `k * rows + r`. A *block* is a
run of buckets that is eliminated together while all other variables are held.

    code    header, the position of each bucket, then the lists that the header points to
    source  START, SIZE, SLOT, USES, CONSTANT_USES: one distinct table of the graph
    bucket  VARIABLE ... INPUTS, each axis's variable, each axis's cardinality, then the inputs
    input   INPUT_SLOT, TABLE, HELD, a stride for each axis, (variable, stride) for each held one

`work` holds a *slot* for each source and each message, the cliques, and scratch space. A slot is
one number, its least positive weight, followed by weights whose greatest is 1. Where the weights
would underflow, that number is 0 and the slot holds their logarithms.
"""

BUCKET_COUNT, BLOCK_COUNT, BLOCK_LIST, SOURCE_COUNT, SOURCE_LIST, SCRATCH, LARGEST = range(7)
HEADER = 7

START, SIZE, SLOT, USES, CONSTANT_USES = range(5)
SOURCE_FIELDS = 5

VARIABLE, CARDINALITY, AXES, ROWS, CLIQUE, MESSAGE, INPUTS = range(7)
BUCKET_FIELDS = 7

INPUT_SLOT, TABLE, HELD = range(3)  # TABLE is -1 for a message
INPUT_FIELDS = 3
