// Native tests of what does not need the host. guest-sdk/lint runs them under the sanitizers.

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

EDDY_ENUM(Color, red, green);
EDDY_OPTION(MaybeSmall, int16_t);
EDDY_LIST(Words, eddy_string);
EDDY_MAP(Counts, uint32_t);
EDDY_STRUCT(Sample, (int8_t, tiny), (MaybeSmall, small), (int64_t, big, EDDY_DEFAULT(int64_t, -3)), (uint64_t, huge),
            (float, ratio), (Color, color), (Words, words), (Counts, counts));

static eddy_buffer encoded;

static eddy_bytes encode(const Sample *sample) {
    encoded.len = 0;
    eddy_encode(EDDY_TYPE(Sample), sample, &encoded);
    return eddy_arena_copy(&eddy_call_arena, (eddy_bytes){encoded.data, encoded.len});
}

static void values_have_postcards_bytes(void) {
    eddy_string word = eddy_text("hé");
    Counts_entry entry = {eddy_text("k"), 300};
    Sample sample = {-1, {-65, true}, -2, 128, 1.0f, Color_green, {&word, 1}, {&entry, 1}};
    const char expected[] = "\xff\x01\x81\x01\x03\x80\x01\x00\x00\x80\x3f\x01\x01\x03h\xc3\xa9\x01\x01k\xac\x02";
    eddy_bytes bytes = encode(&sample);
    assert(bytes.len == sizeof expected - 1 && memcmp(bytes.data, expected, bytes.len) == 0);

    Sample back;
    for (size_t len = 0; len <= bytes.len; len++)
        assert(eddy_decode(EDDY_TYPE(Sample), &(eddy_bytes){bytes.data, len}, &back, &eddy_call_arena) ==
               (len == bytes.len));
    assert(eddy_equals(back.words.items[0], "hé") && back.counts.items[0].value == 300 && back.color == Color_green);
}

static void numbers_of_every_width_come_back(void) {
    uint64_t random = 7;
    for (int round = 0; round < 10'000; round++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        int64_t number = round == 0 ? INT64_MIN : (int64_t)random >> round % 64;
        Sample sample = {.small = {(int16_t)number, true}, .big = number, .huge = (uint64_t)number}, back;
        eddy_bytes bytes = encode(&sample);
        assert(eddy_decode(EDDY_TYPE(Sample), &bytes, &back, &eddy_call_arena) && bytes.len == 0);
        assert(back.small.value == sample.small.value && back.big == sample.big && back.huge == sample.huge);
    }
}

static void a_state_starts_from_its_defaults(void) {
    Sample sample = {.huge = 1};
    eddy_initialise(EDDY_TYPE(Sample), &sample);
    assert(sample.big == -3 && sample.huge == 0);
}

static void a_released_arena_reuses_its_memory(void) {
    static eddy_arena arena;
    void *first[3];
    for (int call = 0; call < 3; call++) {
        first[call] = eddy_arena_take(&arena, 1);
        memset(eddy_arena_take(&arena, 100'000), 1, 100'000);
        eddy_arena_release(&arena);
        eddy_arena_take(&arena, 200'000);
        eddy_arena_release(&arena);
    }
    assert(first[1] == first[2]);
}

static void text_is_made_safe(void) {
    assert(eddy_equals(eddy_escape(eddy_text("a/é b~")), "a%2F%C3%A9%20b~"));
    assert(eddy_equals(eddy_valid_text(eddy_text("é🌊\xff\xc0\x80\xed\xa0\x80\xe2\x82")), "é🌊????????"));
}

EDDY_DECIMAL(Wide, 38, 10);

static void decimals_round_trip(void) {
    for (Wide magnitude = 0; magnitude >> 123 == 0; magnitude = 10 * magnitude + 9) {
        for (int sign = -1; sign <= 1; sign += 2) {
            Wide value = sign * (10 * magnitude + 9), decoded;
            encoded.len = 0;
            eddy_encode(EDDY_TYPE(Wide), &value, &encoded);
            eddy_bytes bytes = {encoded.data, encoded.len};
            assert(eddy_decode(EDDY_TYPE(Wide), &bytes, &decoded, &eddy_call_arena) && !bytes.len && decoded == value);
        }
    }
    assert(eddy_equals(eddy_format_decimal(Wide, -25), "-0.0000000025"));
    assert(eddy_divide_rounded(-25, 10) == -3 && eddy_divide_rounded(24, 10) == 2);
}

static void dates_convert_between_days_fields_and_text(void) {
    assert(eddy_make_date(2024, 2, 29) == 19'782 && eddy_make_date(1969, 12, 31) == -1);
    assert(eddy_equals(eddy_format_date(19'783), "2024-03-01"));
}

int main(void) {
    decimals_round_trip();
    dates_convert_between_days_fields_and_text();
    values_have_postcards_bytes();
    numbers_of_every_width_come_back();
    a_state_starts_from_its_defaults();
    a_released_arena_reuses_its_memory();
    text_is_made_safe();
    puts("ok");
}
