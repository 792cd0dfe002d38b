// Checks the CRC code against a bit-by-bit computation. This program needs no Python, so `make arm` can cross-compile
// it and run it in an emulator. Its argument names the CRC method that choose_crc32c() is expected to pick.
#include <cstdio>

#include "../../tfrtool/kernel/native/crc32c.h"

int main(int, char** arguments) {
    Span method = choose_crc32c();
    std::string data;
    for (u32 i = 0; i < 20000; i++) data += char(i * 2654435761u >> 24);
    int wrong = method != arguments[1] || ~crc_update(~0u, "123456789", 9) != 0xe3069283;
    for (size_t start = 0; start < 8; start++) {
        u32 state = ~0u;
        for (size_t end = start; end < data.size(); end++) {
            if (end < 500 || end % 61 == 0) wrong += crc_update(~0u, data.data() + start, end - start) != state;
            state ^= u8(data[end]);
            for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
        }
    }
    std::printf("CRC32C by %s: %d wrong\n", method.data(), wrong);
    return wrong != 0;
}
