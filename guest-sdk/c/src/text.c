// Strings and headers.

#include <stdio.h>

#include "internal.h"

eddy_string eddy_text(const char *text) {
    return (eddy_string){text, strlen(text)};
}

bool eddy_equals(eddy_string text, const char *other) {
    return text.len == strlen(other) && (text.len == 0 || memcmp(text.data, other, text.len) == 0);
}

eddy_string eddy_vformat(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int needed = vsnprintf(nullptr, 0, format, arguments);
    size_t len = needed > 0 ? (size_t)needed : 0;
    char *text = eddy_alloc(len + 1);
    vsnprintf(text, len + 1, format, again);
    va_end(again);
    return (eddy_string){text, len};
}

eddy_string eddy_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    eddy_string text = eddy_vformat(format, arguments);
    va_end(arguments);
    return text;
}

eddy_string eddy_escape(eddy_string text) {
    static const char unreserved[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
    char *escaped = eddy_alloc(3 * text.len + 1);
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (memchr(unreserved, byte, sizeof unreserved - 1))
            escaped[len++] = (char)byte;
        else
            len += (size_t)snprintf(escaped + len, 4, "%%%02X", byte);
    }
    return (eddy_string){escaped, len};
}

// The length of the UTF-8 character at the start of `text`, or 0 if there is none.
static size_t character_length(const unsigned char *text, size_t available) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return 1;
    size_t len = text[0] < 0xc0 ? 0 : text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : text[0] < 0xf8 ? 4 : 0;
    if (len == 0 || len > available)
        return 0;
    uint32_t code = text[0] & (0x7fu >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[len] && code <= 0x10ffff && !surrogate ? len : 0;
}

eddy_string eddy_valid_text(eddy_string text) {
    text = eddy_arena_copy(&eddy_call_arena, text);
    unsigned char *bytes = (unsigned char *)text.data;
    for (size_t i = 0; i < text.len;) {
        size_t len = character_length(bytes + i, text.len - i);
        if (len == 0)
            bytes[i] = '?';
        i += len;
    }
    return text;
}

const eddy_bytes *eddy_find_header(eddy_headers headers, const char *name) {
    for (size_t i = headers.len; i-- > 0;)
        if (eddy_equals(headers.items[i].name, name))
            return &headers.items[i].value;
    return nullptr;
}

eddy_headers eddy_with_header(eddy_headers headers, const char *name, eddy_bytes value) {
    eddy_header *items = eddy_alloc((headers.len + 1) * sizeof *items);
    size_t len = 0;
    for (size_t i = 0; i < headers.len; i++)
        if (!eddy_equals(headers.items[i].name, name))
            items[len++] = headers.items[i];
    items[len++] = (eddy_header){eddy_text(name), value};
    return (eddy_headers){items, len};
}
