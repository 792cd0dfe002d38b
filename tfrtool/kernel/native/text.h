// Formats feature values as text, for both JSON and CSV. Functions that write through a pointer first call room() or
// extend() with the most bytes that they can write.
#pragma once

#include <charconv>
#include <cmath>

#include "wire.h"

INLINE void add_decimal(Bytes& out, i64 value) {
    char* to = out.room(20);
    out.advance(std::to_chars(to, to + 20, value).ptr);
}

// Returns the eight ASCII digits of a number below 100,000,000, with leading zeros, packed in a u64. The number is
// split into groups of four, two and then one digit, with all groups computed at once in the same word.
INLINE u64 eight_digits(u32 number) {
    u64 x = number / 10000 | u64(number % 10000) << 32, high = (x * 10486 >> 20) & 0x7f0000007f;
    x = high | (x - 100 * high) << 16, high = (x * 103 >> 10) & 0x000f000f000f000f;
    return (high | (x - 10 * high) << 8) + 0x3030303030303030;
}

// A fast path that appends the shortest digits for a float whose magnitude is at least 0.001 and below a million, as in
// most data. In that range, the bounds of the float's rounding interval times a power of ten are exact in a double, so
// every comparison is exact. Returns false, having written nothing, for other floats and for rounding ties.
INLINE bool add_ordinary_float(Bytes& out, float value) {
    static constexpr double POWERS[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11};
    float size = std::fabs(value);
    if (!(size >= 0.001f && size < 1e6f)) return false;
    u32 bits = load<u32>(reinterpret_cast<const char*>(&size)), below = bits - 1, above = bits + 1;
    int decimals = std::min(11, 8 - ((int(bits >> 23) - 127) * 1233 >> 12));  // Nine or ten significant digits.
    double scale = POWERS[decimals], exact = size * scale;
    double low = (double(size) + load<float>(reinterpret_cast<const char*>(&below))) * 0.5 * scale;
    double high = (double(size) + load<float>(reinterpret_cast<const char*>(&above))) * 0.5 * scale;
    u64 under = u64(i64(low)), top = u64(i64(high)), digits = u64(i64(exact)), unit = 1;
    if (double(i64(under)) == low || double(i64(top)) == high || under == top) return false;
    for (; decimals && top / 10 > under / 10; decimals--) top /= 10, under /= 10, digits /= 10, unit *= 10;
    double twice_rest = 2 * (exact - double(i64(digits * unit)));
    if (twice_rest == double(i64(unit))) return false;
    digits = std::clamp<u64>(digits + (twice_rest > double(i64(unit))), under + 1, top);

    char text[40] = "000000000000";  // Twelve digits, of which the last `decimals` follow the point.
    store(text + 4, eight_digits(u32(digits % 100000000)));
    text[3] += char(digits / 100000000 % 10), text[2] += char(digits / 1000000000);
    int point = 12 - decimals, start = 0;
    for (double limit : {1e1, 1e2, 1e3, 1e4, 1e5}) start += size >= limit;
    start = point - 1 - start;
    // The fixed-size copies below take more bytes than are kept. `point` is at most 12, so they stay within the 40
    // bytes of `text` and the 40 reserved here.
    char* to = out.room(40);
    *to = '-', to += value < 0;
    std::memcpy(to, text + start, 8), to += point - start, *to++ = '.';
    text[12] = '0', std::memcpy(to, text + point, 16);
    return out.advance(to + std::max(decimals, 1)), true;
}

// Appends the shortest digits that parse back to this float32, in the layout of Python's repr().
NO_INLINE inline void add_finite_float(Bytes& out, float value) {
    char text[24];
    const char *p = text, *end = std::to_chars(text, text + sizeof text, value, std::chars_format::scientific).ptr;
    // A float32's exponent is always printed with two digits.
    int exponent = (end[-3] == '-' ? -1 : 1) * ((end[-2] - '0') * 10 + end[-1] - '0');
    if (exponent < -4 || exponent >= 16) return out.add({text, size_t(end - text)});
    char* to = out.room(32);
    if (*p == '-') *to++ = *p++;
    char lead = *p;
    Span rest = p[1] == '.' ? Span(p + 2, end - 4 - (p + 2)) : Span();
    if (exponent < 0) {
        to = copy(to, Span("0.000", 1 - exponent)), *to++ = lead, to = copy(to, rest);
    } else if (size_t(exponent) < rest.size()) {
        *to++ = lead, to = copy(to, rest.substr(0, exponent)), *to++ = '.', to = copy(to, rest.substr(exponent));
    } else {
        *to++ = lead, to = std::fill_n(copy(to, rest), exponent - rest.size(), '0'), to = copy(to, ".0");
    }
    out.advance(to);
}

