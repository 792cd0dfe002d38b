// Counts and decodes packed varints. Long lists use AVX2 where the processor has it.
#pragma once

#include "buffers.h"

// Returns the number of varints in `run`, which has at least 16 bytes. Returns 0 if one of them may be incomplete,
// padded or longer than 64 bits, and the caller must then look at each byte.
u32 count_usual_varints(Span run);

// Decodes `run`, which holds exactly `count` valid varints, to int64 values at `to`, which has room for them.
void decode_varints(Span run, size_t count, char* to);
