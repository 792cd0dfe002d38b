// Values as text, for JSON and CSV alike.
#pragma once

#include <charconv>
#include <cmath>

#include "wire.h"

INLINE void add_decimal(Bytes& out, i64 value) {
    char* to = out.room(20);
    out.advance(std::to_chars(to, to + 20, value).ptr);
}

// The shortest digits that read back to this float32, laid out as Python's repr lays out a float.
inline void add_finite_float(Bytes& out, float value) {
    char text[24];
    const char *p = text, *end = std::to_chars(text, text + sizeof text, value, std::chars_format::scientific).ptr;
    int exponent = (end[-3] == '-' ? -1 : 1) * ((end[-2] - '0') * 10 + end[-1] - '0');  // Always two digits.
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

INLINE void add_float(Bytes& out, float value, Span quote) {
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

// Whether the text is printable ASCII without `a` or `b`. Tests eight bytes at a time.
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

// Appends a JSON string, or nothing and returns false where the text is not UTF-8.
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

// A feature's values with commas between. `base64` and `quote_ints` are protobuf's JSON spellings.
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
