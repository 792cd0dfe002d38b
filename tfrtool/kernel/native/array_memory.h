// Memory for the arrays of batches. Touching fresh pages takes several times as long as decoding into them, and malloc
// soon returns large blocks to the system. So blocks are kept for later arrays, up to a limit.
//
// A block is reused only after its Python object has been destroyed, which is when it would otherwise be freed. Every
// array, view or tensor of the block holds a reference to that object, so nothing that can be reached is overwritten.
#pragma once

#include "binding.h"

// Returns a Python object that owns `size` uninitialised bytes, and lends them through the buffer protocol. Sets `start`
// to their address, which is a multiple of 64. Needs the GIL.
Object new_array_memory(size_t size, char*& start);
