// Implements array_memory.h.
#include "array_memory.h"

#include <atomic>

namespace {

// Vector code writes aligned rows faster, and JAX takes such arrays without a copy.
constexpr std::align_val_t ALIGNMENT{64};
// The spare bytes suffice for four batches of 32 photos of 640 x 480, which a loader may be given back at once.
constexpr size_t PAGE = 4096, MOST_SPARE_BYTES = 128 << 20, MOST_SPARE_BLOCKS = 1024;

struct Spare {
    char* data;
    size_t capacity;
};

// The blocks that nothing uses, oldest first. A thread that finds the list busy does without it. So none ever waits, not
// even in a process that was forked while another thread had the list.
class Spares {
   public:
    // Returns the latest block of this capacity, which is the likeliest to be in the processor's cache, or null.
    char* take(size_t capacity) {
        if (is_busy_.exchange(true)) return nullptr;
        size_t after = count_;
        while (after && blocks_[after - 1].capacity != capacity) after--;
        char* data = after ? remove(after - 1) : nullptr;
        is_busy_ = false;
        return data;
    }

    // Keeps a block, and frees the oldest ones to make room. Returns false if the block was not kept.
    bool keep(Spare block) {
        if (block.capacity > MOST_SPARE_BYTES || is_busy_.exchange(true)) return false;
        while (count_ == MOST_SPARE_BLOCKS || bytes_ + block.capacity > MOST_SPARE_BYTES) operator delete(remove(0), ALIGNMENT);
        blocks_[count_++] = block, bytes_ += block.capacity;
        is_busy_ = false;
        return true;
    }

   private:
    char* remove(size_t at) {
        Spare block = blocks_[at];
        std::copy(blocks_ + at + 1, blocks_ + count_, blocks_ + at);
        count_--, bytes_ -= block.capacity;
        return block.data;
    }

    Spare blocks_[MOST_SPARE_BLOCKS] = {};
    size_t count_ = 0, bytes_ = 0;
    std::atomic<bool> is_busy_ = false;
} spares;

// Sizes of a page or more are rounded up by less than an eighth, so that arrays of similar sizes can share blocks.
size_t capacity_for(size_t size) {
    if (size < PAGE) return size;
    size_t step = size_t(1) << (highest_bit(size) - 3);
    return (size + step - 1) / step * step;
}

void keep_or_free(char* data, size_t size) {
    if (size < PAGE || !spares.keep({data, capacity_for(size)})) operator delete(data, ALIGNMENT);
}

}  // namespace

Object new_array_memory(size_t size, char*& start) {
    Object owner = new_block(keep_or_free);
    size_t capacity = capacity_for(size);
    if (size < PAGE || !(start = spares.take(capacity))) {
        start = static_cast<char*>(operator new(capacity, ALIGNMENT));
        if (capacity >= 2 * HUGE_PAGE) prefer_huge_pages(start, capacity);
    }
    Block* block = reinterpret_cast<Block*>(owner.get());
    block->data = start, block->size = size;
    return owner;
}