// Appends any float. NaN and the infinities are written as words, with `quote` on both sides.
INLINE void add_float(Bytes& out, float value, Span quote) {
    if (add_ordinary_float(out, value)) return;
    if (std::isfinite(value)) return add_finite_float(out, value);
    out.add(quote), out.add(std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity"), out.add(quote);
}

inline void add_base64(Bytes& out, Span bytes) {
    const char* digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char* to = out.extend((bytes.size() + 2) / 3 * 4);
    for (size_t at = 0; at < bytes.size(); at += 3) {
        size_t left = bytes.size() - at;
        u32 bits = u8(bytes[at]) << 16 | (left > 1 ? u8(bytes[at + 1]) << 8 : 0) | (left > 2 ? u8(bytes[at + 2]) : 0);
        *to++ = digits[bits >> 18], *to++ = digits[bits >> 12 & 63];
        *to++ = left > 1 ? digits[bits >> 6 & 63] : '=', *to++ = left > 2 ? digits[bits & 63] : '=';
    }
}

// Whether every byte is in the ASCII range 32 to 127 and is neither `a` nor `b`. Text of eight bytes or more is tested
// a word at a time, and the last word overlaps the one before so that no read passes the end.
INLINE bool is_plain(Span text, char a, char b) {
    constexpr u64 ONES = 0x0101010101010101;
    auto flagged = [&](u64 word) {
        return (word | (word - 32 * ONES) | ((word ^ u8(a) * ONES) - ONES) | ((word ^ u8(b) * ONES) - ONES)) & 128 * ONES;
    };
    const char* p = text.data();
    size_t size = text.size();
    if (size < 8) return std::all_of(p, p + size, [&](char c) { return u8(c) >= 32 && u8(c) < 128 && c != a && c != b; });
    for (size_t at = 0; at + 8 < size; at += 8)
        if (flagged(load<u64>(p + at))) return false;
    return !flagged(load<u64>(p + size - 8));
}

// Appends text as a quoted JSON string. If the text is not UTF-8, appends nothing and returns false.
INLINE bool add_json_string(Bytes& out, Span text) {
    if (is_plain(text, '"', '\\')) {
        char* to = out.room(text.size() + 2);
        *to++ = '"', to = copy(to, text), *to++ = '"';
        return out.advance(to), true;
    }
    if (!is_utf8(text)) return false;
    out.put('"');
    for (char c : text) {
        if (u8(c) >= 32 && c != '"' && c != '\\') {
            out.put(c);
        } else if (size_t at = Span("\"\\\b\f\n\r\t").find(c); at != Span::npos) {
            out.put('\\'), out.put("\"\\bfnrt"[at]);
        } else {
            out.add("\\u00"), out.put(char('0' + (c >> 4))), out.put("0123456789abcdef"[c & 15]);
        }
    }
    return out.put('"'), true;
}

INLINE void add_json_bytes(Bytes& out, Span bytes) {
    if (!add_json_string(out, bytes)) out.add("{\"base64\":\""), add_base64(out, bytes), out.add("\"}");
}

// Appends a feature's values as JSON, separated by commas. `base64` writes all bytes values as base64 strings, and
// `quote_ints` writes integers as strings. Protobuf's JSON mapping requires both.
INLINE void add_json_values(Bytes& out, const Feature& feature, bool base64, bool quote_ints) {
    const char* p = feature.body.data();
    for (u32 i = 0; i < feature.count; i++) {
        if (i) out.put(',');
        if (feature.kind == FLOAT) add_float(out, next_float(p), "\"");
        else if (feature.kind == BYTES && !base64) add_json_bytes(out, next_string(p));
        else if (feature.kind == BYTES) out.put('"'), add_base64(out, next_string(p)), out.put('"');
        else if (quote_ints) out.put('"'), add_decimal(out, next_int(p)), out.put('"');
        else add_decimal(out, next_int(p));
    }
}
